package agent

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// retriedWithin is longer than any pause between two tries of a snapshot.
const retriedWithin = time.Hour

func (a *agent) snapshot(ctx context.Context, observed *observation, keep int) (path string, err error) {
	dir := filepath.Join(a.StateDir, "snapshots")
	if err := snapshot.MakeRoom(dir, observed.etcdStatus.DBSize); err != nil {
		return "", err
	}
	err = a.etcd.Snapshot(ctx, observed.clientURL, func(stream io.Reader) error {
		path, err = a.saveSnapshot(stream, dir, time.Now(), keep)
		return err
	})
	return path, err
}

// saveSnapshot saves a snapshot. A retry, as after a failed upload, replaces the last try, since the retries
// would otherwise push out every older snapshot.
func (a *agent) saveSnapshot(stream io.Reader, dir string, now time.Time, keep int) (string, error) {
	lastTry, clusterID := a.journal.Detail, a.journal.Member.ClusterID
	if file, err := os.Stat(lastTry); err != nil || filepath.Dir(lastTry) != dir || now.Sub(file.ModTime()) > retriedWithin {
		return snapshot.Save(stream, dir, clusterID, now, keep)
	}
	path, err := snapshot.Save(stream, dir, clusterID, now, keep+1)
	if err != nil {
		return path, err
	}
	return path, os.Remove(lastTry)
}
