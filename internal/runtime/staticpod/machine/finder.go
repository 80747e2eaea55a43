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
	// searchInterval is how often all Machines are listed. A cluster may have thousands, which is too many to list
	// at every observation.
	searchInterval = 9 * time.Second
	pageSize       = 250
)

// Finder finds the Machines that matter to a plan. Between two searches it remembers which they are, and reads
// only those Machines again.
type Finder struct {
	known      []Found
	searchedAt time.Time
	// searchedFor are the nodes of the last search.
	searchedFor []string
}

// Find returns the Machines of the nodes, and any other Machine that has etcdplan's hooks. With an error, it
// returns the previous result, so that a node that was being deleted still counts as being deleted.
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
	if time.Since(f.searchedAt) < searchInterval && slices.Equal(uids, f.searchedFor) {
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
		if found, relevant := describe(known.api, object, plan, nodes); relevant {
			all = append(all, found)
		}
	}
	return all, nil
}

// search lists the Machines of one API, in the first version that the API server serves.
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
				if found, relevant := describe(api, &object, plan, nodes); relevant {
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
