package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod"
)

const (
	spreadInterval = 10 * time.Second
	// The pause after an eviction doubles from firstPause to lastPause, since the scheduler may have a reason to
	// put the pod back.
	firstPause = 20 * time.Second
	lastPause  = 30 * time.Minute
)

// spreader keeps the controller's pods from staying together on one node, where a drain or an install on a single
// node has left them. The scheduler never moves a running pod, so the leader evicts its neighbour.
type spreader struct {
	api  client.Client
	self client.ObjectKey

	evictedAt time.Time
	pause     time.Duration
}

// +kubebuilder:rbac:groups="",resources=nodes,verbs=list
// +kubebuilder:rbac:groups="",resources=pods,verbs=list,namespace=etcdplan-system
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create,namespace=etcdplan-system

func (s *spreader) run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := s.spread(ctx); err != nil && ctx.Err() == nil {
			ctrl.Log.Error(err, "could not spread the controller's pods over different nodes")
		}
	}, spreadInterval)
}

func (s *spreader) spread(ctx context.Context) error {
	var pods corev1.PodList
	if err := s.api.List(ctx, &pods, client.InNamespace(s.self.Namespace), client.MatchingLabels(kube.Component("manager"))); err != nil {
		return err
	}
	replicas := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
	neighbour, apart := neighbourOf(s.self.Name, replicas)
	if apart {
		s.pause = 0
	}
	if neighbour == nil || time.Since(s.evictedAt) < s.pause {
		return nil
	}

	var nodes corev1.NodeList
	if err := s.api.List(ctx, &nodes, client.MatchingLabels(neighbour.Spec.NodeSelector)); err != nil {
		return err
	}
	if !slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return staticpod.CouldTakeManager(&node, neighbour) }) {
		return nil
	}
	s.evictedAt, s.pause = time.Now(), min(max(2*s.pause, firstPause), lastPause)
	eviction := &policyv1.Eviction{DeleteOptions: metav1.NewPreconditionDeleteOptions(string(neighbour.UID))}
	if err := s.api.SubResource("eviction").Create(ctx, neighbour, eviction); err != nil {
		return fmt.Errorf("evicting %s: %w", neighbour.Name, err)
	}
	ctrl.Log.Info("evicted the other controller pod, so that it moves to another node", "pod", neighbour.Name, "node", neighbour.Spec.NodeName)
	return nil
}

// neighbourOf returns another controller pod if all of them are on the leader's node. It returns nil during a
// rollout, which schedules them all again.
func neighbourOf(leader string, replicas []corev1.Pod) (neighbour *corev1.Pod, apart bool) {
	i := slices.IndexFunc(replicas, func(pod corev1.Pod) bool { return pod.Name == leader })
	if i < 0 || metav1.GetControllerOf(&replicas[i]) == nil {
		return nil, false
	}
	node, owner := replicas[i].Spec.NodeName, metav1.GetControllerOf(&replicas[i])
	for _, pod := range replicas {
		switch its := metav1.GetControllerOf(&pod); {
		case its == nil || its.UID != owner.UID || pod.Spec.NodeName == "":
			return nil, false
		case pod.Spec.NodeName != node:
			return nil, true
		case pod.Name != leader:
			neighbour = &pod
		}
	}
	return neighbour, false
}
