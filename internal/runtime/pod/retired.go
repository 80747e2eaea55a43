package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
)

const (
	// retiredAt records when a removed member's PVC was first found. The PVC's age counts from then.
	retiredAt = "etcdplan.dev/retired-at"
	// servedAs records whether a PVC's member was ever a voter, or only a learner. A retired PVC without it
	// expires only by age.
	servedAs       = "etcdplan.dev/served-as"
	voter, learner = "voter", "learner"
)

// observer returns the status of every member of the cluster.
type observer func(context.Context) (map[string]cluster.EndpointStatus, error)

func (m *member) observe(ctx context.Context) (map[string]cluster.EndpointStatus, error) {
	members, err := m.connectToEtcd(ctx)
	if err != nil {
		return nil, err
	}
	defer members.Close()
	return members.Observe(ctx, []string{m.clientURL()}), nil
}

// sweepRetiredPVCs deletes the expired PVCs of removed members. It reports the PVCs that only a person may delete:
// those with a former cluster's data, and those that a person has labelled. Every idle member runs it, even without a plan.
func (m *member) sweepRetiredPVCs(ctx context.Context, observe observer) (*v1.KeptData, error) {
	var pvcs corev1.PersistentVolumeClaimList
	if err := m.client.List(ctx, &pvcs, m.selection()...); err != nil {
		return m.reported.KeptData, err
	}
	var removed []corev1.PersistentVolumeClaim
	var names, places []string
	var bytes int64
	for _, pvc := range pvcs.Items {
		switch copied, err := parseRecord(pvc.Annotations[recordAnnotation]); {
		case pvc.DeletionTimestamp != nil:
		case !metav1.HasLabel(pvc.ObjectMeta, retiredLabel):
			for _, dir := range copied.Kept {
				places = append(places, fmt.Sprintf("the directory %s on the PVC %s (replace that member, and then delete the PVC)", onVolume(dir.Path), pvc.Name))
				bytes += dir.Bytes
			}
		case err == nil && copied.Retired && copied.ClusterID == m.record.ClusterID && len(copied.Kept) == 0:
			removed = append(removed, pvc)
		default:
			names, bytes = append(names, pvc.Name), bytes+pvc.Status.Capacity.Storage().Value()
		}
	}

	var kept *v1.KeptData
	if len(names) > 0 {
		places = slices.Insert(places, 0, "the PVCs "+strings.Join(names, ", "))
	}
	if len(places) > 0 {
		kept = &v1.KeptData{Where: strings.Join(places, ", and "), Bytes: bytes}
	}
	if m.spec.Released {
		return kept, nil
	}
	m.awaitsTime = m.awaitsTime || len(removed) > 0
	return kept, m.expire(ctx, observe, removed)
}

// expire deletes the PVCs that are too old or too many. It keeps one PVC for each voter, so that replacing all
// members once deletes none. Learners are counted separately, so that failed joins do not push out a voter's data.
func (m *member) expire(ctx context.Context, observe observer, removed []corev1.PersistentVolumeClaim) error {
	since := map[string]time.Time{}
	for i := range removed {
		pvc := &removed[i]
		var err error
		if since[pvc.Name], err = time.Parse(time.RFC3339, pvc.Annotations[retiredAt]); err == nil {
			continue
		}
		unstamped := pvc.DeepCopy()
		since[pvc.Name], pvc.Annotations[retiredAt] = m.now, m.now.UTC().Format(time.RFC3339)
		if err := m.client.Patch(ctx, pvc, client.MergeFrom(unstamped)); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	isOld := func(pvc corev1.PersistentVolumeClaim) bool {
		return m.now.Sub(since[pvc.Name]) > retention.Age && m.readyFor() >= retention.Settle
	}
	if len(removed) <= retention.Count && !slices.ContainsFunc(removed, isOld) {
		return nil
	}

	journal, err := read[v1.EtcdJournal](ctx, m.client, m.clusterKey, m.Name)
	// The controller cannot read the revision on a PVC, so any doubt about the cluster's data keeps all PVCs.
	if rewind := journal.Spec.Rewind; err != nil || journal.Spec.ClusterID != m.record.ClusterID || journal.Spec.Divergence != nil || (rewind != nil && rewind.AcceptedAt == nil) {
		return err
	}
	statuses, err := observe(ctx)
	if err != nil {
		return err
	}
	live, healthy := retention.Healthy(statuses)
	if !healthy || live.ClusterID != m.record.ClusterID {
		return nil
	}
	slices.SortFunc(removed, func(a, b corev1.PersistentVolumeClaim) int {
		return cmp.Or(since[b.Name].Compare(since[a.Name]), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	room := map[string]int{voter: max(retention.Count, len(live.Members)), learner: retention.Count, "": len(removed)}
	for _, pvc := range removed {
		room[pvc.Annotations[servedAs]]--
		hasLastSnapshot := journal.Spec.Snapshot != nil && strings.HasPrefix(journal.Spec.Snapshot.Location, pvc.Name+":")
		if !hasLastSnapshot && (isOld(pvc) || room[pvc.Annotations[servedAs]] < 0) {
			ctrl.LoggerFrom(ctx).Info("deleting the expired volume of a removed member", "pvc", pvc.Name)
			err = errors.Join(err, m.remove(ctx, &pvc))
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
