package staticpod

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
)

const (
	guardComponent = "guard"
	guardName      = ownName + "-" + guardComponent
	// guardSpecAnnotation records the image and the health URL that a guard was created with. The pod's spec
	// cannot be compared instead, because a webhook may have changed it.
	guardSpecAnnotation = "etcdplan.dev/guard-made-for"
	// guardMinAge is how old a guard must be before it is replaced. It prevents a tight loop when the kubelet
	// rejects the pod.
	guardMinAge = time.Minute
)

// guardLabels returns the labels of a guard. They must differ from the labels of etcd's pods, by which kubeadm
// finds members.
func guardLabels() map[string]string {
	return map[string]string{nameLabel: ownName, componentLabel: guardComponent}
}

// +kubebuilder:rbac:groups="",resources=pods,verbs=create;delete,namespace=etcdplan-system
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;create;update;delete,namespace=etcdplan-system

// applyGuards creates and deletes guards, after it has set their PodDisruptionBudget.
func (p *Platform) applyGuards(ctx context.Context, state *kubeState, guards *cluster.Guards) error {
	if guards == nil {
		return nil
	}
	budget, err := p.applyDisruptionBudget(ctx, guards.MinAvailable)
	if err != nil {
		return fmt.Errorf("updating the PodDisruptionBudget %s: %w", guardName, err)
	}

	wanted := map[string]*corev1.Pod{}
	for node, healthURL := range guards.Wanted {
		health, invalid := url.Parse(healthURL)
		// A guard runs the agent's image, because that image is already on the node.
		if agent := state.podOn(node, agentComponent); agent != nil && invalid == nil {
			wanted[node] = guardPod(agent, health, budget)
		}
		err = errors.Join(err, invalid)
	}
	for _, guard := range state.podsOf(guardComponent) {
		node := guard.Spec.NodeName
		if guards.MinAvailable == 0 || slices.Contains(guards.Unwanted, node) || isOutdated(&guard, wanted[node]) {
			err = errors.Join(err, client.IgnoreNotFound(p.client.Delete(ctx, &guard, client.GracePeriodSeconds(0), client.Preconditions{UID: &guard.UID})))
		} else {
			delete(wanted, node)
		}
	}
	for _, guard := range wanted {
		err = errors.Join(err, client.IgnoreAlreadyExists(p.client.Create(ctx, guard)))
	}
	if err != nil {
		return fmt.Errorf("updating the guards: %w", err)
	}
	return nil
}

// applyDisruptionBudget creates or updates the guards' PodDisruptionBudget, or deletes it if minAvailable is 0.
func (p *Platform) applyDisruptionBudget(ctx context.Context, minAvailable int) (*policyv1.PodDisruptionBudget, error) {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: p.options.Namespace, Name: guardName, Labels: guardLabels()}}
	err := p.client.Get(ctx, client.ObjectKeyFromObject(budget), budget)
	absent := apierrors.IsNotFound(err)
	if err != nil && !absent {
		return nil, err
	}

	// An unready guard may be evicted only while enough other guards are ready, because its member may be about to
	// recover.
	spec := policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt(minAvailable)), Selector: &metav1.LabelSelector{MatchLabels: guardLabels()},
		UnhealthyPodEvictionPolicy: new(policyv1.IfHealthyBudget),
	}
	unchanged := equality.Semantic.DeepEqual(budget.Spec, spec)
	switch budget.Spec = spec; {
	case (minAvailable == 0 && absent) || unchanged:
		return budget, nil
	case minAvailable == 0:
		return budget, client.IgnoreNotFound(p.client.Delete(ctx, budget))
	case absent:
		return budget, p.client.Create(ctx, budget)
	default:
		return budget, p.client.Update(ctx, budget)
	}
}

func isOutdated(guard, wanted *corev1.Pod) bool {
	ended := guard.Status.Phase == corev1.PodFailed || guard.Status.Phase == corev1.PodSucceeded
	return wanted != nil && time.Since(guard.CreationTimestamp.Time) > guardMinAge &&
		(ended || guard.Annotations[guardSpecAnnotation] != wanted.Annotations[guardSpecAnnotation])
}

// guardPod returns a guard, whose process only waits. Its readiness probe points at etcd, so its readiness depends
// on neither the controller nor the agent.
func guardPod(agent *corev1.Pod, health *url.URL, budget *policyv1.PodDisruptionBudget) *corev1.Pod {
	image := agent.Spec.Containers[0].Image
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: budget.Namespace, Name: guardName + "-" + agent.Spec.NodeName, Labels: guardLabels(),
			Annotations: map[string]string{guardSpecAnnotation: image + " " + health.String()},
			// kubectl drains a pod that has no controller only with --force.
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "PodDisruptionBudget", Name: budget.Name, UID: budget.UID, Controller: new(true),
			}},
		},
		Spec: corev1.PodSpec{
			NodeName: agent.Spec.NodeName, HostNetwork: true, PriorityClassName: agent.Spec.PriorityClassName,
			Tolerations:      []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ImagePullSecrets: agent.Spec.ImagePullSecrets, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			// A drain must not wait for a guard on a node that is dead.
			TerminationGracePeriodSeconds: new(int64(0)),
			SecurityContext:               kube.RestrictedPod(),
			Containers: []corev1.Container{{
				Name: guardComponent, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Args: []string{guardComponent},
				ReadinessProbe: &corev1.Probe{
					ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Host: health.Hostname(), Port: intstr.Parse(health.Port()), Path: health.RequestURI()}},
					PeriodSeconds: 2, TimeoutSeconds: 2, FailureThreshold: 2,
				},
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("1m"), corev1.ResourceMemory: resource.MustParse("16Mi"),
				}},
				SecurityContext: kube.RestrictedContainer(),
			}},
		},
	}
}
