package rotation

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
)

const peerTimeout = 2 * time.Second

// Proof is what new connections to a member must show. Open connections prove nothing, because they outlive a change of files.
type Proof struct {
	// Trust is the file that etcd must have read at its start, and Serving the certificate that it must present. Serving may be nil.
	Trust   pki.Trust
	Serving []byte
	// Client is the pair that etcd must accept at ClientURL, and Peer the pair at PeerURL. PeerURL may be empty.
	ClientURL, PeerURL string
	Client, Peer       pki.KeyPair
}

// ProofOf returns the proof that a member uses the directory's files.
func (d *Dir) ProofOf(clientURL, client, peerURL, peer string) Proof {
	pair := func(name string) pki.KeyPair {
		return pki.KeyPair{CertPEM: d.readText(name + ".crt"), KeyPEM: d.readText(name + ".key")}
	}
	// Check reports a file that cannot be read.
	trust, _ := pki.LoadTrust(d.path(trustFile))
	serving, _ := os.ReadFile(d.path(d.Serving + ".crt"))
	return Proof{Trust: trust, Serving: serving, ClientURL: clientURL, Client: pair(client), PeerURL: peerURL, Peer: pair(peer)}
}

// Check makes the connections, and returns the first thing that they do not show.
func (p Proof) Check(ctx context.Context) error {
	config, mismatch, err := p.tls(p.Client, p.Serving)
	if err != nil {
		return err
	}
	members := etcd.NewClient(config)
	defer members.Close()
	status := members.Probe(ctx, p.ClientURL)
	if err := mismatch(); err != nil {
		return err
	}
	if status.Error != "" {
		return errors.New("etcd " + status.Error)
	}
	if !strings.HasPrefix(p.PeerURL, "https://") {
		return nil
	}

	if config, mismatch, err = p.tls(p.Peer, nil); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.PeerURL+"/version", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		if fault := etcd.TLSFault(ctx, p.PeerURL, config); fault != "" {
			return fmt.Errorf("etcd's peer port fails the TLS handshake (%s)", fault)
		}
		return errors.New("etcd's peer port does not answer")
	}
	return errors.Join(response.Body.Close(), mismatch())
}

// isNamedBy reports whether etcd names both CAs of a rotation, or else exactly the certificates of the file. During a
// rotation the file's other certificates do not count, because a person may change them while etcd runs.
func (p Proof) isNamedBy(subjects [][]byte) bool {
	wanted, left := p.Trust.Certificates(), slices.Clone(subjects)
	other := slices.Concat(p.Trust.Next, p.Trust.Previous)
	if len(other) > 0 {
		wanted = []*x509.Certificate{p.Trust.Own[0], other[0]}
	}
	for _, ca := range wanted {
		i := slices.IndexFunc(left, func(subject []byte) bool { return bytes.Equal(subject, ca.RawSubject) })
		if i < 0 {
			return false
		}
		left = slices.Delete(left, i, i+1)
	}
	return len(other) > 0 || len(left) == 0
}

// tls returns a configuration, and a function that says what its handshakes have shown to differ from the files.
func (p Proof) tls(own pki.KeyPair, serving []byte) (_ *tls.Config, mismatch func() error, _ error) {
	pair, err := tls.X509KeyPair(own.CertPEM, own.KeyPEM)
	if err != nil {
		return nil, nil, fmt.Errorf("a certificate and its key cannot be loaded: %w", err)
	}
	var otherCAs, otherCertificate atomic.Bool
	config := &tls.Config{
		RootCAs: p.Trust.Pool(), MinVersion: tls.VersionTLS12,
		// etcd names the subjects of the CAs that it trusts when it asks for a certificate.
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			otherCAs.Store(!p.isNamedBy(request.AcceptableCAs))
			return &pair, nil
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			chain, _ := certutil.ParseCertsPEM(serving) // no chain equals a file that cannot be parsed
			otherCertificate.Store(serving != nil && !slices.EqualFunc(chain, state.PeerCertificates, (*x509.Certificate).Equal))
			return nil
		},
	}
	return config, func() error {
		switch {
		case otherCAs.Load():
			return errors.New("etcd has started with other CAs than its configuration names")
		case otherCertificate.Load():
			return errors.New("etcd does not serve with its current certificate yet")
		default:
			return nil
		}
	}, nil
}
