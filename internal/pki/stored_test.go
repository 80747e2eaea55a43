package pki_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/pki"
)

func TestALeafStandsUntilItIsDueOrLacksAName(t *testing.T) {
	made, err := pki.NewAuthority("ca")
	other, otherErr := pki.NewAuthority("ca")
	stored, exportErr := made.Export()
	authority, parseErr := pki.ParseAuthority(stored.CertPEM, stored.KeyPEM)
	names := []string{"a.svc", "*.example.com", "2001:db8::1"}
	leaf, issueErr := authority.Issue("leaf", names)
	if err := errors.Join(err, otherErr, exportErr, parseErr, issueErr); err != nil {
		t.Fatal(err)
	}

	now := time.Now()
	for name, stands := range map[string]bool{
		"not as issued":      !authority.IsCurrent(leaf.CertPEM, leaf.KeyPEM, names, now.AddDate(0, 7, 0)),
		"when due":           authority.IsCurrent(leaf.CertPEM, leaf.KeyPEM, names, now.AddDate(0, 9, 0)),
		"without a name":     authority.IsCurrent(leaf.CertPEM, leaf.KeyPEM, []string{"b.svc"}, now),
		"with another's key": authority.IsCurrent(leaf.CertPEM, stored.KeyPEM, names, now),
		"under another CA":   other.IsCurrent(leaf.CertPEM, leaf.KeyPEM, names, now),
	} {
		if stands {
			t.Errorf("it stands %s", name)
		}
	}
	if _, err := pki.ParseAuthority(leaf.CertPEM, leaf.KeyPEM); err == nil {
		t.Error("a leaf passed for a CA")
	}
	if end := pki.FirstExpiry(stored.CertPEM, leaf.CertPEM); !end.Equal(leaf.NotAfter) {
		t.Errorf("the first expiry is %s, want %s", end, leaf.NotAfter)
	}
}

func TestAnIntermediatesLeafPassesWhereOnlyTheRootIsTrusted(t *testing.T) {
	sign := func(name string, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
		key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
		if parent == nil {
			parent, parentKey = template, key
		}
		der, signErr := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
		cert, err := x509.ParseCertificate(der)
		if err := errors.Join(keyErr, signErr, err); err != nil {
			t.Fatal(err)
		}
		return cert, key
	}
	root, rootKey := sign("root", nil, nil)
	intermediate, key := sign("intermediate", root, rootKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	authority, err := pki.ParseAuthority(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: intermediate.Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	if err := errors.Join(keyErr, err); err != nil {
		t.Fatal(err)
	}
	leaf, issueErr := authority.Issue("leaf", []string{"a.svc"})
	pair, err := tls.X509KeyPair(leaf.CertPEM, leaf.KeyPEM)
	if err := errors.Join(issueErr, err); err != nil {
		t.Fatal(err)
	}

	options := x509.VerifyOptions{DNSName: "a.svc", Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AddCert(root)
	options.Intermediates.AppendCertsFromPEM(leaf.CertPEM)
	if _, err := pair.Leaf.Verify(options); err != nil {
		t.Error(err)
	}
}
