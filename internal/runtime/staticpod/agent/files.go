package agent

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

const (
	private     = 0o600
	keptBackups = 20

	// roomForManifests is ample disk space for a journal and a few manifests.
	roomForManifests = 1 << 20
)

// stagingPath returns where a file's next content is staged. It is a dot-file, which the kubelet does not
// read.
func stagingPath(path string) string {
	return filepath.Join(filepath.Dir(path), ".etcdplan-"+filepath.Base(path))
}

// stage writes the content to the staging path, and so takes all the disk space that replacing the file needs.
// It keeps the owner and mode of an existing file.
func stage(path string, content []byte, mode fs.FileMode) error {
	staged := stagingPath(path)
	if held, err := os.ReadFile(staged); err == nil && bytes.Equal(held, content) {
		return fsutil.Sync(staged)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	err := os.WriteFile(staged, content, private)
	if old, statErr := os.Stat(path); err == nil && statErr == nil {
		owner := old.Sys().(*syscall.Stat_t)
		mode = old.Mode().Perm()
		err = errors.Join(os.Chmod(staged, mode), os.Chown(staged, int(owner.Uid), int(owner.Gid)))
	} else if err == nil {
		err = os.Chmod(staged, mode)
	}
	if err == nil {
		err = fsutil.Sync(staged)
	}
	if err != nil {
		_ = os.Remove(staged) // the first error is the one that matters
	}
	return err
}

// writeAtomically replaces a file. Even after a power loss, the file has either the old content or the new.
func writeAtomically(path string, content []byte, mode fs.FileMode) error {
	if err := stage(path, content, mode); err != nil {
		return err
	}
	if err := os.Rename(stagingPath(path), path); err != nil {
		return err
	}
	return fsutil.Sync(filepath.Dir(path))
}

// rewriteAnew takes a manifest out and puts it back at once, so that the kubelet starts its pod afresh.
func rewriteAnew(path string, content []byte) error {
	if err := stage(path, content, private); err != nil {
		return err
	}
	return errors.Join(os.Remove(path), os.Rename(stagingPath(path), path), fsutil.Sync(filepath.Dir(path)))
}

func removeDurably(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fsutil.Sync(filepath.Dir(path))
}

func (o Options) manifestPath(file string) string { return filepath.Join(o.ManifestsDir, file) }

// putBack moves a manifest back from the dot-file in which the agent has kept it, if that dot-file exists.
func (o Options) putBack(dotFile, file string) error {
	// A rename would fail on a read-only disk, even with nothing to put back.
	if _, err := os.Stat(o.manifestPath(dotFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	o.Log.Info("putting a manifest back", "file", file)
	return errors.Join(os.Rename(o.manifestPath(dotFile), o.manifestPath(file)), fsutil.Sync(o.ManifestsDir))
}

// backUp keeps a copy of a manifest where the kubelet does not look.
func (a *agent) backUp(file string, content []byte) error {
	dir := filepath.Join(a.StateDir, "backups")
	if err := writeAtomically(filepath.Join(dir, time.Now().UTC().Format("20060102T150405.000Z-")+file), content, private); err != nil {
		return err
	}
	backups, err := os.ReadDir(dir)
	for _, old := range backups[:max(0, len(backups)-keptBackups)] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, old.Name())))
	}
	return err
}

// lockState tries to lock the state directory. Locking the directory itself needs no space on a full disk.
func (a *agent) lockState() (unlock func(), err error) {
	return fsutil.TryLock(a.StateDir, syscall.LOCK_EX)
}

func awaitLock(ctx context.Context, try func() (unlock func(), err error)) (unlock func(), err error) {
	for {
		if unlock, err := try(); unlock != nil || err != nil {
			return unlock, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(busyInterval):
		}
	}
}
