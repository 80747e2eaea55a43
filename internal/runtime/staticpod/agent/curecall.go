package agent

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
)

const cureCall peer.Call[cure.Request, cure.Agent] = "cure"

func (o Options) answerCure(server *peer.Server) { cureCall.Handle(server, o.holdAndDescribe) }

// holdAndDescribe records the request's hold and order, and then describes the node. In that order, the description shows
// any step that began before the hold.
func (o Options) holdAndDescribe(ctx context.Context, request cure.Request) (cure.Agent, error) {
	var unheld error
	if request.Holder != "" {
		if unheld = o.recordHold(ctx, request); ctx.Err() != nil {
			return cure.Agent{}, ctx.Err()
		}
	}
	a, err := o.asVisitor()
	if err != nil {
		return cure.Agent{}, err
	}
	defer a.close()
	described := a.describe()
	if unheld != nil {
		// An agent that cannot write restarts its member for nobody.
		described.HeldBy, described.Fault = request.Holder, fmt.Sprintf("the agent cannot write to %s: %v", o.StateDir, unheld)
	}
	return described, nil
}

func (o Options) recordHold(ctx context.Context, request cure.Request) error {
	unlock, err := awaitLock(ctx, o.lockHold)
	if err != nil {
		return err
	}
	defer unlock()
	held := o.currentHold()
	switch {
	case held.Holder != "" && held.Holder != request.Holder:
		return nil
	case request.Release:
		return fsutil.RemoveDurably(o.holdPath())
	case time.Since(held.At) > cure.HoldLasts/4:
		held.At = time.Now()
	}
	return writeJSON(o.holdPath(), hold{Holder: request.Holder, At: held.At, Order: cmp.Or(request.Order, held.Order)})
}

func (a *agent) describe() cure.Agent {
	known, s := a.journal.Space, a.journal.Step
	described := cure.Agent{
		MemberID: a.journal.Member.Peer.ID, Managed: a.journal.Managed, NoCure: known.NoCure, Fault: known.Fault,
		Restarting: known.Changing || (s != nil && s.Program == manifest.Etcd && !known.EtcdIsBack), Busy: known.Changing || s != nil,
		HeldBy: a.currentHold().Holder, Answer: known.Answer,
	}
	if free, _, err := fsutil.Space(a.DataDir); err == nil {
		described.Room = max(free-fsutil.RoomForEtcd, 0)
	}
	if mark := readOrEmpty[cluster.UploadMark](filepath.Join(a.StateDir, "backup", "spool", cluster.UploadMarkFile)); mark.ClusterID == a.journal.Member.ClusterID {
		described.Uploaded = mark.Revision
	}
	observed := &observation{directory: a.readManifests()}
	if a.addStoppedManifests(observed); observed.etcd != nil {
		described.Quota, described.KeepsHistory = etcdflags.QuotaBytes(observed.etcd.Flags), plan.Plan{Flags: observed.etcd.Flags}.KeepsAllHistory()
		described.KilledAfter = killedAfter(observed.etcd.Container.LivenessProbe)
	}
	return described
}

// killedAfter returns how soon the kubelet may kill a container that stops answering, or zero if it never does. The
// first probe may come at once, and each lasts for its timeout.
func killedAfter(probe *corev1.Probe) time.Duration {
	if probe == nil {
		return 0
	}
	period, timeout, failures := cmp.Or(probe.PeriodSeconds, 10), cmp.Or(probe.TimeoutSeconds, 1), cmp.Or(probe.FailureThreshold, 3)
	return time.Duration((failures-1)*max(period, timeout)+timeout) * time.Second
}
