package pki_test

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdplan/etcdplan/internal/pki"
)

func TestRenewalRevivesAPairInPlace(t *testing.T) {
	identity := func(c *x509.Certificate) []any {
		return []any{c.RawSubject, c.RawSubjectPublicKeyInfo, c.DNSNames, c.IPAddresses, c.EmailAddresses, c.KeyUsage, c.ExtKeyUsage, c.IsCA}
	}
	for kind, key := range keyKinds {
		t.Run(kind, func(t *testing.T) {
			h := newHost(t, key(), 3000*day)
			h.leaf("server", 365*day, 100*day)
			old := h.leaf("peer", 365*day, -day)
			client := must(pki.LoadClientTLS(h.path("ca.crt"), h.path("peer.crt"), h.path("peer.key")))
			if _, err := h.greet(h.pair("server"), client); err == nil {
				t.Fatal("an expired certificate was accepted")
			}

			h.write("peer.crt", must(h.authority().Renew(old)))
			if diff := cmp.Diff(identity(old), identity(must(pki.LoadCertificate(h.path("peer.crt"))))); diff != "" {
				t.Errorf("(-old +renewed):\n%s", diff)
			}
			// The client was made before the renewal, and the server is the renewed pair too.
			if name, err := h.greet(h.pair("peer"), client); name != "peer" {
				t.Errorf("the server saw %q (%v), want peer", name, err)
			}
		})
	}
}

func TestRenewedLifetime(t *testing.T) {
	for name, test := range map[string]struct{ authority, lifetime, want time.Duration }{
		"at least a year":       {3000 * day, 30 * day, 365 * day},
		"as long as before":     {3000 * day, 1000 * day, 1000 * day},
		"no longer than the CA": {100 * day, 365 * day, 100 * day},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, ecdsaKey(), test.authority)
			h.write("peer.crt", must(h.authority().Renew(h.leaf("peer", test.lifetime, 5*day))))
			expiresIn(t, h.pair("peer").Leaf, test.want)
		})
	}
}

func TestRenewRefuses(t *testing.T) {
	expiring, expired := newHost(t, ecdsaKey(), 5*day), newHost(t, ecdsaKey(), -day)
	_, err := expiring.authority().Renew(expired.leaf("peer", 365*day, day))
	failsWith(t, err, "another authority issued it")
	_, err = expiring.authority().Renew(expiring.leaf("peer", 365*day, 10*day))
	failsWith(t, err, "its authority expires no later")
	_, err = expired.authority().Renew(expired.leaf("peer", 365*day, -10*day))
	failsWith(t, err, "its authority has expired")
}

func TestDue(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	cert := &x509.Certificate{NotBefore: start, NotAfter: start.Add(300 * day)}
	for age, want := range map[time.Duration]bool{-day: false, 199 * day: false, 201 * day: true, 400 * day: true} {
		if got := pki.Due(cert, start.Add(age)); got != want {
			t.Errorf("after %d days, Due = %t", age/day, got)
		}
	}
}

func TestLoadingNamesTheFault(t *testing.T) {
	h := newHost(t, ecdsaKey(), day)
	h.leaf("peer", day, day)
	h.write("empty.crt", nil)

	_, err := pki.LoadCertificate(h.path("empty.crt"))
	failsWith(t, err, "empty.crt")
	_, err = pki.LoadClientTLS(h.path("empty.crt"), h.path("peer.crt"), h.path("peer.key"))
	failsWith(t, err, "empty.crt")
	_, err = pki.LoadClientTLS(h.path("ca.crt"), h.path("peer.crt"), h.path("ca.key"))
	failsWith(t, err, "does not match")

	// An external CA leaves no key on the host.
	if err := os.Remove(h.path("ca.key")); err != nil {
		t.Fatal(err)
	}
	_, err = pki.LoadAuthority(h.dir)
	failsWith(t, err, "ca.key")
}

func TestALeafDatedFromItsAuthoritysStartLastsAYear(t *testing.T) {
	h := newHost(t, ecdsaKey(), 3000*day)
	old := h.save("peer", &x509.Certificate{NotBefore: h.ca.NotBefore, NotAfter: time.Now().Add(365 * day)}, ecdsaKey())
	for age, want := range map[time.Duration]bool{0: false, 240 * day: false, 250 * day: true} {
		if got := pki.Due(old, time.Now().Add(age)); got != want {
			t.Errorf("%d days after its issue, Due = %t", age/day, got)
		}
	}
	old = h.save("peer", &x509.Certificate{NotBefore: h.ca.NotBefore, NotAfter: time.Now().Add(100 * day)}, ecdsaKey())
	expiresIn(t, must(certutil.ParseCertsPEM(must(h.authority().Renew(old))))[0], 365*day)
}

func TestAnUnknownKindOfKeyIsNamed(t *testing.T) {
	h := newHost(t, rsaKey(), day)
	// Both algorithms' identifiers have nine bytes.
	rsa, mlDSA := must(asn1.Marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 1})), must(asn1.Marshal(asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 3, 18}))
	h.write("ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: bytes.Replace(h.ca.Raw, rsa, mlDSA, 1)}))
	_, err := pki.LoadAuthority(h.dir)
	failsWith(t, err, "ca.crt has a kind of key that etcdplan cannot use")
}
