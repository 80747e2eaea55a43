package pki_test

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"testing"

	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdplan/etcdplan/internal/pki"
)

func TestASignedRequestReachesOnlyItsAuthoritysServers(t *testing.T) {
	stranger := newHost(t, ecdsaKey(), 3000*day)
	stranger.leaf("server", day, day/2)
	for kind, key := range keyKinds {
		t.Run(kind, func(t *testing.T) {
			h := newHost(t, key(), 3000*day)
			h.leaf("server", day, day/2)
			request := must(pki.NewRequest(""))
			client := must(request.ClientTLS(string(must(h.authority().SignClient(request.PEM, "manager"))), h.authorityPEM()))

			if name, err := h.greet(h.pair("server"), client); name != "manager" {
				t.Errorf("the server saw %q (%v), want manager", name, err)
			}
			_, err := h.greet(stranger.pair("server"), client)
			failsWith(t, err, "unknown authority")
		})
	}
}

func TestWithClientReachesBothAuthoritiesServers(t *testing.T) {
	ours, theirs := newHost(t, ecdsaKey(), 3000*day), must(pki.NewAuthority("theirs"))
	ours.leaf("server", day, day/2)
	request := must(pki.NewRequest(""))
	own := must(request.ClientTLS(string(must(ours.authority().SignClient(request.PEM, "manager"))), ours.authorityPEM()))
	guest, server := must(theirs.Issue("guest", nil)), must(theirs.Issue("server", []string{"127.0.0.1"}))
	both := must(pki.WithClient(own, theirs.CertPEM(), guest.CertPEM, guest.KeyPEM))

	if name, err := ours.greet(ours.pair("server"), both); name != "manager" {
		t.Errorf("our server saw %q (%v), want manager", name, err)
	}
	other, otherPair := &host{ca: must(certutil.ParseCertsPEM(theirs.CertPEM()))[0]}, must(tls.X509KeyPair(server.CertPEM, server.KeyPEM))
	if name, err := other.greet(otherPair, both); name != "guest" {
		t.Errorf("their server saw %q (%v), want guest", name, err)
	}
	_, err := other.greet(otherPair, own)
	failsWith(t, err, "unknown authority")
	_, err = pki.WithClient(own, nil, guest.CertPEM, guest.KeyPEM)
	failsWith(t, err, "no certificate of an authority")
}

func TestSignClientTakesOnlyTheKey(t *testing.T) {
	subject := &pkix.Name{CommonName: "root", Organization: []string{"admins"}}
	request := must(certutil.MakeCSR(ecdsaKey(), subject, []string{"cp1"}, []net.IP{net.IPv6loopback}))
	cert := must(certutil.ParseCertsPEM(must(newHost(t, ecdsaKey(), 3000*day).authority().SignClient(string(request), "manager"))))[0]

	if cert.Subject.String() != "CN=manager" || len(cert.DNSNames)+len(cert.IPAddresses) > 0 || cert.IsCA {
		t.Errorf("it is for %s, %v and %v, with IsCA = %t", cert.Subject, cert.DNSNames, cert.IPAddresses, cert.IsCA)
	}
	if !slices.Equal(cert.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		t.Errorf("its usages are %v, want a client's alone", cert.ExtKeyUsage)
	}
	expiresIn(t, cert, 30*day)
}

func TestSignClientRefuses(t *testing.T) {
	h := newHost(t, ecdsaKey(), day)
	damaged, _ := pem.Decode([]byte(must(pki.NewRequest("")).PEM))
	damaged.Bytes[len(damaged.Bytes)-1] ^= 1
	for request, want := range map[string]string{
		"":                                  "not in PEM",
		h.authorityPEM():                    "reading the signing request",
		string(pem.EncodeToMemory(damaged)): "verification failure",
	} {
		_, err := h.authority().SignClient(request, "manager")
		failsWith(t, err, want)
	}
}

func TestARequestRefusesAnUnusableAnswer(t *testing.T) {
	h, request := newHost(t, ecdsaKey(), day), must(pki.NewRequest(""))
	answer := string(must(h.authority().SignClient(request.PEM, "manager")))

	_, err := must(pki.NewRequest("")).ClientTLS(answer, h.authorityPEM())
	failsWith(t, err, "answers another request")
	_, err = request.ClientTLS("", h.authorityPEM())
	failsWith(t, err, "does not contain")
	_, err = request.ClientTLS(answer, "")
	failsWith(t, err, "does not contain")
}
