// Package platform is the boundary between the plan reconciler and a runtime.
package platform

import (
	"context"
	"crypto/tls"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Platform is all that the plan reconciler knows of where members run. It decides nothing.
// A cluster is named after its plan.
type Platform interface {
	// Observe lists the cluster's hosts, and what is published for it. The members are all
	// those of its namespace.
	Observe(ctx context.Context, cluster types.NamespacedName, plan plan.Plan, members []v1.EtcdMember) (Observation, error)
	// Publish tells clients where the voters are.
	Publish(ctx context.Context, cluster types.NamespacedName, endpoints []string) error
	// Apply brings the surroundings to the given state, and waits for nothing. The zero
	// Arrangement only ends a drain and an upload.
	Apply(ctx context.Context, cluster types.NamespacedName, arrangement cluster.DesiredState) error
}

// Observation is a Platform's part of the planner's input.
type Observation struct {
	// Hosts lack their Spec and Status. Each name is also that of an EtcdMember, so it
	// must be unique in the namespace.
	Hosts     []cluster.Host
	Endpoints []string
	cluster.PlatformStatus

	// TLS reaches every member. A new pointer means new credentials. It is nil behind an obstacle.
	TLS *tls.Config
	// SigningRequest is for every host's runner to sign.
	SigningRequest string
}
