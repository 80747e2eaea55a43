package staticpod

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
)

// rereadAfter spares a step's many reconciles from reading the same ConfigMap.
const rereadAfter = 5 * time.Second

// kubeadmConfig is the ConfigMap as it was last read. Static pods that kubeadm did not install
// have an empty one.
type kubeadmConfig struct {
	configMap *corev1.ConfigMap
	readAt    time.Time
}

func (k *kubeadmConfig) get(ctx context.Context, api client.Reader) (*corev1.ConfigMap, error) {
	if time.Since(k.readAt) >= rereadAfter {
		read := &corev1.ConfigMap{}
		if err := api.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: kubeadm.ConfigMap}, read); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		*k = kubeadmConfig{read, time.Now()}
	}
	return k.configMap.DeepCopy(), nil
}

// observeKubeadm holds planned changes while kubeadm's version is not known. A repair does not need it.
func (p *Platform) observeKubeadm(ctx context.Context, seen *platform.Observation) {
	var config *kubeadm.Config
	configMap, err := p.kubeadm.get(ctx, p.client)
	if err == nil {
		config, err = kubeadm.Read(configMap)
	}
	if err != nil {
		seen.Degraded = cmp.Or(seen.Degraded, &cluster.Event{Reason: v1.ReasonKubeadmMismatch,
			Message: logs.PlainText(fmt.Sprintf("the ConfigMap %s/%s cannot be read: %v", metav1.NamespaceSystem, kubeadm.ConfigMap, err))})
		return
	}
	seen.Kubeadm = config.Version()
}

// alignKubeadm keeps kubeadm's next join or upgrade from undoing anything.
func (p *Platform) alignKubeadm(ctx context.Context, running *cluster.KubeadmSettings, back *cluster.KubeadmRevert) error {
	if running == nil && back == nil {
		return nil
	}
	var changed bool
	configMap, err := p.kubeadm.get(ctx, p.client)
	if err == nil {
		changed, err = kubeadm.Align(configMap, running, back)
	}
	if changed {
		p.kubeadm = kubeadmConfig{}
		err = p.client.Update(ctx, configMap)
	}
	if err != nil {
		return fmt.Errorf("keeping the ConfigMap %s true: %w", kubeadm.ConfigMap, err)
	}
	return nil
}
