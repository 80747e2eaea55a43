package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// decommission stops a removed member. Its data moves to a backup directory once etcd has stopped.
func (a *agent) decommission(observed *observation) error {
	known, current := &a.journal.Member, observed.etcd
	if current == nil && len(observed.faults) > 0 {
		return observed.faults[0]
	}
	if current != nil {
		if err := a.backUp(current.File, current.Content); err != nil {
			return err
		}
		if !current.isLegacy() && a.journal.Step == nil {
			a.journal.Former = &manifestFile{File: current.File, Content: current.Content, Declaration: known.Declaration}
		}
	}
	known.Decommissioning = a.removedDataPath(known.Peer.ID)
	if a.progress = (progress{}); a.journal.Step != nil {
		a.end(a.journal.Step)
	}
	err := a.journal.save()
	if err == nil && current != nil {
		err = fsutil.RemoveDurably(a.manifestPath(current.File))
	}
	if err != nil {
		known.Decommissioning = ""
	}
	return err
}

// removedDataPath returns the backup directory for a removed member's data. It is inside the data directory,
// since that may be a disk of its own.
func (a *agent) removedDataPath(memberID string) string {
	return retention.RemovedPath(a.copies().RemovedPrefix, memberID)
}

// isDecommissioning reports whether a removed member's data is waiting to be moved. It is false while the
// data's disk is not mounted, which may be for ever.
func (a *agent) isDecommissioning() bool {
	return a.journal.Member.Decommissioning != "" && a.missingDisk() == nil
}

func (a *agent) moveDataTo(path string) error {
	if err := a.missingDisk(); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(a.DataDir, "member"), path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	a.Log.Info("moved the member's data to a backup directory", "path", path)
	return fsutil.Sync(a.DataDir)
}

// quietBeforeMoving returns how long the data must be unused before it is moved. The time is long while the
// kubelet still has the pod: a kubelet that waits for its API server may yet start etcd again, and without
// data that etcd could bootstrap a cluster.
func (a *agent) quietBeforeMoving() time.Duration {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: manifest.Etcd}}
	if a.latestRun(pod, manifest.Etcd).pod != "" {
		return time.Minute
	}
	return quietFor
}

// finishDecommission moves a removed member's data once etcd has stopped, and reports whether it did.
func (a *agent) finishDecommission(observed *observation) bool {
	known := &a.journal.Member
	if observed.etcd != nil {
		// The decommission was interrupted, or a new member has come. In neither case is there data to move yet.
		known.Decommissioning = ""
	}
	if !a.isDecommissioning() || !a.progress.data.freeFor(observed.dataInUse, a.quietBeforeMoving()) {
		return false
	}
	if err := a.moveDataTo(known.Decommissioning); err != nil {
		observed.addFault(err)
		return false
	}
	delete(a.changes, manifest.Etcd)
	*known = member{}
	return true
}
