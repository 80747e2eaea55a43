// Package agent is the runner of the static-pod runtime: one process on each node.
//
// The agent owns what a plan declares in etcd's manifest, and leaves the rest of the manifest alone. It keeps
// a journal on the host, so that it can finish or roll back a restart with no API server. A single goroutine
// makes every change to the host, except that scheduled snapshots are taken and deleted in the background.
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
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
)

const (
	busyInterval = 100 * time.Millisecond
	idleInterval = 2 * time.Second
)

// Options say where the agent runs. Each directory has the same path in the agent's
// container as on the host.
type Options struct {
	Node string
	// Address is the node's IP address. It is used when no manifest gives an address.
	Address string
	// Namespace and Pod name the agent's own pod.
	Namespace, Pod string

	// PeerPort is the port on which the agents call each other. With 0, this node neither calls nor answers.
	PeerPort uint16

	ManifestsDir, PKIDir, DataDir, StateDir, PodLogsDir string

	Log logr.Logger
}

// agent is the in-memory state, which may be lost at any time. Whatever must survive is in the journal.
type agent struct {
	Options
	// link is nil in a standby.
	link *Link

	journal *journal
	etcd    *etcd.Client
	// trusts is the CA certificate with which the etcd client was made.
	trusts      []byte
	credentials *tls.Config
	api         *http.Client
	// relay is nil until a restart needs one, and again once it has no connection left.
	relay *relay.Relay

	// joinDefaults are the latest spec's image and flags for a new member on this host.
	joinDefaults *v1.Vacancy
	// snapshotRequest is the latest spec's request for a scheduled snapshot.
	snapshotRequest *v1.SnapshotRequest

	// greeter is nil unless the work beside the ticks runs.
	greeter *greeter

	standby standbyState
	// standsIn is true in a standby whose last tick found no agent running.
	standsIn bool
	// program is the agent's own binary.
	program string

	sweeper retention.Sweeper
	sweptAt time.Time
	// kept are the copies that the last sweep left for a person to delete. sweepFault is the last sweep error that
	// was logged.
	kept       []string
	sweepFault string

	snapshots  local.Taker
	recovering background
	progress   progress
	joiner     joiner
	changes    map[string]*change
	preflights map[string]*preflight
	signed     signature
	rotation   rotationState
	last       lastObserved
	// parsed caches the manifests by file name, so that a tick does not parse unchanged YAML again.
	parsed map[string]parsedFile
	// unrenewable holds the last renewal error that was logged for each certificate.
	unrenewable map[string]string
	// backupDirFault is the last error in preparing the backup worker's directory that was logged.
	backupDirFault string
	// curing is the latest driver of the cure of NOSPACE.
	curing *chore
}

func newAgent(options Options, link *Link) *agent {
	return &agent{
		Options: options, link: link, program: "/proc/self/exe",
		changes: map[string]*change{}, preflights: map[string]*preflight{}, unrenewable: map[string]string{},
	}
}

// Run manages the node's etcd until ctx ends. It returns an error if the agent must be restarted.
func Run(ctx context.Context, options Options, link *Link) error {
	a := newAgent(options, link)
	defer a.close()
	defer a.runBesideTicks(ctx)()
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
	defer a.removePreflightPods(nil)
	defer a.stopSnapshots()
	a.noteMissedOutage()

	mounts := a.mountSources()
	for {
		if a.mountSources() != mounts {
			return errRemounted
		}
		link.report(a.tick(ctx, link.spec()))
		if a.pause(ctx); ctx.Err() != nil {
			return nil
		}
	}
}

