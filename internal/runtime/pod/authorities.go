package pod

import (
	"cmp"
	"context"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
)

// A CA's Secret holds the CA as tls.crt and tls.key. During a rotation, the Secret that etcdplan creates also holds
// the other CA, under one of these names.
const inUse, next, previous = "tls", "next", "previous"

// caSecret is a Secret with a CA.
type caSecret struct {
	*corev1.Secret
	// others are the further certificates to trust, from ca.crt.
	others []*x509.Certificate
}

// authority returns the CA under a name, or nil.
func (s caSecret) authority(name string) *pki.Authority {
	authority, _ := pki.ParseAuthority(s.Data[name+".crt"], s.Data[name+".key"]) // the Secret need not have it
	return authority
}

// find returns a CA with its key, or nil.
func (s caSecret) find(ca *x509.Certificate) *pki.Authority {
	for _, name := range []string{inUse, next, previous} {
		if authority := s.authority(name); authority != nil && pki.ID(authority.Certificate()) == pki.ID(ca) {
			return authority
		}
	}
	return nil
}

// trustIn returns the certificates to trust under one of the Secret's CAs, with that CA first.
func (s caSecret) trustIn(authority *pki.Authority) []*x509.Certificate {
	return slices.Insert(slices.DeleteFunc(slices.Clone(s.others), authority.Certificate().Equal), 0, authority.Certificate())
}

// readNamedCA returns the Secret that the plan names, or else the cluster's own. It creates the cluster's own Secret
// if no member could be using another CA, or if a rotation will bring the members to the new one.
func (r *Runtime) readNamedCA(ctx context.Context, c clusterKey, p plan.Plan, hasCertificates, rotates bool) (named caSecret, _ *cluster.Event, err error) {
	given, name := p.CASecret, cmp.Or(p.CASecret, c.authorityName())
	named.Secret, err = read[corev1.Secret](ctx, r.client, c, name)
	switch {
	case err != nil:
		return named, nil, err
	case given == "" && c.isForeign(named.Secret):
		return named, platform.NameTaken("Secret", name), nil
	case exists(named.Secret):
	case given != "":
		return named, secretUnavailable("spec.pods.tls.secretRef: there is no Secret %s in the namespace %s; create it", name, c.Namespace), nil
	case hasCertificates && !rotates:
		return named, secretUnavailable("the Secret %s is missing, so no certificate can be issued; restore it, or name the CA in spec.pods.tls.secretRef. "+
			"If the CA is lost, set spec.certificates.caIssuedAfter to the current time", name), nil
	default:
		if running, err := r.anyRunning(ctx, c); (running && !hasCertificates) || err != nil {
			return named, secretUnavailable("the Secret %s is missing, and running members trust no other CA; restore it, or delete the members' pods so that etcdplan creates a new CA", name), err
		}
		if named.Secret, err = r.createAuthority(ctx, c, p); err != nil {
			return named, nil, err
		}
	}

	if _, err := pki.ParseAuthority(named.Data[certKey], named.Data[keyKey]); err != nil {
		return named, secretUnavailable("the Secret %s must hold a CA as tls.crt and tls.key: %v", name, err), nil
	}
	if more := named.Data[trustKey]; len(more) > 0 {
		if named.others, err = certutil.ParseCertsPEM(more); err != nil {
			return named, secretUnavailable("ca.crt in the Secret %s must hold certificates in PEM (%v); correct or remove it", name, err), nil
		}
	}
	return named, nil, nil
}

func (r *Runtime) anyRunning(ctx context.Context, c clusterKey) (bool, error) {
	var pods corev1.PodList
	err := r.client.List(ctx, &pods, append(c.selection(), client.MatchingLabels{roleLabel: roleMember})...)
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return containerState(&pod).State.Running != nil }), err
}

// validFrom returns when a CA that etcdplan creates for the plan becomes valid. The planner rejects a time in the future.
func validFrom(p plan.Plan) time.Time {
	if p.CAIssuedAfter.After(time.Now()) {
		return pki.ValidFrom(time.Time{})
	}
	return pki.ValidFrom(p.CAIssuedAfter)
}

func (r *Runtime) createAuthority(ctx context.Context, c clusterKey, p plan.Plan) (*corev1.Secret, error) {
	authority, err := pki.NewAuthorityFrom(c.authorityName(), validFrom(p))
	if err != nil {
		return nil, err
	}
	pair, err := authority.Export()
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{ObjectMeta: c.meta(c.authorityName()), Type: corev1.SecretTypeTLS, Data: map[string][]byte{certKey: pair.CertPEM, keyKey: pair.KeyPEM}}
	return secret, r.client.Create(ctx, secret)
}

// ensureNextCA returns the next CA in the cluster's own Secret. It creates one unless there is one that is new enough.
func (r *Runtime) ensureNextCA(ctx context.Context, own caSecret, p plan.Plan) (*pki.Authority, error) {
	if held := own.authority(next); held != nil && (!held.Certificate().NotBefore.Before(p.CAIssuedAfter) || p.CAIssuedAfter.After(time.Now())) {
		return held, nil
	}
	authority, err := pki.Successor(own.authority(inUse).Certificate(), validFrom(p))
	if err != nil {
		return nil, err
	}
	pair, err := authority.Export()
	if err != nil {
		return nil, err
	}
	own.Data[next+".crt"], own.Data[next+".key"] = pair.CertPEM, pair.KeyPEM
	return authority, r.write(ctx, own.Secret)
}

// tidyOwnCA makes the CA that signs the tls.crt of the cluster's own Secret, and deletes the keys that nothing needs.
func (r *Runtime) tidyOwnCA(ctx context.Context, own caSecret, both pki.Trust, keepsNext bool) error {
	held := own.authority(next)
	switches := held != nil && pki.ID(held.Certificate()) == pki.ID(both.Own[0])
	before := maps.Clone(own.Data)
	for _, part := range []string{".crt", ".key"} {
		if switches {
			own.Data[previous+part], own.Data[inUse+part] = own.Data[inUse+part], own.Data[next+part]
		}
		if switches || (both.Next == nil && !keepsNext) {
			delete(own.Data, next+part)
		}
		if both.Previous == nil {
			delete(own.Data, previous+part)
		}
	}
	if maps.EqualFunc(before, own.Data, slices.Equal) {
		return nil
	}
	return r.write(ctx, own.Secret)
}
