package pod

import (
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestAWebhooksDenialReachesThePlan(t *testing.T) {
	for err, isReported := range map[error]bool{
		apierrors.NewBadRequest(`admission webhook "policy" denied the request`):  true,
		apierrors.NewInternalError(errors.New(`failed calling webhook "policy"`)): true,
		apierrors.NewInternalError(errors.New("etcdserver: leader changed")):      false,
	} {
		m := &member{}
		if retried := m.noteDenial(err); (retried == nil) != isReported || (m.waiting == err.Error()) != isReported {
			t.Errorf("%v: the status says %q, and the error is %v", err, m.waiting, retried)
		}
	}
}
