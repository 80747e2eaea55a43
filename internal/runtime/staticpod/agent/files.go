package agent

import (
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

// rewriteAnew takes a manifest out and puts it back at once, so that the kubelet starts its pod afresh.
func rewriteAnew(path string, content []byte) error {
	if err := fsutil.Stage(path, content, private); err != nil {
		return err
	}
	return errors.Join(os.Remove(path), os.Rename(fsutil.StagingPath(path), path), fsutil.Sync(filepath.Dir(path)))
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
	if err := fsutil.WriteAtomically(filepath.Join(dir, time.Now().UTC().Format("20060102T150405.000Z-")+file), content, private); err != nil {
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
