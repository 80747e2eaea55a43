package pki

import (
	"bytes"
	"crypto/x509"
	"errors"
	"path/filepath"
)

// ErrIntermediate means that only the authority above a CA can sign that CA again.
var ErrIntermediate = errors.New("it is an intermediate CA, which only its issuer can sign again")

// ExtendAuthority returns new content for ca.crt in dir, in which the first CA is valid for ten years from now. That CA
// keeps its key, its subject and its extensions, so whatever it has signed stays valid. It also keeps the start of its
// validity, which tells the age of the key. Every other certificate in the file stays as it is.
func ExtendAuthority(dir string) ([]byte, error) {
	authority, err := LoadAuthority(dir)
	if err != nil {
		return nil, err
	}
	trusted, err := LoadTrust(filepath.Join(dir, "ca.crt"))
	if err != nil {
		return nil, err
	}
	old := authority.cert
	if !bytes.Equal(old.RawIssuer, old.RawSubject) {
		return nil, ErrIntermediate
	}
	fresh := newTemplate(old.Subject.CommonName, authorityLifetime)
	template := &x509.Certificate{RawSubject: old.RawSubject, NotBefore: old.NotBefore, NotAfter: fresh.NotAfter, ExtraExtensions: old.Extensions}
	if fresh.NotBefore.Before(old.NotBefore) {
		template.NotBefore = fresh.NotBefore
	}
	if trusted.Own[0], err = authority.sign(template, old.PublicKey); err != nil {
		return nil, err
	}
	return trusted.PEM(), nil
}
