package runner

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Report replaces a member's status whole, with no lock, since its host is the only source.
func Report(ctx context.Context, c client.StatusClient, member *v1.EtcdMember, status v1.EtcdMemberStatus) error {
	patch, err := json.Marshal([]map[string]any{{"op": "add", "path": "/status", "value": status}})
	if err != nil {
		return err
	}
	return c.Status().Patch(ctx, member, client.RawPatch(types.JSONPatchType, patch))
}
