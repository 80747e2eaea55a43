package pki_test

import (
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
			request := must(pki.NewRequest())
			client := must(request.ClientTLS(string(must(h.authority().SignClient(request.PEM, "manager"))), h.authorityPEM()))

			if name, err := h.greet(h.pair("server"), client); name != "manager" {
				t.Errorf("the server saw %q (%v), want manager", name, err)
			}
			_, err := h.greet(stranger.pair("server"), client)
			failsWith(t, err, "unknown authority")
		})
	}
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
	damaged, _ := pem.Decode([]byte(must(pki.NewRequest()).PEM))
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
	h, request := newHost(t, ecdsaKey(), day), must(pki.NewRequest())
	answer := string(must(h.authority().SignClient(request.PEM, "manager")))

	_, err := must(pki.NewRequest()).ClientTLS(answer, h.authorityPEM())
	failsWith(t, err, "answers another request")
	_, err = request.ClientTLS("", h.authorityPEM())
	failsWith(t, err, "does not contain")
	_, err = request.ClientTLS(answer, "")
	failsWith(t, err, "does not contain")
}
