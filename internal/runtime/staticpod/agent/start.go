package agent

import (
	"net/url"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// quietFor is how long data and ports must be free. It covers a container that the kubelet was just starting
// when its manifest was removed.
const quietFor = 2 * time.Second

// idleTimer measures how long something has been free.
type idleTimer struct{ since time.Time }

func (r *idleTimer) freeFor(inUse bool, quiet time.Duration) bool {
	if inUse {
		r.since = time.Time{}
	} else if r.since.IsZero() {
		r.since = time.Now()
	}
	return !inUse && time.Since(r.since) >= quiet
}

// mayStart reports whether the old process has released its data and ports. A port delays the start only until
// the timeout, since an unrelated process may hold it, and a clash of ports harms no data.
func (a *agent) mayStart(observed *observation, s *step) bool {
	isEtcd := s.Program == manifest.Etcd
	if isEtcd && !observed.hasData {
		// Without data, the manifest might bootstrap a new cluster.
		return false
	}
	dataInUse := isEtcd && observed.dataInUse
	portsFree := a.progress.ports.freeFor(dataInUse || slices.ContainsFunc(a.portsHandedOn(observed, s), listens), quietFor)
	return a.progress.data.freeFor(dataInUse, s.Instruction.Timeout.Duration) || portsFree
}

// portsHandedOn are the URLs at which both the old process and the new one listen.
func (a *agent) portsHandedOn(observed *observation, s *step) []string {
	if s.Program == manifest.APIServer {
		return []string{a.apiServerURL(observed.apiServer)}
	}
	urls := []string{observed.clientURL, a.journal.Member.Peer.PeerURL}
	if next, err := s.To.parse(s.Program); err == nil {
		for _, old := range observed.etcd.URLs(manifest.MetricsFlag) {
			if slices.ContainsFunc(next.URLs(manifest.MetricsFlag), func(u *url.URL) bool { return u.Port() == old.Port() }) {
				urls = append(urls, old.String())
			}
		}
	}
	return urls
}

// startNew writes the new manifest. It starts an older minor version only if that version can read the
// member's data, and otherwise puts the previous manifest back.
func (a *agent) startNew(s *step) error {
	if !runner.LowersMinor(s.From.Config, s.To.Config) {
		return a.writeNew(s)
	}
	var unsafe error
	if a.last.dataVersion, unsafe = datadir.DataVersion(datadir.Database(a.DataDir)); unsafe == nil {
		unsafe = runner.CanRead(s.To.Config, a.last.dataVersion)
	}
	if unsafe == nil {
		return a.writeNew(s)
	}

	if err := fsutil.WriteAtomically(a.manifestPath(s.From.File), s.From.Content, private); err != nil {
		return err
	}
	if s.RollingBack {
		a.halt(s, a.journal.Detail+", and "+unsafe.Error())
	} else {
		a.giveUp(s, v1.OutcomeRefused, unsafe.Error())
	}
	return nil
}
