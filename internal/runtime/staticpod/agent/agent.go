// Package agent is the runner of the static-pod runtime: one process on each node.
//
// It owns what a plan declares in etcd's manifest, and leaves the rest as it finds it. Its
// memory is a journal on the host, so that it finishes or undoes a restart with no API
// server. One goroutine does all that touches the host.
package agent

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-logr/logr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
)

const (
	busyInterval = 100 * time.Millisecond
	idleInterval = 2 * time.Second
)

// Options say where the agent runs. Each directory has the same path in the agent's
// container as on the host.
type Options struct {
	Node string
	// Address is the node's, for a manifest that does not say where it listens.
	Address string
	// Namespace and Pod name the agent's own pod.
	Namespace, Pod string

	ManifestsDir, PKIDir, DataDir, StateDir, PodLogsDir string

	Log logr.Logger
}

// agent holds only what may be forgotten. The rest is in its journal.
type agent struct {
	Options
	// link is nil in a standby.
	link *Link

	journal *journal
	etcd    *etcd.Client
	// trusts is the CA that etcd was connected with.
	trusts      []byte
	credentials *tls.Config
	api         *http.Client
	// relay is nil until a restart needs one, and again once it has no connection left.
	relay *relay.Relay

	// vacancy is that of the latest spec.
	vacancy *v1.Vacancy

	standby posting
	// standsIn is true in a standby that has found no agent at its last look.
	standsIn bool
	// program is the agent's own binary.
	program string

	sweeper retention.Sweeper
	sweptAt time.Time
	// kept are the copies that the last sweep has left to a person, and sweepFault is its error.
	kept       []string
	sweepFault string

	progress progress
	joiner   joiner
	changes  map[string]*change
	checks   map[string]*check
	signed   signature
	last     lastSeen
	// parsed saves reading the same YAML at every tick.
	parsed map[string]parsedFile
	// unrenewable holds the log's last complaint about each certificate.
	unrenewable map[string]string
}

func newAgent(options Options, link *Link) *agent {
	return &agent{
		Options: options, link: link, program: "/proc/self/exe",
		changes: map[string]*change{}, checks: map[string]*check{}, unrenewable: map[string]string{},
	}
}

// Run looks after the node until ctx ends. It returns an error if it must be started anew.
func Run(ctx context.Context, options Options, link *Link) error {
	a := newAgent(options, link)
	defer a.close()
	unlock, err := awaitLock(ctx, a.lockState)
	if err != nil {
		return err
	}
	defer unlock()
	if a.journal, err = a.loadJournal(); err != nil {
		return err
	}
	if a.api, err = newAPIServerClient(link.config); err != nil {
		return err
	}
	defer a.removeCheckPods(nil)
	a.noteMissedOutage()

	mounts := a.mountSources()
	for {
		if a.mountSources() != mounts {
			return errRemounted
		}
		link.report(a.tick(ctx, link.spec()))
		if a.pause(ctx); ctx.Err() != nil {
			a.handOverCopies()
			return nil
		}
	}
}

// pause ends when there may be something to do. A tick asks etcd and the API server, so only
// a step is worth one after another.
func (a *agent) pause(ctx context.Context) {
	end := time.Now().Add(idleInterval)
	for {
		interval := time.Until(end)
		busy := a.journal.Step != nil || a.isRetiring() || a.joiner.mayStall()
		awaitsStandby := a.standbyStatus() != nil
		if busy || awaitsStandby || len(a.pendingChecks()) > 0 {
			interval = busyInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-a.link.specChanged:
			return
		case <-time.After(interval):
		}
		if busy || !time.Now().Before(end) || slices.ContainsFunc(a.pendingChecks(), a.hasSpoken) || awaitsStandby && a.standbyRuns() {
			return
		}
	}
}

// tick takes the host one move further. The spec is nil while there is no EtcdMember.
func (a *agent) tick(ctx context.Context, spec *v1.EtcdMemberSpec) v1.EtcdMemberStatus {
	unlock, err := a.holdOffRestore()
	if err != nil {
		return v1.EtcdMemberStatus{
			State: v1.StateStopped, Incarnation: a.journal.Incarnation, Sequence: a.journal.Sequence, Outcome: a.journal.Outcome, Detail: a.journal.Detail,
			ClusterID: a.journal.Member.ClusterID, MemberID: a.journal.Member.Peer.ID, Restarting: true, Error: logs.PlainText(err.Error()),
		}
	}
	defer unlock()

	forgotten := spec == nil
	if !forgotten {
		a.journal.Managed = !spec.Released
	} else {
		spec = &v1.EtcdMemberSpec{}
	}
	a.vacancy = spec.Vacancy
	if a.journal.Retention.Begin(time.Now()); a.link != nil {
		a.journal.AloneSince = time.Time{}
	}

	err = a.putBack(joinerFile, etcdFile)
	seen := a.look(ctx)
	seen.addFault(err)
	if a.finishRetiring(seen) || a.guardLegacy(seen) || a.advance(ctx, seen) {
		seen = a.look(ctx)
	}
	a.steerRelay(seen)
	if a.link != nil {
		a.endLearnerStall(ctx, seen)
		a.renewCertificates()
		a.recognise(seen, spec)
		a.runChecks(ctx, seen, spec)
		a.refreshPeers(seen, spec.Instruction)
		if a.handle(ctx, seen, spec.Instruction) {
			seen = a.look(ctx)
		}
	}
	a.expireCopies(ctx, seen)
	switch err := a.startAPIServerIfDue(); {
	case err != nil:
		seen.addFault(err)
	case a.link != nil:
		a.keepStandby(ctx, seen, spec, forgotten)
	default:
		a.standDownIfDone(seen)
	}
	if err := a.journal.save(); err != nil {
		seen.addFault(fmt.Errorf("the agent cannot write its journal: %w", err))
	}

	status := a.status(seen)
	status.Checks, status.Signed = a.checkResults(spec.Checks), a.sign(spec.SigningRequest)
	status.NoStandby, status.KeptData = a.standbyStatus(), a.keptData()
	return status
}

func (a *agent) close() {
	a.closeRelay()
	if a.etcd != nil {
		a.etcd.Close()
	}
}
