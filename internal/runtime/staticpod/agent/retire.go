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

// retire stops a removed member. Its data is set aside once it has stopped.
func (a *agent) retire(seen *view) error {
	known, current := &a.journal.Member, seen.etcd
	if current == nil && len(seen.faults) > 0 {
		return seen.faults[0]
	}
	if current != nil {
		if err := a.backUp(current.File, current.Content); err != nil {
			return err
		}
		if !current.isLegacy() && a.journal.Step == nil {
			a.journal.Former = &side{File: current.File, Content: current.Content, Declaration: known.Declaration}
		}
	}
	known.Retiring = a.asidePath(known.Peer.ID)
	if a.progress = (progress{}); a.journal.Step != nil {
		a.end(a.journal.Step)
	}
	err := a.journal.save()
	if err == nil && current != nil {
		err = removeDurably(a.manifestPath(current.File))
	}
	if err != nil {
		known.Retiring = ""
	}
	return err
}

// asidePath is inside the data directory, since that may be a disk of its own.
func (a *agent) asidePath(memberID string) string {
	return retention.RemovedPath(a.copies().RemovedPrefix, memberID)
}

// isRetiring is false while the data's disk is away, which may be for ever.
func (a *agent) isRetiring() bool { return a.journal.Member.Retiring != "" && a.missingDisk() == nil }

func (a *agent) moveDataTo(path string) error {
	if err := a.missingDisk(); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(a.DataDir, "member"), path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	a.Log.Info("set a removed member's data aside", "path", path)
	return fsutil.Sync(a.DataDir)
}

// quietBeforeMoving is long while the kubelet still has the pod. One that waits for its API
// server may yet start etcd again, and with no data that could found a cluster.
func (a *agent) quietBeforeMoving() time.Duration {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: manifest.Etcd}}
	if a.latestRun(pod, manifest.Etcd).pod != "" {
		return time.Minute
	}
	return quietFor
}

// finishRetiring reports whether it has moved the data.
func (a *agent) finishRetiring(seen *view) bool {
	known := &a.journal.Member
	if seen.etcd != nil {
		// The retirement was interrupted, or a new member has come. Neither has data to move yet.
		known.Retiring = ""
	}
	if !a.isRetiring() || !a.progress.data.freeFor(seen.dataInUse, a.quietBeforeMoving()) {
		return false
	}
	if err := a.moveDataTo(known.Retiring); err != nil {
		seen.addFault(err)
		return false
	}
	delete(a.changes, manifest.Etcd)
	*known = member{}
	return true
}
