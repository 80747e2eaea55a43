package pki_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/pki"
)

func issue(t *testing.T, hosts ...string) (*pki.Authority, pki.KeyPair) {
	t.Helper()
	authority, err := pki.NewAuthority("test-ca")
	if err != nil {
		t.Fatal(err)
	}
	pair, err := authority.Issue("member", hosts)
	if err != nil {
		t.Fatal(err)
	}
	return authority, pair
}

func TestWhoAcceptsACertificate(t *testing.T) {
	authority, pair := issue(t, "etcd.example", "127.0.0.1", "::1")
	config, err := authority.ClientTLS(pair)
	if err != nil {
		t.Fatal(err)
	}
	stranger, _ := issue(t)
	strangerRoots := x509.NewCertPool()
	if !strangerRoots.AppendCertsFromPEM(stranger.CertPEM()) {
		t.Fatal("CertPEM holds no certificate")
	}

	for name, test := range map[string]struct {
		options x509.VerifyOptions
		want    bool
	}{
		"by name":           {x509.VerifyOptions{DNSName: "etcd.example"}, true},
		"by IPv4":           {x509.VerifyOptions{DNSName: "127.0.0.1"}, true},
		"by IPv6":           {x509.VerifyOptions{DNSName: "::1"}, true},
		"as a client":       {x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, true},
		"with a slow clock": {x509.VerifyOptions{CurrentTime: time.Now().Add(-time.Minute)}, true},
		"in eleven months":  {x509.VerifyOptions{CurrentTime: time.Now().AddDate(0, 11, 0)}, true},
		"after NotAfter":    {x509.VerifyOptions{CurrentTime: pair.NotAfter.Add(time.Second)}, false},
		"by another name":   {x509.VerifyOptions{DNSName: "other.example"}, false},
		"another authority": {x509.VerifyOptions{Roots: strangerRoots}, false},
	} {
		t.Run(name, func(t *testing.T) {
			if test.options.Roots == nil {
				test.options.Roots = config.RootCAs
			}
			if _, err := config.Certificates[0].Leaf.Verify(test.options); (err == nil) != test.want {
				t.Errorf("Verify = %v, want accepted = %t", err, test.want)
			}
		})
	}
}

func TestClientTLSRefusesAMismatchedKey(t *testing.T) {
	authority, pair := issue(t)
	_, other := issue(t)
	pair.KeyPEM = other.KeyPEM
	if _, err := authority.ClientTLS(pair); err == nil {
		t.Error("ClientTLS accepted another certificate's key")
	}
}

func TestWriteKeepsTheKeyPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "pki")
	certPath, keyPath := filepath.Join(dir, "peer.crt"), filepath.Join(dir, "peer.key")
	_, old := issue(t)
	if err := old.Write(dir, "peer"); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(keyPath, 0o644); err != nil {
		t.Fatal(err)
	}

	_, pair := issue(t)
	if err := pair.Write(dir, "peer"); err != nil {
		t.Fatal(err)
	}
	if _, err := tls.LoadX509KeyPair(certPath, keyPath); err != nil {
		t.Error(err)
	}
	if key, err := os.ReadFile(keyPath); err != nil || !bytes.Equal(key, pair.KeyPEM) {
		t.Errorf("the old key was not replaced (%v)", err)
	}
	info, err := os.Stat(keyPath)
	if err != nil {
		t.Fatal(err)
	}
	if mode := info.Mode().Perm(); mode != 0o600 {
		t.Errorf("the key's mode is %o, want 600", mode)
	}
}
