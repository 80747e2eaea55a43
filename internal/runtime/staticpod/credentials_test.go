package staticpod

import (
	"crypto/x509"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

// signer is a node whose agent signs with one CA.
type signer struct {
	ca, previous *pki.Authority
	off          bool
}

// certificateAfter lets the controller ask the nodes, and returns the certificate that it then uses.
func certificateAfter(t *testing.T, c *credentials, nodes ...signer) *x509.Certificate {
	hosts, members := make([]cluster.Host, len(nodes)), make([]v1.EtcdMember, len(nodes))
	for i, n := range nodes {
		cas := &v1.CertificatesStatus{CA: v1.CA{ID: pki.ID(n.ca.Certificate())}}
		if n.previous != nil {
			cas.Previous = pki.ID(n.previous.Certificate())
		}
		hosts[i] = cluster.Host{Reporting: !n.off, Status: v1.EtcdMemberStatus{MemberID: "a1", Certificates: cas}}
	}
	must.Check(t, c.collect(hosts, members))
	for i, n := range nodes {
		if cert, err := n.ca.SignClient(c.request.PEM, "manager"); err == nil && !n.off {
			members[i].Status.Signed = &v1.SignedCertificate{Certificate: string(cert), Authority: string(n.ca.CertPEM())}
		}
	}
	must.Check(t, c.collect(hosts, members))
	return c.tls.Certificates[0].Leaf
}

func TestTheControllerGetsANewKeyWithANewCA(t *testing.T) {
	first, second := must.Have(pki.NewAuthority("first"))(t), must.Have(pki.NewAuthority("second"))(t)
	var c credentials
	before := certificateAfter(t, &c, signer{ca: first}, signer{ca: first})
	must.Equal(t, certificateAfter(t, &c, signer{ca: first}, signer{ca: first}).PublicKey, before.PublicKey)
	_, err := second.SignClient(c.request.PEM, "manager")
	must.Equal(t, err != nil, true)

	after := certificateAfter(t, &c, signer{ca: first}, signer{ca: second, previous: first})
	must.Check(t, after.CheckSignatureFrom(second.Certificate()))
	must.Equal(t, pki.ID(after) == pki.ID(before), false)

	// A restore with older files brings back the reports of nodes that are gone.
	restored := certificateAfter(t, &credentials{}, signer{ca: second, previous: first, off: true}, signer{ca: first})
	must.Check(t, restored.CheckSignatureFrom(first.Certificate()))
}
