package pod

import (
	"context"
	"sync"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// lacksRole rejects a plan until the controller may read the plan's objects. Granting the role needs no restart.
const lacksRole = "spec.pods: the controller lacks the ClusterRole etcdplan-pods, which install.yaml does not grant; " +
	"apply install-pods.yaml from the same release, or config/rbac/pods, or set the Helm chart's pods.enabled=true"

// afterFirstMember delays a watch until a member in pods exists. A controller that manages only static pods has no
// permission for the watch, and must still start.
func afterFirstMember(members cache.Cache, watch source.Source) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		start := sync.OnceFunc(func() {
			if err := watch.Start(ctx, queue); err != nil {
				ctrl.LoggerFrom(ctx).Error(err, "could not watch the members' objects")
			}
		})
		onMember := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, member *v1.EtcdMember) []reconcile.Request {
			if member.Spec.Pod != nil {
				start()
			}
			return nil
		})
		return source.Kind(members, &v1.EtcdMember{}, onMember).Start(ctx, queue)
	})
}
