// Package snapshot verifies and names snapshots, and keeps them in a directory.
//
// A snapshot holds every key and value, so it is readable by its owner alone. A file under
// a final name is always whole.
package snapshot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const partialPrefix = ".partial-"

// Save writes etcd's snapshot stream into dir, checks what reached the disk, and only
// then deletes the cluster's oldest snapshots beyond keep. It returns the new file's path.
func Save(stream io.Reader, dir, clusterID string, at time.Time, keep int) (string, error) {
	unlock, err := claim(dir)
	if err != nil {
		return "", err
	}
	defer unlock()

	name := Name(clusterID, at)
	path, partial := filepath.Join(dir, name), filepath.Join(dir, partialPrefix+clusterID)
	if _, err := os.Lstat(path); err == nil {
		return "", fmt.Errorf("%s exists already, and is left as it is; check the clock", path)
	}
	defer func() { _ = os.Remove(partial) }() // gone already after a success
	if err := WriteFile(partial, stream); err != nil {
		return "", err
	}
	if err := Verify(partial); err != nil {
		return "", err
	}
	if err := os.Rename(partial, path); err != nil {
		return "", err
	}
	if err := Sync(dir); err != nil {
		return "", err
	}
	return path, prune(dir, clusterID, name, keep)
}

// MakeRoom readies dir for the snapshot of a database of this size. The disk may be etcd's
// too, which must still have room for a second database, as when its leader sends one.
func MakeRoom(dir string, size int64) error {
	unlock, err := claim(dir)
	if err != nil {
		return err
	}
	defer unlock()
	return NeedRoomFor("a snapshot, as much again", dir, 2*size)
}

// claim makes the caller the only writer in dir, and clears what a killed one has left.
func claim(dir string) (unlock func(), err error) {
	if unlock, err = LockDir(dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), partialPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func prune(dir, clusterID, newest string, keep int) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var names []string
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			names = append(names, entry.Name())
		}
	}
	for _, name := range Surplus(names, clusterID, newest, keep) {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
