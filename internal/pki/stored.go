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

// ParseAuthority takes a CA's certificate, with any chain after it, and its key.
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

// Export is for keeping the authority in a Secret.
func (a *Authority) Export() (KeyPair, error) { return encodePair(a.cert, a.key) }

// Issued reports whether the first certificate in certPEM is this authority's.
func (a *Authority) Issued(certPEM []byte) bool {
	certs, err := certutil.ParseCertsPEM(certPEM)
	return err == nil && certs[0].CheckSignatureFrom(a.cert) == nil
}

// Stands reports whether a pair is this authority's, has every host, and is not due.
func (a *Authority) Stands(certPEM, keyPEM []byte, hosts []string, now time.Time) bool {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil || !a.Issued(certPEM) || Due(pair.Leaf, now) {
		return false
	}
	return !slices.ContainsFunc(hosts, func(host string) bool {
		return !slices.Contains(pair.Leaf.DNSNames, host) && pair.Leaf.VerifyHostname(host) != nil
	})
}

// FirstExpiry is when the first certificate of any of the texts expires, or zero if one has none.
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

// ParseClientTLS trusts the authorities, and presents the pair.
func ParseClientTLS(authoritiesPEM, certPEM, keyPEM []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	roots, err := certutil.NewPoolFromBytes(authoritiesPEM)
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, MinVersion: tls.VersionTLS12}, err
}
