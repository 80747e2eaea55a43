package staticpod

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// EnsureCredentials does nothing, because no certificate of static pods is stored in a Secret. The
// controller keeps its key in memory, and asks the agents to sign through the EtcdMembers.
func (*Platform) EnsureCredentials(context.Context, types.NamespacedName, plan.Plan, []v1.EtcdMember) error {
	return nil
}
