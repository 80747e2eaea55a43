package pod

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/rotation"
)

// The members share their certificates, so each stage of a CA rotation is one change of the Secrets. The server Secret
// has two files of CAs, and a member's configuration says which one it reads: ca.crt has the CA that signs, and
// ca-both.crt has both.

// These annotations of the server Secret and the client Secret name the Secrets with the keys of the two CAs.
const caSecretAnnotation, previousCASecretAnnotation = "etcdplan.dev/ca-secret", "etcdplan.dev/previous-ca-secret"

// issuers are the CAs of a cluster.
type issuers struct {
	// both has the CA that signs, and during a rotation the other CA.
	both pki.Trust
	// own and previous are nil if their keys are not at hand.
	own, previous *pki.Authority
	// named is the Secret that the plan names. source and previousSource name the Secrets of own and previous.
	named                  caSecret
	source, previousSource string
	// namedCA is as in the observation.
	namedCA string
	// switched means that own has only just become the CA that signs.
	switched bool
}

// recordedCAs returns the CAs that the members use. It is empty if there is no member, or no Secret.
func (s secrets) recordedCAs(found slots) (both pki.Trust) {
	if !slices.ContainsFunc(found, isUsed) {
		return both
	}
	for _, content := range [][]byte{s.server.Data[rotation.BothFile], s.server.Data[trustKey], s.client.Data[trustKey]} {
		if both, err := pki.ParseTrust(content); err == nil {
			return both
		}
	}
	return both
}

// rotation returns the stage of a CA rotation that the planner asks for. The request is never nil.
func (found slots) rotation() *v1.CARotation {
	var furthest *v1.CARotation
	for _, s := range found {
		if s.member != nil && isUsed(s) {
			furthest = cluster.FurthestRotation(furthest, s.member.Spec.CARotation)
		}
	}
	return cmp.Or(furthest, &v1.CARotation{})
}

// allTrust reports whether every member is configured with these CAs.
func (found slots) allTrust(trustedCAs string) bool {
	return !slices.ContainsFunc(found, func(s *foundSlot) bool { return isUsed(s) && s.config != nil && s.config.TrustedCAs != trustedCAs })
}

