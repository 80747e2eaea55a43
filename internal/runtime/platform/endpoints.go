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

// Endpoints keeps the ConfigMap <plan>-endpoints, which outlives the plan.
type Endpoints struct{ Client client.Client }

// read gives no resource version if it does not exist yet.
func (e Endpoints) read(ctx context.Context, key types.NamespacedName) (published *corev1.ConfigMap, ours bool, err error) {
	published = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name + "-endpoints"}}
	err = client.IgnoreNotFound(e.Client.Get(ctx, client.ObjectKeyFromObject(published), published))
	return published, published.ResourceVersion == "" || published.Labels[v1.ClusterLabel] == key.Name, err
}

// FillIn gives the observation what is published.
func (e Endpoints) FillIn(ctx context.Context, key types.NamespacedName, seen *Observation) error {
	published, ours, err := e.read(ctx, key)
	if listed := published.Data[endpointsKey]; !ours {
		seen.Degraded = NameTaken("ConfigMap", published.Name)
	} else if listed != "" {
		seen.Endpoints = strings.Split(listed, ",")
	}
	return err
}

// Publish is the Platform's.
func (e Endpoints) Publish(ctx context.Context, key types.NamespacedName, endpoints []string) error {
	published, ours, err := e.read(ctx, key)
	if err != nil {
		return err
	}
	if !ours {
		return apierrors.NewAlreadyExists(corev1.Resource("configmaps"), published.Name)
	}
	metav1.SetMetaDataLabel(&published.ObjectMeta, v1.ClusterLabel, key.Name)
	published.Data = map[string]string{endpointsKey: strings.Join(endpoints, ",")}
	if published.ResourceVersion == "" {
		return e.Client.Create(ctx, published)
	}
	return e.Client.Update(ctx, published)
}

// NameTaken is for an object that is in the way of one of ours.
func NameTaken(kind, name string) *cluster.Event {
	return &cluster.Event{Reason: v1.ReasonNameTaken, Message: fmt.Sprintf(
		"a %s named %s exists, and is not this plan's, so it is left alone; remove it, or give the plan another name", kind, name)}
}
