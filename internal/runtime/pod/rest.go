package pod

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
)

// idleInterval is the least pause for a slot in which only a change to some object could call for work. Such a change
// starts a reconcile by itself.
const idleInterval = 15 * time.Minute

type slotQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// noteChange takes a watch event. It ends the rest of the object's cluster, and returns the object's slot.
func (r *Runtime) noteChange(_ context.Context, object client.Object) []reconcile.Request {
	r.unchanged.Delete(clusterKey{Namespace: object.GetNamespace(), Name: object.GetLabels()[v1.ClusterLabel]})
	name := object.GetLabels()[memberLabel]
	if name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: types.NamespacedName{Namespace: object.GetNamespace(), Name: name}}}
}

// refresh implements platform.Observation.Refresh.
func (r *Runtime) refresh(c clusterKey, status *cluster.PlatformStatus) bool {
	status.Backup = r.Backups.Observe(types.NamespacedName(c))
	_, unchanged := r.unchanged.Load(c)
	return unchanged
}

// wakeOnSharedChange reconciles every member once something has changed that all members report on: the
// certificates, or the PVCs of other slots. Watching Secrets would need the permission to list them.
func (r *Runtime) wakeOnSharedChange(c clusterKey, found inventory) {
	versions := []string{found.secrets.server.ResourceVersion}
	for _, s := range found.slots {
		versions = append(versions, s.pvcVersion)
	}
	queue := r.queue.Load()
	entry, _ := r.credentials.Load(c)
	known, is := entry.(*credentials)
	if queue == nil || !is || slices.Equal(known.shared, versions) {
		return
	}
	known.shared = versions
	for _, s := range found.slots {
		if isUsed(s) {
			(*queue).Add(reconcile.Request{NamespacedName: types.NamespacedName{Namespace: c.Namespace, Name: s.name()}})
		}
	}
}

// pause returns the time until the slot's next reconcile.
func (m *member) pause(status v1.EtcdMemberStatus) time.Duration {
	rec := m.record
	blank := rec.Config == nil && !exists(m.pvc)
	serving := rec.Served && m.isCurrent() && kube.IsReady(m.pod) && status.Pod.NotExpanded == ""
	recovering := rec.Fence != nil || rec.Preparation != nil || len(rec.Unused) > 0
	if m.next < restInterval || m.awaitsTime || recovering || rec.Retired || status.Waiting != "" || (!blank && !serving) {
		return m.next
	}
	return wait.Jitter(idleInterval, 0.5)
}
