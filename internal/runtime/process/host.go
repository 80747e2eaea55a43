package process

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/rotation"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
)

const (
	busyInterval = 25 * time.Millisecond
	idleInterval = 250 * time.Millisecond
)

// host is the runner of one member. A single goroutine does everything that touches the member's etcd, so two etcd
// processes never run on its data directory.
type host struct {
	runtime      *Runtime
	cluster, key types.NamespacedName
	dir          string
	peer, client reservedPort
	etcd         *etcd.Client
	checks       *checks
	wake         chan struct{}
	// destroy takes a request to lose the data, which is a channel for the result.
	destroy chan chan<- error

	// Only the host's goroutine uses these fields.
	actual      v1.EtcdMemberStatus
	membership  membership
	hadData     bool
	process     *etcdProcess
	failures    int
	startAt     time.Time
	rollback    *localRollback
	hiddenURL   string // replaces the client URL during a defragmentation
	detail      string // goes into the answer to a restart
	sweeper     retention.Sweeper
	clocks      retention.Clocks
	sweptAt     time.Time
	snapshots   local.Taker
	requests    local.Memory
	preparation *preparation

	certificates rotation.Dir
	// proven is the last proof of the certificates that has passed, for the process provenFor.
	proven    rotation.Proof
	provenFor *etcdProcess

	mu       sync.Mutex
	spec     v1.EtcdMemberSpec
	reported v1.EtcdMemberStatus
}

func newHost(r *Runtime, c *localCluster, cluster, key types.NamespacedName, dir string) (*host, error) {
	h := &host{runtime: r, cluster: cluster, key: key, dir: dir, etcd: etcd.NewClient(r.tls), wake: make(chan struct{}, 1)}
	h.destroy = make(chan chan<- error)
	h.clocks.Begin(time.Now())
	h.checks = newChecks(r.checker, h.nudge)

	notAfter, err := h.issueCertificates(c)
	if err != nil {
		return nil, err
	}
	h.actual.Incarnation = rand.Text()
	h.actual.CertificateNotAfter = new(metav1.NewTime(notAfter.Truncate(time.Second)))

	if h.peer, err = reservePort(r.options.Address); err != nil {
		return nil, err
	}
	if h.client, err = reservePort(r.options.Address); err != nil {
		return nil, errors.Join(err, h.peer.claim.Close())
	}
	return h, nil
}

func (h *host) pkiDir() string  { return filepath.Join(h.dir, "pki") }
func (h *host) dataDir() string { return filepath.Join(h.dir, "data") }

// exchange stores the latest spec, and returns the latest status.
func (h *host) exchange(spec v1.EtcdMemberSpec) v1.EtcdMemberStatus {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !equality.Semantic.DeepEqual(h.spec, spec) {
		h.spec = *spec.DeepCopy()
		h.nudge()
	}
	return *h.reported.DeepCopy()
}

func (h *host) latestSpec() v1.EtcdMemberSpec {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.spec
}

func (h *host) latestStatus() v1.EtcdMemberStatus {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.reported
}

func (h *host) nudge() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

func (h *host) run(ctx context.Context) {
	defer h.shutDown()
	for ctx.Err() == nil {
		spec := h.latestSpec()
		h.inspectData()
		h.superviseProcess(ctx)
		h.followRecovery(spec)
		h.handleInstruction(ctx, spec.Instruction)
		h.rollBackIfDue(ctx)
		if runner.Stopped(spec) {
			h.stopGracefully(ctx)
		} else if !h.actual.Fenced {
			h.startIfDue(ctx)
		}
		h.followRotation(ctx, spec.CARotation)
		h.actual.Pod = v1.PodStatus{Stopped: runner.Stopped(spec), VolumeSize: runner.StandInVolume(spec, h.actual)}
		h.actual.Checks = h.checks.results(ctx, spec.Checks)
		h.followSnapshotRequest(ctx, spec)
		h.report()
		h.expireCopies(ctx)

		interval := idleInterval
		if h.actual.Config != nil && h.actual.Data != v1.DataLost && !h.actual.Pod.Stopped && !h.actual.Fenced && (h.process == nil || h.process.served.Load() == nil) {
			interval = busyInterval
		}
		select {
		case <-ctx.Done():
		case <-h.wake:
		case done := <-h.destroy:
			done <- h.destroyData()
		case <-time.After(interval):
		}
	}
}

func (h *host) shutDown() {
	h.snapshots.Close(logr.Discard(), &h.requests)
	if h.process != nil {
		h.process.Stop(0)
		h.process = nil
	}
	h.report()
	h.checks.running.Wait()
	h.etcd.Close()
	_, _ = h.peer.claim.Close(), h.client.claim.Close()
}

// inspectData notices data that goes missing, whether or not etcd does.
func (h *host) inspectData() {
	present, err := datadir.HasData(h.dataDir())
	h.actual.Error = ""
	switch {
	case err != nil:
		h.actual.Error = err.Error()
	case present:
		h.actual.Data, h.hadData = v1.DataPresent, h.actual.Config != nil
	case h.hadData:
		h.actual.Data = v1.DataLost
	default:
		h.actual.Data = v1.DataNone
	}
}

func (h *host) report() {
	member := Member{Name: h.key.Name, ClientURL: h.client.url, DataDir: h.dataDir()}
	switch {
	case h.actual.Config == nil:
		h.actual.State, member = v1.StateAbsent, Member{}
	case h.process == nil:
		h.actual.State = v1.StateStopped
	default:
		h.actual.State, member.PID = v1.StateRunning, h.process.PID()
	}
	h.runtime.setMember(h.key, member)

	h.mu.Lock()
	defer h.mu.Unlock()
	if !equality.Semantic.DeepEqual(h.reported, h.actual) {
		h.reported = *h.actual.DeepCopy()
		h.runtime.reports.add(h.key)
	}
}
