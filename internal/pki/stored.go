package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// ParseAuthority parses a CA's certificate, which its chain may follow, and the CA's key.
func ParseAuthority(certPEM, keyPEM []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	if !pair.Leaf.IsCA {
		return nil, errors.New("its certificate is not that of a CA")
	}
	a := &Authority{cert: pair.Leaf, key: pair.PrivateKey}
	if !bytes.Equal(a.cert.RawIssuer, a.cert.RawSubject) {
		for _, der := range pair.Certificate {
			a.chain = append(a.chain, encodeCert(&x509.Certificate{Raw: der})...)
		}
	}
	return a, nil
}

// Export returns the authority's certificate and key, for storing in a Secret.
func (a *Authority) Export() (KeyPair, error) { return encodePair(a.cert, a.key) }

// Issued reports whether this authority signed the first certificate in certPEM.
func (a *Authority) Issued(certPEM []byte) bool { return IssuedBy(a.cert, certPEM) }

// IsCurrent reports whether a key pair can stay in use: this authority issued it, it names every host, and it is
// not due for renewal.
func (a *Authority) IsCurrent(certPEM, keyPEM []byte, hosts []string, now time.Time) bool {
	return IsCurrent(a.cert, certPEM, keyPEM, hosts, now)
}

// IsCurrent is Authority.IsCurrent for a CA whose key is not at hand.
func IsCurrent(ca *x509.Certificate, certPEM, keyPEM []byte, hosts []string, now time.Time) bool {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil || !IssuedBy(ca, certPEM) || Due(pair.Leaf, now) {
		return false
	}
	return !slices.ContainsFunc(hosts, func(host string) bool {
		return !slices.Contains(pair.Leaf.DNSNames, host) && pair.Leaf.VerifyHostname(host) != nil
	})
}

// FirstExpiry returns the earliest expiry among the first certificates of the PEM texts. If any text holds no
// certificate, it returns zero.
func FirstExpiry(certPEMs ...[]byte) (first time.Time) {
	for _, certPEM := range certPEMs {
		certs, err := certutil.ParseCertsPEM(certPEM)
		if err != nil {
			return time.Time{}
		}
		if first.IsZero() || certs[0].NotAfter.Before(first) {
			first = certs[0].NotAfter
		}
	}
	return first
}

// ParseClientTLS returns a configuration that trusts the given authorities, and presents the given key pair.
func ParseClientTLS(authoritiesPEM, certPEM, keyPEM []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	roots, err := certutil.NewPoolFromBytes(authoritiesPEM)
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, MinVersion: tls.VersionTLS12}, err
}
