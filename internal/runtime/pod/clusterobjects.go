package pod

import (
	"context"
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
)

// serving returns the labels that select the voters' pods.
func (c clusterKey) serving() map[string]string {
	labels := c.labels()
	labels[servingLabel] = yes
	return labels
}

func servicePort(name string, port int32) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Port: port, TargetPort: intstr.FromInt32(port), Protocol: corev1.ProtocolTCP}
}

// clusterNameTaken reports if someone else's object has the name of the client Service or of the
// PodDisruptionBudget.
func (r *Runtime) clusterNameTaken(ctx context.Context, c clusterKey) (*cluster.Event, error) {
	service, serviceErr := read[corev1.Service](ctx, r.client, c, c.clientName())
	budget, budgetErr := read[policyv1.PodDisruptionBudget](ctx, r.client, c, c.Name)
	switch {
	case c.isForeign(service):
		return platform.NameTaken("Service", service.Name), nil
	case c.isForeign(budget):
		return platform.NameTaken("PodDisruptionBudget", budget.Name), nil
	default:
		return nil, errors.Join(serviceErr, budgetErr)
	}
}

// ensureClientService maintains the client Service. It leaves the type and the annotations alone, so that a user
// can make it a load balancer.
func (r *Runtime) ensureClientService(ctx context.Context, c clusterKey) error {
	service, err := read[corev1.Service](ctx, r.client, c, c.clientName())
	if err != nil || c.isForeign(service) || (maps.Equal(service.Spec.Selector, c.serving()) && !service.Spec.PublishNotReadyAddresses) {
		return err
	}
	if !exists(service) {
		service.ObjectMeta, service.Spec.Ports = c.meta(c.clientName()), []corev1.ServicePort{servicePort("client", clientPort)}
	}
	service.Spec.Selector, service.Spec.PublishNotReadyAddresses = c.serving(), false
	return r.write(ctx, service)
}

func (r *Runtime) ensureBudget(ctx context.Context, c clusterKey, wanted cluster.DisruptionBudget) error {
	minAvailable := wanted.MinAvailable
	if minAvailable < 0 {
		return nil
	}
	budget, err := read[policyv1.PodDisruptionBudget](ctx, r.client, c, c.Name)
	spec := policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt(minAvailable)), Selector: &metav1.LabelSelector{MatchLabels: c.serving()}}
	switch {
	case err != nil || c.isForeign(budget) || (wanted.UpdateOnly && !exists(budget)) || equality.Semantic.DeepEqual(budget.Spec, spec):
		return err
	case minAvailable == 0:
		return r.remove(ctx, budget)
	case !exists(budget):
		budget.ObjectMeta = c.meta(c.Name)
	}
	budget.Spec = spec
	return r.write(ctx, budget)
}
