// Package snapshot verifies and names snapshots, and keeps them in a directory.
//
// A snapshot holds every key and value, so only its owner can read it. A file that has its final name is
// always complete.
package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

const partialPrefix = ".partial-"

// MakeRoom prepares dir to spool the snapshot of a database of this size, and checks the free space. etcd may use
// the same disk, so there must still be room for a second database, which the leader may send.
func MakeRoom(dir string, size int64) error {
	unlock, err := lockAndClean(dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return cmp.Or(fsutil.NeedRoomFor("a snapshot, as much again", dir, 2*size), fsutil.NeedNoPressure(dir, size))
}

// Spool copies a stream into an unlinked file in dir, so that nothing is left when the process ends.
func Spool(stream io.Reader, dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, partialPrefix)
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		err = fsutil.Fill(file, stream)
	}
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close() // the first error is the one that matters
		return nil, err
	}
	return file, nil
}

// ClearPartial deletes the partial files that a killed Save has left. It does not create dir, and does
// nothing while a Save is running.
func ClearPartial(dir string) error {
	if names, _ := namesIn(dir); !slices.ContainsFunc(names, isPartial) {
		return nil
	}
	unlock, err := fsutil.TryLock(dir, unix.LOCK_EX)
	if unlock == nil {
		return err
	}
	defer unlock()
	return removePartial(dir)
}

func isPartial(name string) bool { return strings.HasPrefix(name, partialPrefix) }

func removePartial(dir string) error {
	names, err := namesIn(dir)
	return errors.Join(err, remove(dir, slices.DeleteFunc(names, func(name string) bool { return !isPartial(name) })))
}

// lockAndClean makes the caller the only writer in dir, and deletes the partial files that a killed writer
// has left.
func lockAndClean(dir string) (unlock func(), err error) {
	if unlock, err = fsutil.LockDir(dir); err != nil {
		return nil, err
	}
	if err := removePartial(dir); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func namesIn(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func remove(dir string, names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
	}
	return err
}
