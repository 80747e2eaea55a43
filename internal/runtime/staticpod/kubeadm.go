package staticpod

import (
	"context"
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/kubeadm"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// realignAfter spares a step's many reconciles from reading the same ConfigMap.
const realignAfter = 5 * time.Second

type alignment struct {
	to *planner.Running
	at time.Time
}

// alignKubeadm keeps kubeadm's next join or upgrade from undoing anything.
func (p *Platform) alignKubeadm(ctx context.Context, running *planner.Running) error {
	if running == nil || reflect.DeepEqual(running, p.aligned.to) && time.Since(p.aligned.at) < realignAfter {
		return nil
	}
	config := &corev1.ConfigMap{}
	if err := p.client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: kubeadm.ConfigMap}, config); err != nil {
		// Static pods that kubeadm did not install have none.
		return client.IgnoreNotFound(err)
	}
	changed, err := kubeadm.Align(config, *running)
	if changed {
		err = p.client.Update(ctx, config)
	}
	if err != nil {
		return fmt.Errorf("keeping the ConfigMap %s true: %w", kubeadm.ConfigMap, err)
	}
	p.aligned = alignment{running, time.Now()}
	return nil
}
