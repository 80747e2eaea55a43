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

// Platform is all that the plan reconciler knows about where members run. A Platform makes no
// decisions. Each method takes the plan's key, which also names the cluster.
type Platform interface {
	// EnsureCredentials issues or renews the certificates that the platform stores in the API. The
	// reconciler calls it just before Observe, with the same arguments. A problem that a person
	// must fix is no error here, because Observe reports that problem.
	EnsureCredentials(ctx context.Context, key types.NamespacedName, plan plan.Plan, members []v1.EtcdMember) error
	// Observe lists the cluster's hosts and its published endpoints. It writes nothing to the API.
	// members may include the EtcdMembers of other plans in the namespace.
	Observe(ctx context.Context, key types.NamespacedName, plan plan.Plan, members []v1.EtcdMember) (Observation, error)
	// Publish tells clients where the voters are.
	Publish(ctx context.Context, key types.NamespacedName, endpoints []string) error
	// Apply brings the objects around the cluster to the desired state, and waits for nothing. The
	// zero DesiredState only ends a drain and an upload.
	Apply(ctx context.Context, key types.NamespacedName, desired cluster.DesiredState) error
}

// Selector gives the plan reconciler its Platforms.
type Selector interface {
	// For returns the Platform of a runtime, or an error if the runtime is unknown.
	For(runtime string) (Platform, error)
	// All returns every Platform that runs.
	All() []Platform
}

// Observation is a Platform's part of the planner's input.
type Observation struct {
	// Hosts have no Spec and Status yet. A host's name is also the name of its EtcdMember, so it must be unique in
	// the namespace.
	Hosts     []cluster.Host
	Endpoints []string
	cluster.PlatformStatus

	// TLS holds the credentials for every member. A new pointer means new credentials. It may be nil if
	// ObserveError is set.
	TLS *tls.Config
	// SigningRequest is the controller's certificate request, which every host's runner signs.
	SigningRequest string
	// Refresh is set by a Platform that watches its objects. It makes no request. It updates what the Platform keeps
	// in memory, and reports whether no watched object has changed since this observation began.
	Refresh func(*cluster.PlatformStatus) (unchanged bool)
}
