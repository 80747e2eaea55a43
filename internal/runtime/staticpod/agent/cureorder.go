package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// An order is a restart that `etcdplan quota` or another agent asks for, where the controller can write no
// instruction. It is an ordinary step, with the relay and a local rollback.

const (
	// orderedSequence marks an order's step. It is below every real sequence, so the step answers no instruction.
	orderedSequence = -1
	// orderTimeout is the default of rollout.memberTimeout.
	orderTimeout = 5 * time.Minute
	// agentFollowsWithin is how long after etcd's start a rebooted node usually runs its agent again.
	agentFollowsWithin = 90 * time.Second
)

// space is the part of the journal that concerns the quota and the cure of NOSPACE.
type space struct {
	NoCure bool `json:"noCure,omitempty"`
	// RaisedQuota is the quota that an order has set, until the plan declares as much. RaisingQuota is the quota of
	// the order in progress.
	RaisedQuota  int64       `json:"raisedQuota,omitempty"`
	RaisingQuota int64       `json:"raisingQuota,omitempty"`
	Answer       cure.Answer `json:"answer,omitzero"`

	// These fields tell other nodes what only a tick knows.
	EtcdIsBack bool   `json:"etcdIsBack,omitempty"`
	Changing   bool   `json:"changing,omitempty"`
	Fault      string `json:"fault,omitempty"`
}

// followOrders carries out a new order, and keeps the journal's space up to date. The spec is nil while there is no
// EtcdMember. It reports whether the host may have changed.
func (a *agent) followOrders(ctx context.Context, observed *observation, spec *v1.EtcdMemberSpec) bool {
	known, s := &a.journal.Space, a.journal.Step
	if known.RaisingQuota > 0 && s == nil {
		if observed.etcd != nil && etcdflags.QuotaBytes(observed.etcd.Flags) >= known.RaisingQuota {
			known.RaisedQuota = known.RaisingQuota
		}
		known.RaisingQuota = 0
	}
	if spec != nil {
		if known.NoCure = spec.NoCure; spec.CommittedQuota >= known.RaisedQuota || spec.Released {
			known.RaisedQuota = 0
		}
	}
	known.EtcdIsBack, known.Changing, known.Fault = s != nil && a.progress.etcdIsBack, a.isChanging(manifest.Etcd) || a.isDecommissioning(), ""
	if fault := a.whyNoOrder(observed); fault != nil {
		known.Fault = logs.PlainText(fault.Error())
	}

	order := a.currentHold().Order
	if order == nil || order.ID == known.Answer.ID || s != nil {
		return false
	}
	// The step stores the answer with itself, so no order is carried out twice.
	known.Answer, known.RaisingQuota = cure.Answer{ID: order.ID}, order.Quota
	switch err := a.carryOut(ctx, observed, order); {
	case errors.Is(err, runner.ErrPending):
		known.Answer, known.RaisingQuota = cure.Answer{}, 0
	case err != nil:
		a.Log.Error(err, "refusing an order to restart the member")
		known.Answer.Refused, known.Answer.Failure, known.RaisingQuota = true, logs.PlainText(err.Error()), 0
	}
	return a.journal.Step != nil
}

func (a *agent) whyNoOrder(observed *observation) error {
	switch {
	case observed.etcd == nil:
		return fmt.Errorf("no manifest in %s runs etcd", a.ManifestsDir)
	case observed.etcd.isLegacy():
		return fmt.Errorf("%s is another tool's manifest; set --%s there yourself", observed.etcd.File, etcdflags.Quota)
	case a.configOf(observed.etcd) == nil:
		return errors.New("the agent does not know etcd's version yet")
	default:
		return a.fault(observed)
	}
}

func (a *agent) carryOut(ctx context.Context, observed *observation, order *cure.Order) error {
	known := a.journal.Member
	switch {
	case !a.journal.Managed:
		return errors.New("no plan manages this node")
	case order.ClusterID != known.ClusterID || order.MemberID != known.Peer.ID:
		return fmt.Errorf("the order is for member %s of cluster %s, which does not run here", order.MemberID, order.ClusterID)
	case a.journal.Space.Fault != "":
		return errors.New(a.journal.Space.Fault)
	case a.journal.Space.Changing:
		return errors.New("another tool has just changed etcd's manifest")
	case !observed.etcdServes() || !observed.dataInUse:
		return fmt.Errorf("no etcd serves from %s", a.DataDir)
	}
	// After a reboot, a kubelet replaces no pod until it has reached an API server. It then also starts the agent. So
	// the standby gives the agent time, and never stops the only API server.
	if dir, err := os.Stat(filepath.Dir(observed.etcdRun.log)); a.link == nil && err == nil && time.Since(dir.ModTime()).Abs() < agentFollowsWithin {
		return runner.ErrPending
	}
	a.snapshots.Cancel()
	in := &v1.Instruction{
		Sequence: orderedSequence, Task: v1.TaskRestart, ClusterID: order.ClusterID, MemberID: order.MemberID, Config: a.configOf(observed.etcd),
		Peers: order.Peers, RequiredVoters: order.RequiredVoters, RelayTo: order.RelayTo, StopAPIServer: len(order.Peers) == 0 && a.link != nil,
		Defragment: order.Defragment, Timeout: &metav1.Duration{Duration: orderTimeout}, FallBack: true,
	}
	var err error
	if in.Defragment != nil {
		err = a.defragment(ctx, observed, in)
	} else {
		err = a.raiseQuota(ctx, observed, in, order.Quota)
	}
	if s := a.journal.Step; s != nil {
		// An API server that has stopped may need writes to start again, and those wait for the end of this step.
		s.AwaitAPIServer = false
	}
	return err
}

