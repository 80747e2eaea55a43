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
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
)

const (
	// retiredAt is when a removed member's claim was first found, from which its age counts.
	retiredAt = "etcdplan.dev/retired-at"
	// servedAs is the most that a claim's member has been. A claim that was retired without it goes only by age.
	servedAs       = "etcdplan.dev/served-as"
	voter, learner = "voter", "learner"
)

// observer asks every member of the cluster.
type observer func(context.Context) (map[string]cluster.EndpointStatus, error)

func (m *member) observe(ctx context.Context) (map[string]cluster.EndpointStatus, error) {
	members, err := m.connectToEtcd(ctx)
	if err != nil {
		return nil, err
	}
	defer members.Close()
	return members.Observe(ctx, []string{m.clientURL()}), nil
}

// tendRetired expires the claims of removed members, and reports those that only a person may delete:
// a former cluster's, and any that a person has labelled. Each member at rest does so, also with no plan.
func (m *member) tendRetired(ctx context.Context, observe observer) (*v1.KeptData, error) {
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
	if m.spec.Released {
		return kept, nil
	}
	return kept, m.expire(ctx, observe, removed)
}

// expire keeps a claim for each voter, so that one replacement of all members deletes none.
// Learners are counted apart, so that failed joins do not push out a voter's data.
func (m *member) expire(ctx context.Context, observe observer, removed []corev1.PersistentVolumeClaim) error {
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

	journal, err := read[v1.EtcdJournal](ctx, m.client, m.clusterKey, m.Name)
	// Nothing here can read a claim's revision, so any doubt about the cluster's data keeps them all.
	if rewind := journal.Spec.Rewind; err != nil || journal.Spec.ClusterID != m.record.ClusterID || journal.Spec.Divergence != nil || rewind != nil && rewind.AcceptedAt == nil {
		return err
	}
	answers, err := observe(ctx)
	if err != nil {
		return err
	}
	live, whole := retention.Whole(answers)
	if !whole || live.ClusterID != m.record.ClusterID {
		return nil
	}
	slices.SortFunc(removed, func(a, b corev1.PersistentVolumeClaim) int {
		return cmp.Or(since[b.Name].Compare(since[a.Name]), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	room := map[string]int{voter: max(retention.Count, len(live.Members)), learner: retention.Count, "": len(removed)}
	for _, claim := range removed {
		room[claim.Annotations[servedAs]]--
		hasLastSnapshot := journal.Spec.Snapshot != nil && strings.HasPrefix(journal.Spec.Snapshot.Location, claim.Name+":")
		if !hasLastSnapshot && (isOld(claim) || room[claim.Annotations[servedAs]] < 0) {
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
