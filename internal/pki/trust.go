package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"os"
	"slices"

	certutil "k8s.io/client-go/util/cert"
)

// These lines divide a ca.crt during a rotation. Every reader of PEM skips them, and kubeadm copies them to a new node.
const (
	nextHeading     = "# etcdplan: the next CA\n"
	previousHeading = "# etcdplan: the previous CA\n"
	crossHeading    = "# etcdplan: the new CA, signed by the previous CA\n"
)

// Trust is the content of a ca.crt. Each list begins with a CA, which other certificates to trust may follow.
type Trust struct {
	// Own begins with the CA that signs. It comes first in the file, where kubeadm and Go look for the CA of ca.key.
	Own []*x509.Certificate
	// During a rotation, either Next or Previous is set.
	Next, Previous []*x509.Certificate
	// Cross, if set, lets a client that trusts only the previous CA verify the new CA's certificates.
	Cross *x509.Certificate
}

// ID identifies a CA by its key, so it stays the same when the CA is renewed.
func ID(ca *x509.Certificate) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(ca.RawSubjectPublicKeyInfo))
}

// LoadTrust reads a ca.crt.
func LoadTrust(path string) (Trust, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Trust{}, err
	}
	t, err := ParseTrust(content)
	if err != nil {
		return t, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// ParseTrust parses a ca.crt.
func ParseTrust(content []byte) (t Trust, err error) {
	var cross []*x509.Certificate
	// The parts are cut off from the end of the file.
	for _, part := range []struct {
		heading string
		certs   *[]*x509.Certificate
	}{{crossHeading, &cross}, {previousHeading, &t.Previous}, {nextHeading, &t.Next}} {
		if before, after, found := bytes.Cut(content, []byte(part.heading)); found {
			if *part.certs, err = certutil.ParseCertsPEM(after); err != nil {
				return Trust{}, err
			}
			content = before
		}
	}
	if len(cross) > 0 {
		t.Cross = cross[0]
	}
	t.Own, err = certutil.ParseCertsPEM(content)
	return t, err
}

// PEM returns the content of the file.
func (t Trust) PEM() []byte {
	content := EncodeCerts(t.Own...)
	if t.Next != nil {
		content = slices.Concat(content, []byte(nextHeading), EncodeCerts(t.Next...))
	}
	if t.Previous != nil {
		content = slices.Concat(content, []byte(previousHeading), EncodeCerts(t.Previous...))
	}
	if t.Cross != nil {
		content = slices.Concat(content, []byte(crossHeading), EncodeCerts(t.Cross))
	}
	return content
}

// EncodeCerts returns certificates in PEM.
func EncodeCerts(certs ...*x509.Certificate) (content []byte) {
	for _, cert := range certs {
		content = append(content, encodeCert(cert)...)
	}
	return content
}

// IDs returns the IDs of the previous CA and of the new CA. Outside a rotation, both are empty.
func (t Trust) IDs() (previous, next string) {
	switch {
	case t.Next != nil:
		return ID(t.Own[0]), ID(t.Next[0])
	case t.Previous != nil:
		return ID(t.Previous[0]), ID(t.Own[0])
	default:
		return "", ""
	}
}

// Alone returns the trust in only the CA that signs.
func (t Trust) Alone() Trust { return Trust{Own: t.Own} }

// Switched returns the same two CAs, with the new CA as the one that signs.
func (t Trust) Switched() Trust {
	if t.Next == nil {
		return t
	}
	return Trust{Own: t.Next, Previous: t.Own, Cross: t.Cross}
}

// Unswitched returns the same two CAs, with the previous CA as the one that signs.
func (t Trust) Unswitched() Trust {
	if t.Previous == nil {
		return t
	}
	return Trust{Own: t.Previous, Next: t.Own, Cross: t.Cross}
}

// Certificates returns every certificate in the file, once.
func (t Trust) Certificates() (all []*x509.Certificate) {
	for _, cert := range slices.Concat(t.Own, t.Next, t.Previous, []*x509.Certificate{t.Cross}) {
		if cert != nil && !slices.ContainsFunc(all, cert.Equal) {
			all = append(all, cert)
		}
	}
	return all
}

// Pool returns the certificates as the roots of a TLS configuration.
func (t Trust) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range t.Certificates() {
		pool.AddCert(cert)
	}
	return pool
}

// Vouches reports whether a program that trusts some certificates would accept what the first CA of a chain issues.
// The rest of the chain may lead from that CA to a root.
func Vouches(trusted, chain []*x509.Certificate) bool {
	ca := chain[0]
	for range chain {
		isOrIssued := func(other *x509.Certificate) bool { return ID(other) == ID(ca) || ca.CheckSignatureFrom(other) == nil }
		if slices.ContainsFunc(trusted, isOrIssued) {
			return true
		}
		if i := slices.IndexFunc(chain, func(other *x509.Certificate) bool { return ID(other) != ID(ca) && isOrIssued(other) }); i >= 0 {
			ca = chain[i]
		}
	}
	return false
}

// IssuedBy reports whether a CA signed the first certificate in certPEM.
func IssuedBy(ca *x509.Certificate, certPEM []byte) bool {
	certs, err := certutil.ParseCertsPEM(certPEM)
	return err == nil && certs[0].CheckSignatureFrom(ca) == nil
}