// raiseQuota begins the step that changes nothing but the quota.
func (a *agent) raiseQuota(ctx context.Context, observed *observation, in *v1.Instruction, quota int64) error {
	current, running := observed.etcd, in.Config
	if quota < etcdflags.QuotaBytes(current.Flags) {
		return fmt.Errorf("%s already has a larger quota, which etcd does not run with yet", current.File)
	}
	in.Config = new(plan.WithFlags(*running, with(running.Flags, etcdflags.Quota, strconv.FormatInt(quota, 10))))

	flags := with(current.Flags, etcdflags.Quota, in.Config.Flags[etcdflags.Quota])
	// As after any restart, a member that loses its data can then neither bootstrap a cluster nor rejoin under its old ID.
	own := a.journal.Member.Peer
	flags["initial-cluster-state"], flags[initialCluster] = "existing", own.Name+"="+own.PeerURL
	content, err := manifest.Edit(current.Content, manifest.Etcd, current.Container.Image, flags)
	if err != nil {
		return fmt.Errorf("%s: %w", current.File, err)
	}
	// The raised quota counts as the host's own setting, so a configuration that names no quota keeps it.
	before := a.journal.Member.Declaration
	declared := declaration{Config: in.Config, Image: current.Container.Image, Displaced: maps.Clone(before.Displaced)}
	delete(declared.Displaced, etcdflags.Quota)

	return a.beginIfOthersServe(ctx, observed, &step{
		replacement: replacement{
			From: manifestFile{File: current.File, Content: current.Content, Config: running, Declaration: before},
			To:   manifestFile{File: current.File, Content: content, Config: in.Config, Declaration: declared},
		},
		Instruction: *in, Program: manifest.Etcd, OldPod: observed.etcdRun.pod,
	})
}

// noteOrderFailed keeps the first cause of an order's failure for whoever gave the order.
func (a *agent) noteOrderFailed(s *step, outcome v1.Outcome, why string) {
	if answer := &a.journal.Space.Answer; s.Instruction.Sequence == orderedSequence && why != "" {
		if outcome == v1.OutcomeFellBack {
			why = "etcd did not come back (" + why + "), so its agent has put the old manifest back"
		}
		answer.Failure, answer.Refused = cmp.Or(answer.Failure, logs.PlainText(why)), outcome == v1.OutcomeRefused
	}
}

// hold is the file with which one caller reserves the member's restarts, and gives its order.
type hold struct {
	Holder string      `json:"holder,omitempty"`
	At     time.Time   `json:"at,omitzero"`
	Order  *cure.Order `json:"order,omitempty"`
}

func (o Options) holdPath() string { return filepath.Join(o.cureDir(), "hold.json") }

// currentHold returns the hold, which is empty once it has run out.
func (o Options) currentHold() hold {
	if held := readOrEmpty[hold](o.holdPath()); time.Since(held.At).Abs() < cure.HoldLasts {
		return held
	}
	return hold{}
}

// lockHold keeps a new hold and a new instruction from passing each other.
func (o Options) lockHold() (unlock func(), err error) {
	if err := os.MkdirAll(o.cureDir(), 0o700); err != nil {
		return nil, err
	}
	return fsutil.TryLock(o.cureDir(), syscall.LOCK_EX)
}

// handleUnlessHeld leaves an instruction to restart etcd unanswered while a caller holds the member's restarts.
func (a *agent) handleUnlessHeld(ctx context.Context, observed *observation, spec *v1.EtcdMemberSpec) bool {
	if a.isInstructed(spec) && spec.Instruction.Task == v1.TaskRestart {
		// If the directory cannot be made, no caller has a hold either.
		if unlock, err := a.lockHold(); err == nil {
			if unlock == nil {
				return false
			}
			defer unlock()
			if a.currentHold().Holder != "" {
				return false
			}
		}
	}
	return a.handle(ctx, observed, spec.Instruction)
}
