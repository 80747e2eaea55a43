package process

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/rotation"
)

// Each host has a directory of certificates as a node does, and rotates its CA with the same code.

const memberPair, clientPair = "member", "client"

// longAgo is the age of a cluster's first CA, so that any spec.certificates.caIssuedAfter can be rehearsed.
var longAgo = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// firstAuthority returns the CA with which a cluster begins.
func (r *Runtime) firstAuthority(p plan.Plan) (*pki.Authority, error) {
	if p.CutsOffPreviousCA && p.CAIssuedAfter.After(longAgo) && p.CAIssuedAfter.Before(time.Now()) {
		// The plan's rotation is over.
		return r.options.Authority.ValidSince(p.CAIssuedAfter)
	}
	return r.options.Authority.ValidSince(longAgo)
}

// writeAuthority puts a CA with its key into a directory.
func writeAuthority(dir string, authority *pki.Authority) error {
	pair, err := authority.Export()
	if err != nil {
		return err
	}
	return pair.Write(dir, "ca")
}

// issueCertificates fills a new host's directory. A host that is added later gets the files that kubeadm would copy from a member's node.
func (h *host) issueCertificates(c *localCluster) (notAfter time.Time, err error) {
	authority, trust := c.authority, c.authority.CertPEM()
	for _, other := range c.hosts {
		if theirs, err := pki.LoadAuthority(other.pkiDir()); err == nil && other.latestStatus().Config != nil {
			authority = theirs
			trust, _ = os.ReadFile(filepath.Join(other.pkiDir(), "ca.crt")) // it has just been read
			break
		}
	}
	member, err := authority.Issue(h.key.Name, []string{"127.0.0.1", "::1", "localhost"})
	if err != nil {
		return notAfter, err
	}
	client, err := authority.Issue(h.admins()[0], nil)
	if err != nil {
		return notAfter, err
	}
	h.certificates = rotation.Dir{Path: h.pkiDir(), Serving: memberPair, Others: []string{clientPair}, ValidFrom: func(earliest time.Time) time.Time {
		// A later plan's time may be long past too.
		return slices.MaxFunc([]time.Time{earliest, longAgo}, time.Time.Compare)
	}}
	return member.NotAfter, errors.Join(member.Write(h.pkiDir(), memberPair), client.Write(h.pkiDir(), clientPair), writeAuthority(h.pkiDir(), authority),
		os.WriteFile(filepath.Join(h.pkiDir(), "ca.crt"), trust, 0o600))
}

// namedCA stands in for the Secret in spec.pods.tls.secretRef, which a rehearsal does not read. Each Secret counts
// as a new CA. The caller holds r.mu.
func (c *localCluster) namedCA(p plan.Plan) (id string, err error) {
	if c.named != nil && slices.ContainsFunc(c.hosts, func(h *host) bool {
		cas := h.latestStatus().Certificates
		return cas != nil && cas.CA.ID == pki.ID(c.named.Certificate())
	}) {
		c.caSecret, c.named = c.namedSecret, nil
	}
	if p.CASecret == c.caSecret {
		return "", nil
	}
	if c.named == nil || c.namedSecret != p.CASecret {
		if c.named, err = pki.Successor(c.authority.Certificate(), pki.ValidFrom(p.CAIssuedAfter)); err != nil {
			return "", err
		}
		c.namedSecret = p.CASecret
		for _, h := range c.hosts {
			err = errors.Join(err, writeAuthority(filepath.Join(h.pkiDir(), "next"), c.named))
		}
	}
	return pki.ID(c.named.Certificate()), err
}

// followRotation brings the host's certificates to the requested stage. The request may be nil.
func (h *host) followRotation(ctx context.Context, request *v1.CARotation) {
	if known := h.actual.Certificates; request == nil && known != nil && known.Next == nil && known.Previous == "" {
		return
	}
	h.certificates.Idle = h.actual.Config == nil
	status := h.certificates.Follow(request)
	if h.actual.Certificates = status; status == nil {
		return
	}
	proof := h.certificates.ProofOf(h.client.url, clientPair, h.peer.url, memberPair)
	h.shareCredentials(proof)
	switch {
	case h.actual.Config == nil || (status.Next == nil && status.Previous == ""):
	case h.process == nil || h.process.served.Load() == nil:
		status.Unproven = "etcd does not answer"
	case h.provenFor != h.process || !reflect.DeepEqual(proof, h.proven):
		if err := proof.Check(ctx); err != nil {
			status.Unproven = logs.PlainText(err.Error())
		} else {
			h.proven, h.provenFor = proof, h.process
		}
	}
}

// credentials are the CAs that a host trusts, and its client certificate.
type credentials struct {
	trust pki.Trust
	pair  tls.Certificate
}

// shareCredentials gives the Runtime's clients the host's current files.
func (h *host) shareCredentials(files rotation.Proof) {
	pair, err := tls.X509KeyPair(files.Client.CertPEM, files.Client.KeyPEM)
	if err != nil {
		return
	}
	current := credentials{files.Trust, pair}
	earlier, known := h.runtime.credentials.Swap(h.key, current)
	if changed := h.runtime.options.Credentials; known && changed != nil && h.actual.Config != nil && !reflect.DeepEqual(earlier, current) {
		changed(files.Trust.PEM(), files.Client)
	}
}

// currentTLS returns a configuration for new connections to any member, as of now.
func (r *Runtime) currentTLS() *tls.Config {
	config := r.options.ClientTLS.Clone()
	config.RootCAs, config.Certificates = config.RootCAs.Clone(), slices.Clone(config.Certificates)
	for _, held := range r.credentials.Range {
		held := held.(credentials)
		for _, ca := range held.trust.Certificates() {
			config.RootCAs.AddCert(ca)
		}
		config.Certificates = append(config.Certificates, held.pair)
	}
	return config
}

// ClientTLS returns a configuration for any member that keeps working through CA rotations.
func (r *Runtime) ClientTLS() *tls.Config { return r.tls }

func (r *Runtime) followingTLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pairs := r.currentTLS().Certificates
			return &pairs[max(0, slices.IndexFunc(pairs, func(pair tls.Certificate) bool { return request.SupportsCertificate(&pair) == nil }))], nil
		},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection verifies, because RootCAs cannot change
		VerifyConnection: func(state tls.ConnectionState) error {
			if _, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: r.currentTLS().RootCAs, DNSName: "localhost"}); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}
}
