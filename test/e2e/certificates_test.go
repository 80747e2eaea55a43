//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/test/must"
)

const year = 365 * 24 * time.Hour

var leafCertificates = []string{"server", "peer", "healthcheck-client"}

// keyPair reads a certificate and its key. It fails while a renewal has replaced only one of the two files.
func (n *node) keyPair(name string) (tls.Certificate, error) {
	n.c.t.Helper()
	both := []byte(n.sh(`cat "$1.crt" "$1.key"`, pkiDir+"/"+name))
	return tls.X509KeyPair(both, both)
}

// aged returns the certificate as it would be if it had been issued for the year before notAfter.
func (n *node) aged(name string, notAfter time.Time) string {
	t := n.c.t
	t.Helper()
	authority, leaf := must.Have(n.keyPair("ca"))(t), must.Have(n.keyPair(name))(t).Leaf
	leaf.NotBefore, leaf.NotAfter = notAfter.Add(-year), notAfter
	der := must.Have(x509.CreateCertificate(rand.Reader, leaf, authority.Leaf, leaf.PublicKey, authority.PrivateKey))(t)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// identity returns the fields of a certificate that a renewal must keep.
func identity(certificate *x509.Certificate) string {
	return fmt.Sprint(certificate.Subject, sorted(certificate.DNSNames), certificate.IPAddresses, certificate.ExtKeyUsage)
}

func (n *node) awaitRenewed(name string) (renewed *x509.Certificate) {
	n.c.t.Helper()
	n.c.within(promptly, func() error {
		pair, err := n.keyPair(name)
		if err != nil {
			return err
		}
		if renewed = pair.Leaf; time.Until(renewed.NotAfter) < year/2 {
			return fmt.Errorf("%s.crt on %s still ends at %s", name, n.name, renewed.NotAfter)
		}
		return nil
	})
	return renewed
}

// served returns the certificate that etcd presents to a new client, verified against the CA.
func (n *node) served() *x509.Certificate {
	n.c.t.Helper()
	connection := must.Have(tls.Dial("tcp", strings.TrimPrefix(n.etcdURL, "https://"), n.c.etcdTLS()))(n.c.t)
	defer func() { _ = connection.Close() }()
	return connection.ConnectionState().PeerCertificates[0]
}
