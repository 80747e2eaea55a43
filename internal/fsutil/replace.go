package fsutil

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// StagingPath returns where a file's next content is staged. It is a dot-file, which the kubelet does not
// read.
func StagingPath(path string) string {
	return filepath.Join(filepath.Dir(path), ".etcdplan-"+filepath.Base(path))
}

// Stage writes the content to the staging path, and so takes all the disk space that replacing the file needs.
// It keeps the owner and mode of an existing file.
func Stage(path string, content []byte, mode fs.FileMode) error {
	staged := StagingPath(path)
	if held, err := os.ReadFile(staged); err == nil && bytes.Equal(held, content) {
		return Sync(staged)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	err := os.WriteFile(staged, content, 0o600)
	if old, statErr := os.Stat(path); err == nil && statErr == nil {
		owner := old.Sys().(*syscall.Stat_t)
		mode = old.Mode().Perm()
		err = errors.Join(os.Chmod(staged, mode), os.Chown(staged, int(owner.Uid), int(owner.Gid)))
	} else if err == nil {
		err = os.Chmod(staged, mode)
	}
	if err == nil {
		err = Sync(staged)
	}
	if err != nil {
		_ = os.Remove(staged) // the first error is the one that matters
	}
	return err
}

// WriteAtomically replaces a file. Even after a power loss, the file has either the old content or the new.
func WriteAtomically(path string, content []byte, mode fs.FileMode) error {
	if err := Stage(path, content, mode); err != nil {
		return err
	}
	if err := os.Rename(StagingPath(path), path); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// RemoveDurably removes a file, if it exists. Even after a power loss, the file stays removed.
func RemoveDurably(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}