// pause waits until there may be something to do. A tick queries etcd and the API server, so ticks follow each
// other quickly only while the agent is busy.
func (a *agent) pause(ctx context.Context) {
	end := time.Now().Add(idleInterval)
	for {
		interval := time.Until(end)
		busy := a.journal.Step != nil || a.isDecommissioning() || a.joiner.mayStall()
		awaitsStandby := a.standbyStatus() != nil
		if busy || awaitsStandby || len(a.pendingPreflights()) > 0 {
			interval = busyInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-a.link.specChanged:
			return
		case <-time.After(interval):
		}
		if busy || !time.Now().Before(end) || slices.ContainsFunc(a.pendingPreflights(), a.hasOutput) || (awaitsStandby && a.standbyRuns()) {
			return
		}
	}
}

// tick observes the host, takes the next action, and returns the status to report. The spec is nil while there
// is no EtcdMember.
func (a *agent) tick(ctx context.Context, spec *v1.EtcdMemberSpec) v1.EtcdMemberStatus {
	unlock, err := a.holdOffRestore(ctx)
	if err != nil {
		a.snapshots.Cancel()
		return a.stoppedStatus(err)
	}
	defer unlock()
	if err := a.followStop(ctx); err != nil {
		return a.stoppedStatus(err)
	}

	given, noEtcdMember := spec, spec == nil
	if !noEtcdMember {
		a.journal.Managed, a.journal.BackupLocation = !spec.Released, spec.BackupLocation
	} else {
		spec = &v1.EtcdMemberSpec{}
	}
	a.joinDefaults, a.snapshotRequest = spec.Vacancy, spec.Snapshot
	if a.journal.Retention.Begin(time.Now()); a.link != nil {
		a.journal.AloneSince = time.Time{}
	}

	if a.isInstructed(spec) {
		a.snapshots.Cancel()
	}
	err = a.putBack(joinerFile, etcdFile)
	observed := a.observe(ctx)
	observed.addFault(err)
	if a.finishDecommission(observed) || a.guardLegacy(observed) || a.advance(ctx, observed) {
		observed = a.observe(ctx)
	}
	a.updateRelay(observed)
	a.noteMembers(observed)
	a.noteServing(observed, time.Now())
	a.endRejoin(observed)
	a.releaseEdited(observed)
	if a.followOrders(ctx, observed, given) {
		observed = a.observe(ctx)
	}
	certificates := a.followRotation(ctx, observed, spec.CARotation)
	if a.link != nil {
		a.endLearnerStall(ctx, observed)
		a.renewCertificates()
		a.recognise(observed, spec)
		a.runPreflights(ctx, observed, spec)
		a.refreshPeers(observed, spec.Instruction)
		if a.handleUnlessHeld(ctx, observed, spec) {
			observed = a.observe(ctx)
		}
		a.followSnapshotRequest(ctx, observed, spec)
	}
	a.expireCopies(ctx, observed)
	a.expirePrepared(spec.Instruction)
	switch err := a.startAPIServerIfDue(); {
	case err != nil:
		observed.addFault(err)
	case a.link != nil:
		a.reconcileStandby(ctx, observed, spec, noEtcdMember)
	default:
		a.standDownIfDone(observed)
	}
	if err := a.journal.save(); err != nil {
		observed.addFault(fmt.Errorf("the agent cannot write its journal: %w", err))
	}

	a.cureIfDue(ctx, observed)

	status := a.status(observed)
	status.Cure, status.RaisedQuota, status.Certificates = a.cureReport(), a.journal.Space.RaisedQuota, certificates
	status.Checks, status.Signed = a.preflightResults(spec.Checks), a.sign(spec.SigningRequest)
	status.NoStandby, status.KeptData, status.Recovered = a.standbyStatus(), a.keptData(), a.recoveryReport()
	if a.link != nil {
		status.BackupDir, status.UnreachedAgents = a.offerBackupDir(), a.greeter.unreached()
		status.Snapshots, status.SnapshotAnswer = a.snapshots.List(a.snapshotsDir()), a.journal.Snapshots.Answer
	}
	return status
}

func (a *agent) close() {
	a.closeRelay()
	if a.curing != nil {
		a.curing.cancel()
		<-a.curing.done
	}
	if a.etcd != nil {
		a.etcd.Close()
	}
}
