package controllers

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fence returns a client whose status patches land only on the very object that was
// observed, and only as an unbroken series.
//
// The serial patcher on its own locks just the conditions, and goes on after they fail.
// A late report could then mark a newer plan, or one applied anew, as Ready.
func fence(c client.Client, observed client.Object) fencedClient {
	return fencedClient{Client: c, status: &fencedStatus{SubResourceWriter: c.Status(), resourceVersion: observed.GetResourceVersion()}}
}

type fencedClient struct {
	client.Client
	status *fencedStatus
}

func (c fencedClient) Status() client.SubResourceWriter { return c.status }

// cause digs the first error out of the patcher's aggregate, which errors.As cannot open.
func (c fencedClient) cause(err error) error { return cmp.Or(c.status.broken, err) }

// Get fails once the series is broken, which ends the patcher's own retries.
func (c fencedClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if c.status.broken == nil {
		c.status.broken = c.Client.Get(ctx, key, object, options...)
	}
	return c.status.broken
}

type fencedStatus struct {
	client.SubResourceWriter
	resourceVersion string
	broken          error
}

func (s *fencedStatus) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.SubResourcePatchOption) error {
	if s.broken == nil {
		s.broken = s.patchLocked(ctx, object, patch, options)
	}
	return s.broken
}

func (s *fencedStatus) patchLocked(ctx context.Context, object client.Object, patch client.Patch, options []client.SubResourcePatchOption) error {
	data, err := patch.Data(object)
	if err != nil {
		return err
	}
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	if err := unstructured.SetNestedField(fields, s.resourceVersion, "metadata", "resourceVersion"); err != nil {
		return err
	}
	if data, err = json.Marshal(fields); err != nil {
		return err
	}
	if err := s.SubResourceWriter.Patch(ctx, object, client.RawPatch(patch.Type(), data), options...); err != nil {
		return err
	}
	s.resourceVersion = object.GetResourceVersion()
	return nil
}
