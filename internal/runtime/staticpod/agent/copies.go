package agent

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

func (a *agent) copies() retention.Host {
	return retention.Host{
		RemovedPrefix: filepath.Join(a.DataDir, "removed-"),
		SnapshotsDir:  a.snapshotsDir(), MemberID: a.journal.Member.Peer.ID,
	}
}

// hasCopiesToExpire reports whether the host has a copy of etcd's data that may yet be deleted. It is false on
// a released host.
func (a *agent) hasCopiesToExpire() bool {
	copies, _ := a.copies().Copies() // the sweep reports the error
	return a.journal.Managed && slices.ContainsFunc(copies, func(c retention.Copy) bool { return !slices.Contains(a.kept, c.Path) })
}

// expireCopies deletes expired copies of etcd's data. It does not run during a step, since querying a member
// that is down takes seconds.
func (a *agent) expireCopies(ctx context.Context, observed *observation) {
	if a.journal.Step != nil || a.joiner.mayStall() || time.Since(a.sweptAt) < retention.Interval || !a.journal.Managed || a.credentials == nil {
		return
	}
	a.sweptAt = time.Now()
	host := a.copies()
	host.ClientURL = observed.clientURL
	if err := snapshot.ClearPartial(host.SnapshotsDir); err != nil {
		a.Log.Error(err, "could not delete an unfinished snapshot")
	}
	copies, err := host.Copies()
	// While the member serves, the plan decides how many of its snapshots to keep.
	if err == nil && !slices.ContainsFunc(copies, func(c retention.Copy) bool { return !c.Snapshot || !observed.etcdServes() }) {
		a.sweeper, a.kept, a.journal.Retention.LeftAt = retention.Sweeper{}, nil, time.Time{}
		return
	}

	clientURLs := a.journal.ClientURLs
	if server := a.apiServerStatus(observed); server != nil {
		clientURLs = slices.Concat(clientURLs, server.Endpoints)
	}
	members := etcd.NewClient(a.credentials)
	defer members.Close()
	swept, err := a.sweeper.Sweep(members.Observe(ctx, clientURLs), host, &a.journal.Retention, time.Now())
	if err != nil && err.Error() != a.sweepFault {
		a.sweepFault = err.Error()
		a.Log.Error(err, "could not expire every copy of etcd's data")
	}
	if swept.Healthy {
		a.kept = swept.Kept
	}
	if len(swept.Deleted) > 0 {
		a.Log.Info("deleted expired copies of etcd's data", "paths", swept.Deleted)
	}
	if len(swept.ClientURLs) > 0 {
		a.journal.ClientURLs = swept.ClientURLs
	}
}

// keptData reports the backup directories of restores, and the copies that do not expire. It returns nil if
// there are none.
func (a *agent) keptData() *v1.KeptData {
	var kept v1.KeptData
	var places []string
	for _, pattern := range slices.Concat([]string{filepath.Join(a.DataDir, "before-restore-*")}, a.kept) {
		paths, _ := filepath.Glob(pattern) // the pattern is valid
		if len(paths) > 0 {
			places = append(places, pattern)
		}
		for _, path := range paths {
			_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error { // a person may be deleting it
				if err == nil && !info.IsDir() {
					kept.Bytes += info.Size()
				}
				return err
			})
		}
	}
	if kept.Where = strings.Join(places, ", "); kept.Where == "" {
		return nil
	}
	return &kept
}
