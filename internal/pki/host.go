package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// LoadAuthority reads ca.crt and ca.key from dir.
func LoadAuthority(dir string) (*Authority, error) {
	pair, err := loadPair(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key"))
	if err != nil {
		return nil, fmt.Errorf("loading the CA: %w", err)
	}
	return &Authority{cert: pair.Leaf, key: pair.PrivateKey}, nil
}

// loadPair loads a key pair. Unlike the errors of crypto/tls, its errors name the files.
func loadPair(certFile, keyFile string) (tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return pair, err
	}
	if cert, certErr := LoadCertificate(certFile); certErr == nil && cert.PublicKeyAlgorithm == x509.UnknownPublicKeyAlgorithm {
		return pair, fmt.Errorf("%s has a kind of key that etcdplan cannot use, such as ML-DSA; issue it with an RSA, ECDSA or Ed25519 key (%w)", certFile, err)
	}
	return pair, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
}

// LoadCertificate reads the first certificate in a file.
func LoadCertificate(path string) (*x509.Certificate, error) {
	certs, err := certutil.CertsFromFile(path)
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

// LoadClientTLS returns a configuration that trusts the authorities in authorityFile, and presents the given
// key pair. It reads the pair at each handshake, so that a renewal takes effect.
func LoadClientTLS(authorityFile, certFile, keyFile string) (*tls.Config, error) {
	load := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := loadPair(certFile, keyFile)
		return &pair, err
	}
	if _, err := load(nil); err != nil {
		return nil, err
	}
	authorities, err := os.ReadFile(authorityFile)
	if err != nil {
		return nil, err
	}
	roots, err := certutil.NewPoolFromBytes(authorities)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", authorityFile, err)
	}
	return &tls.Config{GetClientCertificate: load, RootCAs: roots, MinVersion: tls.VersionTLS12}, nil
}

// WithClient returns a copy of a configuration that also trusts another authority, and
// presents the given pair to the servers that ask for its issuer.
func WithClient(config *tls.Config, authorityPEM, certPEM, keyPEM []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	both := config.Clone()
	if both.RootCAs = config.RootCAs.Clone(); !both.RootCAs.AppendCertsFromPEM(authorityPEM) {
		return nil, errors.New("there is no certificate of an authority")
	}
	both.GetClientCertificate = func(request *tls.CertificateRequestInfo) (own *tls.Certificate, err error) {
		if config.GetClientCertificate == nil {
			own = &config.Certificates[0]
		} else if own, err = config.GetClientCertificate(request); err != nil {
			return nil, err
		}
		if request.SupportsCertificate(own) == nil {
			return own, nil
		}
		return &pair, nil
	}
	return both, nil
}

// Due reports whether a certificate is due for renewal: it is in the last third of its life, and also in its
// last four months.
func Due(cert *x509.Certificate, now time.Time) bool {
	return cert.NotAfter.Sub(now) < min(cert.NotAfter.Sub(cert.NotBefore), leafLifetime)/3
}

// Renew returns, in PEM, a copy of a certificate that is valid for at least another year, or until the
// authority expires. The key stays the same, so only one file has to be replaced.
func (a *Authority) Renew(old *x509.Certificate) ([]byte, error) {
	if err := old.CheckSignatureFrom(a.cert); err != nil {
		return nil, fmt.Errorf("another authority issued it: %w", err)
	}
	lifetime := leafLifetime
	// Older kubeadm starts a certificate's validity when its authority's validity starts, so the dates do not
	// show the intended lifetime.
	if old.NotBefore.After(a.cert.NotBefore) {
		lifetime = max(lifetime, old.NotAfter.Sub(old.NotBefore))
	}
	template := templateLike(old, lifetime)
	if a.cert.NotAfter.Before(time.Now()) {
		return nil, errors.New("its authority has expired")
	}
	if a.cert.NotAfter.Before(template.NotAfter) {
		template.NotAfter = a.cert.NotAfter
	}
	if !template.NotAfter.After(old.NotAfter) {
		return nil, errors.New("its authority expires no later")
	}
	cert, err := a.sign(template, old.PublicKey)
	if err != nil {
		return nil, err
	}
	return encodeCert(cert), nil
}

func templateLike(old *x509.Certificate, lifetime time.Duration) *x509.Certificate {
	template := newTemplate(old.Subject.CommonName, lifetime)
	template.RawSubject, template.KeyUsage, template.ExtKeyUsage = old.RawSubject, old.KeyUsage, old.ExtKeyUsage
	template.DNSNames, template.IPAddresses, template.URIs = old.DNSNames, old.IPAddresses, old.URIs
	template.EmailAddresses = old.EmailAddresses
	return template
}