// findIssuers reads the cluster's CAs, and takes them to the requested stage of a rotation. If it returns a fault and no
// CA, no certificate can be issued.
func (r *Runtime) findIssuers(ctx context.Context, c clusterKey, p plan.Plan, found slots, s secrets) (is issuers, fault *cluster.Event, err error) {
	name, request := cmp.Or(p.CASecret, c.authorityName()), found.rotation()
	annotation := func(key string) string { return cmp.Or(s.server.Annotations[key], s.client.Annotations[key]) }
	is = issuers{both: s.recordedCAs(found), source: cmp.Or(annotation(caSecretAnnotation), name), previousSource: annotation(previousCASecretAnnotation)}
	// A stopped cluster changes its CA only if a person deletes its certificates.
	renamed := is.both.Own != nil && is.source != name && (!p.Stopped || is.both.Next != nil)
	if is.named, fault, err = r.readNamedCA(ctx, c, p, is.both.Own != nil, renamed || request.Stage == v1.CAPrepare); fault != nil || err != nil {
		return issuers{}, fault, err
	}
	if is.both.Own == nil {
		is.both.Own = is.named.trustIn(is.named.authority(inUse))
	}

	if is.own = is.named.find(is.both.Own[0]); is.own != nil {
		is.both.Own, is.source, renamed = is.named.trustIn(is.own), name, false
	} else if renamed {
		if is.own, err = r.findKey(ctx, c, is.source, is.both.Own[0]); err != nil {
			return issuers{}, nil, err
		}
	}

	creates := request.Stage == v1.CAPrepare && request.CA == "" && rotation.TrustedCAs(is.both) == ""
	if renamed || creates {
		offered := is.named.authority(inUse)
		if p.CASecret == "" {
			// The Secret's tls.crt may be a CA that the cluster has left long ago.
			if offered, err = r.ensureNextCA(ctx, is.named, p); err != nil {
				return issuers{}, nil, err
			}
		}
		if renamed {
			is.namedCA = pki.ID(offered.Certificate())
		}
		switch ca := offered.Certificate(); {
		case !creates:
		case pki.ID(ca) == pki.ID(is.both.Own[0]) || ca.NotBefore.Before(p.CAIssuedAfter):
			fault = &cluster.Event{Reason: v1.ReasonWaitingForCA, Message: "the CA in the Secret " + name + " is older than spec.certificates.caIssuedAfter; " +
				"put a new CA with a new key in another Secret, as tls.crt and tls.key, and name that Secret in spec.pods.tls.secretRef"}
		case time.Now().Before(ca.NotBefore) || time.Now().After(ca.NotAfter):
			fault = secretUnavailable("the CA in the Secret %s is not valid now; provide another CA", name)
		case pki.Vouches(is.named.trustIn(offered), is.both.Own):
			fault = &cluster.Event{Reason: v1.ReasonWaitingForCA, Message: "ca.crt in the Secret " + name + " vouches for the CA in use too, so the trust in that CA could never end; " +
				"name a Secret that has the new CA without that ca.crt"}
		default:
			is.both.Next = is.named.trustIn(offered)
		}
	}

	switch _, newCA := is.both.IDs(); {
	case request.Stage == v1.CAForget && request.CA == newCA && found.allTrust(""):
		is.both = is.both.Alone()
	case is.both.Next != nil && cluster.HasReached(request.Stage, v1.CAIssue) && request.CA == pki.ID(is.both.Next[0]) && found.allTrust(rotation.TrustedCAs(is.both)):
		successor := is.named.find(is.both.Next[0])
		if successor == nil {
			return issuers{}, secretUnavailable("the Secret %s no longer holds the CA that the members have been told to trust; put that CA back", name), nil
		}
		is.both, is.own, is.source, is.previousSource, is.namedCA, is.switched = is.both.Switched(), successor, name, is.source, "", true
	}
	if is.own == nil && is.both.Next == nil && !renamed {
		return issuers{}, cmp.Or(fault, secretUnavailable("the Secret %s holds another CA than the one that the members trust; restore the CA that they trust. "+
			"To change to the new CA instead, set spec.certificates.caIssuedAfter to the time from which it is valid", name)), nil
	}
	if is.both.Previous == nil {
		is.previousSource = ""
	} else {
		is.previous, err = r.findKey(ctx, c, cmp.Or(is.previousSource, name), is.both.Previous[0])
	}
	return is, fault, err
}

// findKey returns a CA with its key, or nil if the Secret does not hold it.
func (r *Runtime) findKey(ctx context.Context, c clusterKey, name string, ca *x509.Certificate) (*pki.Authority, error) {
	secret, err := read[corev1.Secret](ctx, r.client, c, name)
	return caSecret{Secret: secret}.find(ca), err
}

// servingIssuer returns the CA of the certificate that the members present. That stays the previous CA until its clients
// are to be cut off. Cross-signing would not do, because a CA may forbid any CA below it.
func (is issuers) servingIssuer(found slots, s secrets, names []string) *pki.Authority {
	if is.both.Previous == nil || !rotation.CanStillServe(is.both.Previous[0]) || !found.allTrust(rotation.TrustedCAs(is.both)) {
		return is.own
	}
	cert, key, stage := s.server.Data[certKey], s.server.Data[keyKey], found.rotation().Stage
	switch {
	case stage == v1.CARetire || (stage != v1.CAIssue && !pki.IssuedBy(is.both.Previous[0], cert)):
		return is.own
	case is.previous != nil || pki.IsCurrent(is.both.Previous[0], cert, key, names, time.Now()):
		return is.previous
	default:
		return is.own
	}
}
