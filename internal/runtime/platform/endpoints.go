package platform

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const endpointsKey = "endpoints"

// Endpoints maintains the ConfigMap <plan>-endpoints, which outlives the plan.
type Endpoints struct{ Client client.Client }

// read returns the ConfigMap, which has no resource version if it does not exist yet. owned is false if the
// ConfigMap belongs to someone else.
func (e Endpoints) read(ctx context.Context, key types.NamespacedName) (published *corev1.ConfigMap, owned bool, err error) {
	published = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name + "-endpoints"}}
	err = client.IgnoreNotFound(e.Client.Get(ctx, client.ObjectKeyFromObject(published), published))
	return published, published.ResourceVersion == "" || published.Labels[v1.ClusterLabel] == key.Name, err
}

// FillIn adds the published endpoints to the observation.
func (e Endpoints) FillIn(ctx context.Context, key types.NamespacedName, observed *Observation) error {
	published, owned, err := e.read(ctx, key)
	if listed := published.Data[endpointsKey]; !owned {
		observed.Degraded = NameTaken("ConfigMap", published.Name)
	} else if listed != "" {
		observed.Endpoints = strings.Split(listed, ",")
	}
	return err
}

// Publish implements Platform.
func (e Endpoints) Publish(ctx context.Context, key types.NamespacedName, endpoints []string) error {
	published, owned, err := e.read(ctx, key)
	if err != nil {
		return err
	}
	if !owned {
		return apierrors.NewAlreadyExists(corev1.Resource("configmaps"), published.Name)
	}
	metav1.SetMetaDataLabel(&published.ObjectMeta, v1.ClusterLabel, key.Name)
	published.Data = map[string]string{endpointsKey: strings.Join(endpoints, ",")}
	if published.ResourceVersion == "" {
		return e.Client.Create(ctx, published)
	}
	return e.Client.Update(ctx, published)
}

// NameTaken reports that someone else's object has a name that the plan needs.
func NameTaken(kind, name string) *cluster.Event {
	return &cluster.Event{Reason: v1.ReasonNameTaken, Message: fmt.Sprintf(
		"a %s named %s exists, and is not this plan's, so it is left alone; remove it, or give the plan another name", kind, name)}
}
