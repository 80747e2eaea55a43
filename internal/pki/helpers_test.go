package pki_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/etcdplan/etcdplan/internal/pki"
)

const day = 24 * time.Hour

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ecdsaKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// rsaKey is drawn once, since that is slow.
var rsaKey = sync.OnceValue(func() crypto.Signer { return must(rsa.GenerateKey(rand.Reader, 2048)) })

var keyKinds = map[string]func() crypto.Signer{"RSA": rsaKey, "ECDSA": ecdsaKey}

// host is a directory as kubeadm fills it, with keys in PKCS #1 or SEC 1.
type host struct {
	t   *testing.T
	dir string
	ca  *x509.Certificate
	key crypto.Signer
}

func newHost(t *testing.T, key crypto.Signer, expiresIn time.Duration) *host {
	t.Helper()
	h := &host{t: t, dir: t.TempDir(), key: key, ca: &x509.Certificate{
		Subject: pkix.Name{CommonName: "etcd-ca"}, DNSNames: []string{"etcd-ca"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:  x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-3650 * day), NotAfter: time.Now().Add(expiresIn),
	}}
	h.ca = h.save("ca", h.ca, key)
	return h
}

func (h *host) leaf(name string, lifetime, expiresIn time.Duration) *x509.Certificate {
	return h.save(name, &x509.Certificate{
		Subject:  pkix.Name{CommonName: name, Organization: []string{"admins"}},
		DNSNames: []string{"cp1", "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		EmailAddresses: []string{"ops@example.com"},
		KeyUsage:       x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature,
		ExtKeyUsage:    []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		NotBefore:      time.Now().Add(expiresIn - lifetime), NotAfter: time.Now().Add(expiresIn),
	}, ecdsaKey())
}

func (h *host) save(name string, template *x509.Certificate, key crypto.Signer) *x509.Certificate {
	der := must(x509.CreateCertificate(rand.Reader, template, h.ca, key.Public(), h.key))
	h.write(name+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	h.write(name+".key", must(keyutil.MarshalPrivateKeyToPEM(key)))
	return must(x509.ParseCertificate(der))
}

func (h *host) path(file string) string { return filepath.Join(h.dir, file) }

func (h *host) authorityPEM() string { return string(must(os.ReadFile(h.path("ca.crt")))) }

func (h *host) write(file string, content []byte) {
	if err := os.WriteFile(h.path(file), content, 0o600); err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) authority() *pki.Authority { return must(pki.LoadAuthority(h.dir)) }

func (h *host) pair(name string) tls.Certificate {
	return must(tls.LoadX509KeyPair(h.path(name+".crt"), h.path(name+".key")))
}

// greet returns the client's name, as a server on loopback that trusts the host's CA saw it.
func (h *host) greet(server tls.Certificate, client *tls.Config) (string, error) {
	trusted := x509.NewCertPool()
	trusted.AddCert(h.ca)
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{server}, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}))
	defer func() { _ = listener.Close() }()
	go func() {
		accepted, err := listener.Accept()
		if err != nil {
			return
		}
		conn := accepted.(*tls.Conn)
		if conn.Handshake() == nil {
			_, _ = io.WriteString(conn, conn.ConnectionState().PeerCertificates[0].Subject.CommonName)
		}
		_ = conn.Close()
	}()

	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	name, err := io.ReadAll(conn)
	return string(name), err
}

func expiresIn(t *testing.T, cert *x509.Certificate, want time.Duration) {
	t.Helper()
	if got := time.Until(cert.NotAfter).Round(day); got != want {
		t.Errorf("it expires in %d days, want %d", got/day, want/day)
	}
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}
