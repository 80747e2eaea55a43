package runner

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Report replaces an EtcdMember's whole status. It needs no lock, since only the member's runner writes the
// status.
func Report(ctx context.Context, c client.StatusClient, member *v1.EtcdMember, status v1.EtcdMemberStatus) error {
	patch, err := json.Marshal([]map[string]any{{"op": "add", "path": "/status", "value": status}})
	if err != nil {
		return err
	}
	return c.Status().Patch(ctx, member, client.RawPatch(types.JSONPatchType, patch))
}
