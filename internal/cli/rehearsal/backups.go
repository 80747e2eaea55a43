package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fluxcd/pkg/runtime/conditions"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

const backupsInterval = 50 * time.Millisecond

// AwaitBackups waits until the backups of each plan with a bucket have every write so far, and its worker knows
// that there was no other. If a plan uploads no changes, it waits only for a snapshot.
func (r *Rehearsal) AwaitBackups(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var plans v1.EtcdLifecyclePlanList
	err := r.Client.List(ctx, &plans)
	for _, p := range plans.Items {
		if p.Spec.Snapshots.URL != "" && conditions.GetReason(&p, v1.BackedUpCondition) != v1.ReasonBackupsOff {
			err = errors.Join(err, r.awaitBackup(ctx, &p))
		}
	}
	return err
}

func (r *Rehearsal) awaitBackup(ctx context.Context, p *v1.EtcdLifecyclePlan) error {
	// Stored times are rounded down to a millisecond.
	key, until := client.ObjectKeyFromObject(p), time.Now().Add(time.Millisecond)
	members := etcd.NewClient(r.TLS)
	defer members.Close()
	var revision int64
	for _, answer := range members.Observe(ctx, r.Runtime.Endpoints(key)) {
		if answer.HasQuorum {
			revision = max(revision, answer.Revision)
		}
	}
	if revision == 0 {
		return fmt.Errorf("the backups of %s may lack the last writes, because its cluster has no quorum", key)
	}
	if interval := p.Spec.Snapshots.ChangeInterval; interval != nil && interval.Duration == 0 {
		revision, until = 1, time.Time{}
	}

	defer r.Runtime.HurryBackups()()
	var report cluster.WorkerReport
	hasWrites := func(context.Context) (bool, error) {
		report = r.Runtime.BackupReport(key)
		return report.Revision >= revision && !report.CurrentAt.Before(until), nil
	}
	if err := wait.PollUntilContextCancel(ctx, backupsInterval, true, hasWrites); err != nil {
		return fmt.Errorf("the backups of %s lack the last writes: %s", key, cmp.Or(report.Error, "the wait for them ended first"))
	}
	return nil
}
