package machine

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// searchEvery spares a cluster with thousands of Machines from listing them at every look.
	searchEvery = 9 * time.Second
	pageSize    = 250
)

// Finder remembers which Machines are of interest, and reads those afresh at each call.
type Finder struct {
	known      []Found
	searchedAt time.Time
	// searchedFor are the nodes of the last search.
	searchedFor []string
}

// Find returns the Machines of the nodes, and any other that has our hooks. With an error,
// they are as last seen, so that a host that was leaving still is.
func (f *Finder) Find(ctx context.Context, reader client.Reader, plan string, nodes []corev1.Node) ([]Found, error) {
	found, err := f.read(ctx, reader, plan, nodes)
	if err == nil {
		f.known = found
	}
	return f.known, err
}

func (f *Finder) read(ctx context.Context, reader client.Reader, plan string, nodes []corev1.Node) ([]Found, error) {
	var uids []string
	for _, node := range nodes {
		uids = append(uids, node.Name+"/"+string(node.UID))
	}
	if time.Since(f.searchedAt) < searchEvery && slices.Equal(uids, f.searchedFor) {
		return f.reread(ctx, reader, plan, nodes)
	}

	var all []Found
	for _, api := range apis {
		found, err := search(ctx, reader, api, plan, nodes)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	f.searchedAt, f.searchedFor = time.Now(), uids
	return all, nil
}

func (f *Finder) reread(ctx context.Context, reader client.Reader, plan string, nodes []corev1.Node) ([]Found, error) {
	var all []Found
	for _, known := range f.known {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(known.object.GroupVersionKind())
		if err := reader.Get(ctx, client.ObjectKeyFromObject(known.object), object); isAbsent(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if found, ours := describe(known.api, object, plan, nodes); ours {
			all = append(all, found)
		}
	}
	return all, nil
}

// search uses the first version that is served.
func search(ctx context.Context, reader client.Reader, api api, plan string, nodes []corev1.Node) ([]Found, error) {
	for _, kind := range api.kinds() {
		var all []Found
		for next := ""; ; {
			page := &unstructured.UnstructuredList{}
			page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
			if err := reader.List(ctx, page, client.Limit(pageSize), client.Continue(next)); isAbsent(err) {
				break
			} else if err != nil {
				return nil, err
			}
			for _, object := range page.Items {
				if found, ours := describe(api, &object, plan, nodes); ours {
					all = append(all, found)
				}
			}
			if next = page.GetContinue(); next == "" {
				return all, nil
			}
		}
	}
	return nil, nil
}

func isAbsent(err error) bool { return apierrors.IsNotFound(err) || meta.IsNoMatchError(err) }
