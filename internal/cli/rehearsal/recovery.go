package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

// reasonDisaster is the reason of the Events in which a rehearsal says what it does about spec.recovery.
const reasonDisaster = "Disaster"

// standIn pairs the spec.recovery of a stage with the order that the rehearsal has applied in its place.
type standIn struct{ declared, applied *v1.RecoveryOrder }

// stageDisaster returns the plan to apply. An order names a real cluster and a point in its past, which no rehearsal
// has. So if the stage adds or edits spec.recovery, the rehearsal causes the disaster that the order is for, and returns
// a plan with the same order for its own cluster. earlier is the plan of the stage before.
func (r *Rehearsal) stageDisaster(ctx context.Context, p, earlier *v1.EtcdLifecyclePlan) (_ *v1.EtcdLifecyclePlan, err error) {
	key, declared := client.ObjectKeyFromObject(p), p.Spec.Recovery
	if !equality.Semantic.DeepEqual(declared, r.orders[key].declared) {
		applied := declared
		if declared != nil {
			if applied, err = r.orderFor(ctx, declared, earlier, key); err != nil {
				return nil, fmt.Errorf("preparing the disaster for spec.recovery: %w", err)
			}
		}
		r.orders[key] = standIn{declared, applied}
	}
	p = p.DeepCopy()
	p.Spec.Recovery = r.orders[key].applied
	return p, nil
}

func (r *Rehearsal) orderFor(ctx context.Context, declared *v1.RecoveryOrder, earlier *v1.EtcdLifecyclePlan, key types.NamespacedName) (*v1.RecoveryOrder, error) {
	tell := func(warning bool, format string, args ...any) {
		r.options.Observer.Event(Event{Plan: key, Warning: warning, Reason: reasonDisaster, Message: fmt.Sprintf(format, args...)})
	}
	members := earlier.Status.Members
	switch {
	case earlier.Status.ClusterID == "":
		tell(false, "spec.recovery is not rehearsed in a plan's first stage; to rehearse it, give the plan without the block first")
		return declared, nil
	case declared.From == v1.FromSurvivor && len(members) < 2:
		tell(true, "spec.recovery is not rehearsed, because a cluster of one member cannot lose its quorum and have a survivor")
		return declared, nil
	}
	order := &v1.RecoveryOrder{ClusterID: earlier.Status.ClusterID, From: declared.From, Attempt: declared.Attempt}
	if earlier.Spec.ManagementState == v1.Stopped {
		return order, nil // the controller says why it refuses that
	}

	point, err := r.pointToRecover(ctx, declared.From, earlier)
	if err != nil {
		return nil, err
	}
	r.writers[key].ExpectRecovery(order.ClusterID, point)
	if declared.Time != "" || declared.Revision != 0 {
		order.Revision = point
		tell(false, "to rehearse spec.recovery, the rehearsal's cluster %s goes back to revision %d", order.ClusterID, point)
		return order, nil
	}

	// The leader goes too, so that a survivor is a follower, as it is in two of three real cases.
	members = slices.Clone(members)
	if i := slices.IndexFunc(members, func(m v1.MemberStatus) bool { return !m.Leader }); i >= 0 && declared.From == v1.FromSurvivor {
		members = slices.Delete(members, i, i+1)
	} else if declared.From == v1.FromSurvivor {
		members = members[1:]
	}
	var names []string
	for _, m := range members {
		names, err = append(names, m.Name), errors.Join(err, r.Runtime.Destroy(types.NamespacedName{Namespace: key.Namespace, Name: m.Name}))
	}
	if err != nil {
		return nil, err
	}
	order.Stopped = names
	tell(false, "to rehearse spec.recovery, the rehearsal has destroyed the data of %s, and orders the recovery of its cluster %s", strings.Join(names, ", "), order.ClusterID)
	return order, r.awaitPlan(ctx, key, "the controller did not report the lost quorum", func(p *v1.EtcdLifecyclePlan) bool {
		return conditions.GetReason(p, meta.ReadyCondition) == v1.ReasonQuorumLost
	})
}

// pointToRecover returns the newest revision that the order's source has. It first lets the source catch up.
func (r *Rehearsal) pointToRecover(ctx context.Context, from v1.RecoverySource, p *v1.EtcdLifecyclePlan) (revision int64, err error) {
	key := client.ObjectKeyFromObject(p)
	switch {
	case from == v1.FromSurvivor:
		// A member answers only once it has every write so far.
		members := etcd.NewClient(r.TLS)
		defer members.Close()
		for _, answer := range members.Observe(ctx, r.Runtime.Endpoints(key)) {
			revision = max(revision, answer.Revision)
		}
		return revision, nil
	case conditions.GetReason(p, v1.BackedUpCondition) == v1.ReasonBackupsOff:
		return 1, nil // the controller says that there is nothing to restore
	case p.Spec.Snapshots.URL != "":
		err = r.AwaitBackups(ctx, r.options.Timeout)
		return r.Runtime.BackupReport(key).Revision, err
	}
	err = r.awaitPlan(ctx, key, "no member took a snapshot", func(p *v1.EtcdLifecyclePlan) bool {
		if p.Status.Backup != nil && p.Status.Backup.LastSnapshot != nil {
			revision = max(p.Status.Backup.LastSnapshot.Revision, 1)
		}
		return revision > 0
	})
	return revision, err
}

func (r *Rehearsal) awaitPlan(ctx context.Context, key types.NamespacedName, failure string, fits func(*v1.EtcdLifecyclePlan) bool) error {
	err := wait.PollUntilContextTimeout(ctx, backupsInterval, r.options.Timeout, true, func(ctx context.Context) (bool, error) {
		var p v1.EtcdLifecyclePlan
		err := r.Client.Get(ctx, key, &p)
		return err == nil && fits(&p), err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("%s within %s; raise --timeout", failure, r.options.Timeout.Round(time.Second))
	}
	return err
}

// ClusterIDs returns the ID of each plan's cluster, by the plan's namespace and name.
func (r *Rehearsal) ClusterIDs(ctx context.Context) map[string]string {
	var plans v1.EtcdLifecyclePlanList
	_ = r.Client.List(ctx, &plans) // the IDs are only a hint
	ids := map[string]string{}
	for _, p := range plans.Items {
		if p.Status.ClusterID != "" {
			ids[client.ObjectKeyFromObject(&p).String()] = p.Status.ClusterID
		}
	}
	return ids
}
