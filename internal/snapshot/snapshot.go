// Package snapshot keeps verified snapshots in a directory.
//
// A snapshot holds every key and value, so it is readable by its owner alone. A file under
// a final name is always whole.
package snapshot

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Save writes etcd's snapshot stream into dir, checks what reached the disk, and only
// then deletes the cluster's oldest snapshots beyond keep. It returns the new file's path.
func Save(stream io.Reader, dir, clusterID string, at time.Time, keep int) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	partial, err := os.CreateTemp(dir, ".partial-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(partial.Name()) }() // gone already after a success

	_, err = io.Copy(partial, stream)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return "", err
	}
	if err := Verify(partial.Name()); err != nil {
		return "", err
	}

	name := fmt.Sprintf("%s-%s.db", clusterID, at.UTC().Format("20060102T150405.000Z"))
	path := filepath.Join(dir, name)
	if err := os.Rename(partial.Name(), path); err != nil {
		return "", err
	}
	if err := syncDir(dir); err != nil {
		return "", err
	}
	return path, prune(dir, clusterID, name, keep)
}

// Verify checks a snapshot against the digest at its end, which etcd's own client does not.
func Verify(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}

	// A database is whole pages.
	size := info.Size() - sha256.Size
	if size <= 0 || size%512 != 0 {
		return errors.New("the snapshot is cut short, or was not saved by etcd's snapshot call")
	}
	digest := sha256.New()
	if _, err := io.CopyN(digest, file, size); err != nil {
		return err
	}
	want, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	if !bytes.Equal(digest.Sum(nil), want) {
		return errors.New("the snapshot does not match its digest")
	}
	return nil
}

// prune never takes the newest, whatever the clock did to the order of the names.
func prune(dir, clusterID, newest string, keep int) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	older := slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		name := entry.Name()
		return name == newest || !strings.HasPrefix(name, clusterID+"-") || !strings.HasSuffix(name, ".db")
	})
	for _, entry := range older[:max(0, len(older)-max(keep-1, 0))] {
		if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func syncDir(dir string) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}
