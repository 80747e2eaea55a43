package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"
)

// Successor creates the CA that replaces another. It has the same common name, and a subject of its own, so that a
// TLS handshake tells the two apart.
func Successor(previous *x509.Certificate, notBefore time.Time) (*Authority, error) {
	return newAuthority(pkix.Name{CommonName: previous.Subject.CommonName, SerialNumber: rand.Text()}, notBefore)
}

// ValidFrom returns when a new CA becomes valid, if it must not be older than earliest. The time is a whole second, as
// in a certificate.
func ValidFrom(earliest time.Time) time.Time {
	if from := time.Now().Add(-clockSkew); from.After(earliest.Add(time.Second)) {
		return from.Truncate(time.Second)
	}
	return earliest.Add(time.Second - 1).Truncate(time.Second)
}

// ValidSince returns the same authority, with a certificate that becomes valid at another time.
func (a *Authority) ValidSince(notBefore time.Time) (*Authority, error) {
	template := *a.cert
	template.SerialNumber, template.NotBefore = nil, notBefore
	cert, err := a.sign(&template, a.cert.PublicKey)
	return &Authority{cert: cert, key: a.key}, err
}

// Certificate returns the authority's own certificate.
func (a *Authority) Certificate() *x509.Certificate { return a.cert }

// CanCrossSign reports whether the authority is a root that may sign another CA.
func (a *Authority) CanCrossSign() bool {
	return bytes.Equal(a.cert.RawIssuer, a.cert.RawSubject) && !a.cert.MaxPathLenZero
}

// CrossSign returns a certificate with another CA's subject and key, which this authority has signed.
func (a *Authority) CrossSign(other *x509.Certificate) (*x509.Certificate, error) {
	return a.sign(&x509.Certificate{
		Subject: other.Subject, RawSubject: other.RawSubject, SubjectKeyId: other.SubjectKeyId, NotBefore: other.NotBefore, NotAfter: a.cert.NotAfter,
		KeyUsage: other.KeyUsage, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}, other.PublicKey)
}

// Reissue returns a certificate of this authority with a new key, and with the names and usages of another
// authority's certificate.
func (a *Authority) Reissue(old *x509.Certificate) (KeyPair, error) {
	return a.issue(templateLike(old, leafLifetime))
}
