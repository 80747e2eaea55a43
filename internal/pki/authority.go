// Package pki issues the certificates for mutual TLS between etcd members and their
// clients.
//
// An Authority is safe for concurrent use.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

const (
	leafLifetime      = 365 * 24 * time.Hour
	authorityLifetime = 10 * leafLifetime
	// clockSkew lets a peer whose clock is behind accept a new certificate.
	clockSkew = 5 * time.Minute
)

// Authority is a certificate authority.
type Authority struct {
	cert *x509.Certificate
	key  crypto.PrivateKey
	// chain is appended to each certificate that an intermediate authority issues, for peers that trust only
	// the root.
	chain []byte
}

// NewAuthority creates an authority with a new ECDSA P-256 key.
func NewAuthority(commonName string) (*Authority, error) {
	return NewAuthorityFrom(commonName, ValidFrom(time.Time{}))
}

// NewAuthorityFrom is NewAuthority for an authority that becomes valid at a given time.
func NewAuthorityFrom(commonName string, notBefore time.Time) (*Authority, error) {
	return newAuthority(pkix.Name{CommonName: commonName}, notBefore)
}

func newAuthority(subject pkix.Name, notBefore time.Time) (*Authority, error) {
	template := newTemplate(subject.CommonName, authorityLifetime)
	template.Subject, template.NotBefore = subject, notBefore
	// The one CA below it is the CA that replaces it.
	template.IsCA, template.MaxPathLen = true, 1
	template.KeyUsage |= x509.KeyUsageCertSign

	key, err := newKey()
	if err != nil {
		return nil, err
	}
	cert, err := (&Authority{cert: template, key: key}).sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	return &Authority{cert: cert, key: key}, nil
}

// CertPEM returns the certificate that peers must trust.
func (a *Authority) CertPEM() []byte { return encodeCert(a.cert) }

// Issue returns a key pair that is valid for a year, for a client and for a server. Each host is a DNS name
// or an IP address. Without hosts, the pair is valid only for a client.
func (a *Authority) Issue(commonName string, hosts []string) (KeyPair, error) {
	template := newTemplate(commonName, leafLifetime)
	if template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}; len(hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.issue(template)
}

func (a *Authority) issue(template *x509.Certificate) (KeyPair, error) {
	key, err := newKey()
	if err != nil {
		return KeyPair{}, err
	}
	cert, err := a.sign(template, key.Public())
	if err != nil {
		return KeyPair{}, err
	}
	pair, err := encodePair(cert, key)
	pair.CertPEM = append(pair.CertPEM, a.chain...)
	return pair, err
}

func encodePair(cert *x509.Certificate, key crypto.PrivateKey) (KeyPair, error) {
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return KeyPair{}, fmt.Errorf("encoding the key of %s: %w", cert.Subject.CommonName, err)
	}
	return KeyPair{
		CertPEM:  encodeCert(cert),
		KeyPEM:   pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		NotAfter: cert.NotAfter,
	}, nil
}

// ClientTLS returns a configuration that presents pair and trusts only this authority.
func (a *Authority) ClientTLS(pair KeyPair) (*tls.Config, error) {
	cert, err := tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
	if err != nil {
		return nil, fmt.Errorf("loading the client's key pair: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(a.cert)
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: roots, MinVersion: tls.VersionTLS12}, nil
}

func (a *Authority) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key, a.key)
	if err != nil {
		return nil, fmt.Errorf("signing the certificate of %s: %w", template.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}

// newTemplate returns a certificate template without a serial number, so that crypto/x509 picks a random
// number.
func newTemplate(commonName string, lifetime time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: commonName},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
}

func newKey() (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generating a key: %w", err)
	}
	return key, nil
}

func encodeCert(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}
