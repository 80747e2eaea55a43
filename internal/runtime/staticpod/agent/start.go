package agent

import (
	"net/url"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// quietFor covers a container that the kubelet was just starting when its manifest went.
const quietFor = 2 * time.Second

// release times how long something has been free.
type release struct{ since time.Time }

func (r *release) freeFor(inUse bool, quiet time.Duration) bool {
	if inUse {
		r.since = time.Time{}
	} else if r.since.IsZero() {
		r.since = time.Now()
	}
	return !inUse && time.Since(r.since) >= quiet
}

// mayStart waits for the old process to let go. A port can hold it up only for a while, since
// its holder may be a stranger, and a clash there harms no data.
func (a *agent) mayStart(seen *view, s *step) bool {
	isEtcd := s.Program == manifest.Etcd
	if isEtcd && !seen.hasData {
		// The manifest may be one that founds a cluster.
		return false
	}
	dataInUse := isEtcd && seen.dataInUse
	portsFree := a.progress.ports.freeFor(dataInUse || slices.ContainsFunc(a.portsHandedOn(seen, s), listens), quietFor)
	return a.progress.data.freeFor(dataInUse, s.Instruction.Timeout.Duration) || portsFree
}

// portsHandedOn are the URLs at which both the old process and the new one listen.
func (a *agent) portsHandedOn(seen *view, s *step) []string {
	if s.Program == manifest.APIServer {
		return []string{a.apiServerURL(seen.apiServer)}
	}
	urls := []string{seen.clientURL, a.journal.Member.Peer.PeerURL}
	if next, err := s.To.parse(s.Program); err == nil {
		for _, old := range seen.etcd.URLs(manifest.MetricsFlag) {
			if slices.ContainsFunc(next.URLs(manifest.MetricsFlag), func(u *url.URL) bool { return u.Port() == old.Port() }) {
				urls = append(urls, old.String())
			}
		}
	}
	return urls
}

// startNew lets an older etcd start only if the member's own data still shows its version.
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

	if err := writeAtomically(a.manifestPath(s.From.File), s.From.Content, private); err != nil {
		return err
	}
	if s.Undoing {
		a.halt(s, a.journal.Detail+", and "+unsafe.Error())
	} else {
		a.giveUp(s, v1.OutcomeRefused, unsafe.Error())
	}
	return nil
}
