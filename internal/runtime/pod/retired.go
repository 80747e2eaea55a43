package pod

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/retention"
)

// retiredAt is when a removed member's claim was first found, from which its age counts.
const retiredAt = "etcdplan.dev/retired-at"

// connector reaches the member's cluster.
type connector func(context.Context) (etcd.Cluster, error)

// tendRetired expires the claims of removed members, and reports those that only a person may delete:
// a former cluster's, and any that a person has labelled. Each member at rest does so, also with no plan.
func (m *member) tendRetired(ctx context.Context, connect connector) (*v1.KeptData, error) {
	var claims corev1.PersistentVolumeClaimList
	if err := m.client.List(ctx, &claims, append(m.selection(), client.HasLabels{retiredLabel})...); err != nil {
		return m.reported.KeptData, err
	}
	var removed []corev1.PersistentVolumeClaim
	var names []string
	var bytes int64
	for _, claim := range claims.Items {
		switch copied, err := parseRecord(claim.Annotations[recordAnnotation]); {
		case claim.DeletionTimestamp != nil:
		case err == nil && copied.Retired && copied.ClusterID == m.record.ClusterID:
			removed = append(removed, claim)
		default:
			names, bytes = append(names, claim.Name), bytes+claim.Status.Capacity.Storage().Value()
		}
	}

	var kept *v1.KeptData
	if len(names) > 0 {
		kept = &v1.KeptData{Where: "the claims " + strings.Join(names, ", "), Bytes: bytes}
	}
	return kept, m.expire(ctx, connect, removed)
}

// expire keeps a claim for each voter, so that one replacement of all members deletes none.
func (m *member) expire(ctx context.Context, connect connector, removed []corev1.PersistentVolumeClaim) error {
	since := map[string]time.Time{}
	for i := range removed {
		claim := &removed[i]
		var err error
		if since[claim.Name], err = time.Parse(time.RFC3339, claim.Annotations[retiredAt]); err == nil {
			continue
		}
		unstamped := claim.DeepCopy()
		since[claim.Name], claim.Annotations[retiredAt] = m.now, m.now.UTC().Format(time.RFC3339)
		if err := m.client.Patch(ctx, claim, client.MergeFrom(unstamped)); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	isOld := func(claim corev1.PersistentVolumeClaim) bool {
		return m.now.Sub(since[claim.Name]) > retention.Age && m.readyFor() >= retention.Settle
	}
	if len(removed) <= retention.Count && !slices.ContainsFunc(removed, isOld) {
		return nil
	}

	journal, err := read[v1.EtcdJournal](ctx, m.client, m.cluster, m.Name)
	if err != nil || journal.Spec.ClusterID != m.record.ClusterID {
		return err
	}
	members, err := connect(ctx)
	if err != nil {
		return err
	}
	defer members.Close()
	live, whole := retention.Whole(members.Observe(ctx, []string{m.clientURL()}))
	if !whole || live.ClusterID != m.record.ClusterID {
		return nil
	}
	slices.SortFunc(removed, func(a, b corev1.PersistentVolumeClaim) int {
		return cmp.Or(since[b.Name].Compare(since[a.Name]), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	for i, claim := range removed {
		hasLastSnapshot := journal.Spec.Snapshot != nil && strings.HasPrefix(journal.Spec.Snapshot.Location, claim.Name+":")
		if !hasLastSnapshot && (isOld(claim) || i >= max(retention.Count, len(live.Members))) {
			ctrl.LoggerFrom(ctx).Info("deleting the expired volume of a removed member", "claim", claim.Name)
			err = errors.Join(err, m.remove(ctx, &claim))
		}
	}
	return err
}

func (m *member) readyFor() time.Duration {
	for _, condition := range m.pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			return m.now.Sub(condition.LastTransitionTime.Time)
		}
	}
	return 0
}
