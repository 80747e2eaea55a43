package install

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const kubectlManager, fluxManager = "kubectl-client-side-apply", "kustomize-controller"

// An applier makes the requests that a tool makes, and leaves the stored plan in its argument.
type applier func(context.Context, client.Client, *unstructured.Unstructured) error

var appliers = map[string]applier{"kubectl": kubectl, "flux": flux, "server-side": serverSide("another")}

// kubectl applies a plan as kubectl's client-side apply does.
func kubectl(ctx context.Context, c client.Client, plan *unstructured.Unstructured) error {
	c = client.WithFieldOwner(c, kubectlManager)
	live := plan.DeepCopy()
	plan.SetAnnotations(map[string]string{corev1.LastAppliedConfigAnnotation: string(encode(plan))})
	if err := c.Get(ctx, client.ObjectKeyFromObject(plan), live); apierrors.IsNotFound(err) {
		return c.Create(ctx, plan)
	} else if err != nil {
		return err
	}
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch([]byte(live.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), encode(plan), encode(live))
	if err != nil {
		return err
	}
	return c.Patch(ctx, plan, client.RawPatch(types.MergePatchType, patch))
}

func serverSide(manager string, options ...client.PatchOption) applier {
	return func(ctx context.Context, c client.Client, plan *unstructured.Unstructured) error {
		return c.Patch(ctx, plan, client.RawPatch(types.ApplyPatchType, encode(plan)), append(options, client.FieldOwner(manager), client.ForceOwnership)...)
	}
}

// flux tries the plan in a dry run, takes over what kubectl has set, and applies it.
func flux(ctx context.Context, c client.Client, plan *unstructured.Unstructured) error {
	if err := serverSide(fluxManager, client.DryRunAll)(ctx, c, plan.DeepCopy()); err != nil {
		return err
	}
	live := plan.DeepCopy()
	if err := c.Get(ctx, client.ObjectKeyFromObject(plan), live); client.IgnoreNotFound(err) != nil {
		return err
	}
	takeOver, err := csaupgrade.UpgradeManagedFieldsPatch(live, sets.New(kubectlManager), fluxManager)
	if takeOver != nil {
		err = c.Patch(ctx, live, client.RawPatch(types.JSONPatchType, takeOver))
	}
	if err != nil {
		return err
	}
	return serverSide(fluxManager)(ctx, c, plan)
}

func encode(value any) []byte {
	encoded, _ := json.Marshal(value) // it came from JSON
	return encoded
}
