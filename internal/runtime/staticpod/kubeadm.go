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

// kubeadmConfigTTL is how long kubeadm's ConfigMap is cached, so that the many reconciles of a step do not each
// read it.
const kubeadmConfigTTL = 5 * time.Second

// kubeadmConfig caches kubeadm's ConfigMap. If kubeadm did not install the cluster, the cached ConfigMap is empty.
type kubeadmConfig struct {
	configMap *corev1.ConfigMap
	readAt    time.Time
}

func (k *kubeadmConfig) get(ctx context.Context, api client.Reader) (*corev1.ConfigMap, error) {
	if time.Since(k.readAt) >= kubeadmConfigTTL {
		read := &corev1.ConfigMap{}
		if err := api.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: kubeadm.ConfigMap}, read); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		*k = kubeadmConfig{read, time.Now()}
	}
	return k.configMap.DeepCopy(), nil
}

// observeKubeadm adds kubeadm's version to the observation. If the ConfigMap cannot be read, it sets Degraded,
// which blocks planned changes. Repairs continue, because they do not need the version.
func (p *Platform) observeKubeadm(ctx context.Context, observed *platform.Observation) {
	var config *kubeadm.Config
	configMap, err := p.kubeadm.get(ctx, p.client)
	if err == nil {
		config, err = kubeadm.Read(configMap)
	}
	if err != nil {
		observed.Degraded = cmp.Or(observed.Degraded, &cluster.Event{Reason: v1.ReasonKubeadmMismatch,
			Message: logs.PlainText(fmt.Sprintf("the ConfigMap %s/%s cannot be read: %v", metav1.NamespaceSystem, kubeadm.ConfigMap, err))})
		return
	}
	observed.Kubeadm = config.Version()
}

// alignKubeadm updates kubeadm's ConfigMap, so that kubeadm's next join or upgrade does not undo the plan's
// changes.
func (p *Platform) alignKubeadm(ctx context.Context, running *cluster.KubeadmSettings, revert *cluster.KubeadmRevert) error {
	if running == nil && revert == nil {
		return nil
	}
	var changed bool
	configMap, err := p.kubeadm.get(ctx, p.client)
	if err == nil {
		changed, err = kubeadm.Align(configMap, running, revert)
	}
	if changed {
		p.kubeadm = kubeadmConfig{}
		err = p.client.Update(ctx, configMap)
	}
	if err != nil {
		return fmt.Errorf("updating the ConfigMap %s: %w", kubeadm.ConfigMap, err)
	}
	return nil
}
