package pod

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// oneNode is an API that has only the Node "up".
type oneNode struct{ client.Client }

func (oneNode) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	if key.Name == "up" {
		return nil
	}
	return apierrors.NewNotFound(corev1.Resource("nodes"), key.Name)
}

func TestANodeIsGoneOnlyIfThePodHasNoOther(t *testing.T) {
	for _, c := range []struct {
		last, now string
		gone      bool
	}{{"deleted", "", true}, {"up", "", false}, {"deleted", "up", false}, {"deleted", "deleted", false}, {"", "", false}} {
		m := servedMember(t)
		m.Runtime, m.reported.Pod.Node, m.pod.Spec.NodeName = &Runtime{client: oneNode{}}, c.last, c.now
		var place v1.PodStatus
		if err := m.describePlacement(t.Context(), &place); err != nil || place.NodeGone != c.gone {
			t.Errorf("a pod that was on %q, and is on %q, reports %+v, with the error %v", c.last, c.now, place, err)
		}
	}
}
