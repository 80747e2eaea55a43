package pod

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/test/must"
)

// secretReads counts the requests for Secrets.
type secretReads struct {
	client.Client
	count int
}

func (s *secretReads) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if _, is := object.(*corev1.Secret); is {
		s.count++
	}
	return s.Client.Get(ctx, key, object, options...)
}

func TestOnlyEnsureCredentialsWritesSecrets(t *testing.T) {
	api := &secretReads{Client: realAPI(t)}
	r := &Runtime{Endpoints: platform.Endpoints{Client: api}, client: api}
	key, p := client.ObjectKey{Namespace: "store", Name: "store"}, plan.Plan{Name: "store", Runtime: plan.RuntimePods}
	observe := func() platform.Observation { return must.Have(r.Observe(t.Context(), key, p, nil))(t) }
	reconcile := func() platform.Observation {
		must.Check(t, r.EnsureCredentials(t.Context(), key, p, nil))
		return observe()
	}
	expectNoSecrets := func(when string, observed platform.Observation) {
		t.Helper()
		var secrets corev1.SecretList
		must.Check(t, api.List(t.Context(), &secrets, client.InNamespace(key.Namespace)))
		if len(secrets.Items) > 0 || observed.ObserveError == nil || observed.ObserveError.Reason != v1.ReasonSecretUnavailable {
			t.Fatalf("%s: there are %d Secrets, and the error is %+v", when, len(secrets.Items), observed.ObserveError)
		}
	}

	expectNoSecrets("after Observe alone", observe())
	p.Deleted = true
	expectNoSecrets("for a deleted plan", reconcile())
	p.Deleted = false
	if observed := reconcile(); observed.TLS == nil || observed.ObserveError != nil || observed.Degraded != nil {
		t.Fatalf("after EnsureCredentials: got %+v", observed)
	}

	api.count = 0
	if reconcile(); api.count != 3 {
		t.Errorf("a reconcile at rest made %d requests for the 3 Secrets", api.count)
	}
	p.CASecret = "missing"
	if observed := reconcile(); observed.TLS == nil || observed.Degraded == nil || observed.Degraded.Reason != v1.ReasonSecretUnavailable {
		t.Errorf("without its CA, the cluster should be reachable and degraded: got %+v", observed)
	}
}
