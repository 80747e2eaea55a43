package pod

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
)

// The keys of a SnapshotUse's ConfigMap.
const planKey, sourceKey, clusterIDKey, requestedAtKey = "plan", "source", "clusterID", "requestedAt"

// readSnapshotUse reads the ConfigMap that records the use of spec.bootstrap.snapshot. It is in the controller's
// namespace, since the plan's namespace may have been deleted and created again.
func (r *Runtime) readSnapshotUse(ctx context.Context, c clusterKey) (*corev1.ConfigMap, error) {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: r.namespace, Name: fmt.Sprintf("etcdplan-bootstrap-%.8x", sha256.Sum256([]byte(c.Namespace+"/"+c.Name))),
		Labels: map[string]string{podtemplate.ManagedByLabel: managedBy},
	}}
	return stored, client.IgnoreNotFound(r.client.Get(ctx, client.ObjectKeyFromObject(stored), stored))
}

// snapshotUse returns nil unless the plan has spec.bootstrap.snapshot, and a cluster has already run under such a
// plan.
func (r *Runtime) snapshotUse(ctx context.Context, c clusterKey, plan plan.Plan) (*cluster.SnapshotUse, error) {
	if plan.Restore == nil {
		return nil, nil
	}
	stored, err := r.readSnapshotUse(ctx, c)
	if err != nil || !exists(stored) {
		return nil, err
	}
	use := &cluster.SnapshotUse{Source: stored.Data[sourceKey], ClusterID: stored.Data[clusterIDKey], RequestedAt: stored.Data[requestedAtKey]}
	var retired corev1.PersistentVolumeClaimList
	err = r.client.List(ctx, &retired, client.InNamespace(c.Namespace), client.MatchingLabels(c.labels()), client.HasLabels{retiredLabel})
	use.Retired = slices.ContainsFunc(retired.Items, func(pvc corev1.PersistentVolumeClaim) bool {
		// The runner labels only the PVCs of members that it has removed, so a person has labelled this PVC.
		copied, _ := parseRecord(pvc.Annotations[recordAnnotation])
		return copied.ClusterID == use.ClusterID && !copied.Retired
	})
	return use, err
}

func (r *Runtime) storeSnapshotUse(ctx context.Context, c clusterKey, use *cluster.SnapshotUse) error {
	if use == nil {
		return nil
	}
	stored, err := r.readSnapshotUse(ctx, c)
	if err != nil {
		return err
	}
	stored.Data = map[string]string{planKey: c.Namespace + "/" + c.Name, sourceKey: use.Source, clusterIDKey: use.ClusterID, requestedAtKey: use.RequestedAt}
	return r.write(ctx, stored)
}
