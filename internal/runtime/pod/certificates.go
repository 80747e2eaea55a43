package pod

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
)

const (
	trustKey, certKey, keyKey = "ca.crt", corev1.TLSCertKey, corev1.TLSPrivateKeyKey
	// peerCertKey and peerKeyKey hold the certificate with which a member calls its peers. It has no SANs, because
	// etcd would look for the caller's address among them, and a pod's address changes.
	peerCertKey, peerKeyKey = "peer.crt", "peer.key"
)

// secrets hold the leaf certificates. etcd reads its certificate at each handshake, so a renewal restarts nothing.
type secrets struct{ server, client *corev1.Secret }

func secretUnavailable(format string, args ...any) *cluster.Event {
	return &cluster.Event{Reason: v1.ReasonSecretUnavailable, Message: fmt.Sprintf(format, args...)}
}

func clientTLS(c clusterKey, secret *corev1.Secret) (*tls.Config, error) {
	if !c.owns(secret) {
		return nil, errors.New("it is missing, or does not belong to this plan")
	}
	return pki.ParseClientTLS(secret.Data[trustKey], secret.Data[certKey], secret.Data[keyKey])
}

// ensureCertificates issues the certificates that are missing or due, and updates s. If it returns a
// fault, the certificates stay as they are.
func (r *Runtime) ensureCertificates(ctx context.Context, c clusterKey, plan plan.Plan, found slots, s secrets) (fault *cluster.Event, err error) {
	for _, secret := range []*corev1.Secret{s.server, s.client} {
		if c.isForeign(secret) {
			return platform.NameTaken("Secret", secret.Name), nil
		}
	}
	if plan.Released && exists(s.client) {
		return nil, nil
	}

	// etcd reads its trusted CAs only when it starts, so members must not get certificates from another CA.
	var inUse []byte
	if slices.ContainsFunc(found, isUsed) {
		if inUse = s.server.Data[certKey]; inUse == nil {
			inUse = s.client.Data[certKey]
		}
	}
	authority, trust, fault, err := r.authority(ctx, c, plan.CASecret, inUse)
	if fault != nil || err != nil {
		return fault, err
	}

	names := []string{c.clientName(), c.clientName() + "." + c.Namespace, c.dnsName(c.clientName()), c.dnsName(c.clientName()) + ".cluster.local", "localhost", "127.0.0.1"}
	for _, slot := range found {
		names = append(names, c.dnsName(slot.name()))
	}
	return nil, errors.Join(
		r.ensureLeaves(ctx, c, s.server, c.serverName(), c.peerName(s.server, found), authority, trust,
			leaf{certKey, keyKey, append(names, plan.ExtraSANs...)}, leaf{peerCertKey, peerKeyKey, nil}),
		r.ensureLeaves(ctx, c, s.client, c.clientName(), c.clientName(), authority, trust, leaf{certKey, keyKey, nil}))
}

// peerName returns the common name of the members' certificates, which no client has. The name includes the
// namespace, since a CA may be shared with a cluster of the same name in another namespace. If the members already
// use the Secret's name alone, that name stays, because members that require it would lose their peers.
func (c clusterKey) peerName(server *corev1.Secret, found slots) string {
	short, full := c.serverName(), c.serverName()+"."+c.Namespace
	if found.admit(short) || (!found.admit(full) && commonName(server.Data[certKey]) == short) {
		return short
	}
	return full
}

func commonName(certPEM []byte) string {
	certs, err := certutil.ParseCertsPEM(certPEM)
	if err != nil {
		return ""
	}
	return certs[0].Subject.CommonName
}

// authority returns the cluster's CA, and creates it if necessary. It also returns the certificates to trust, with
// the CA's own first.
func (r *Runtime) authority(ctx context.Context, c clusterKey, given string, inUse []byte) (_ *pki.Authority, trust []byte, _ *cluster.Event, _ error) {
	name := cmp.Or(given, c.authorityName())
	secret, err := read[corev1.Secret](ctx, r.client, c, name)
	switch {
	case err != nil:
		return nil, nil, nil, err
	case given == "" && c.isForeign(secret):
		return nil, nil, platform.NameTaken("Secret", name), nil
	case given == "" && !exists(secret) && inUse == nil:
		if running, err := r.anyRunning(ctx, c); running || err != nil {
			return nil, nil, secretUnavailable("the Secret %s is missing, and running members trust no other CA; restore it, or delete the members' pods so that etcdplan creates a new CA", name), err
		}
		if secret, err = r.createAuthority(ctx, c); err != nil {
			return nil, nil, nil, err
		}
	case given == "" && !exists(secret):
		return nil, nil, secretUnavailable("the Secret %s is missing, so no certificate can be issued; restore it, or name the CA in spec.pods.tls.secretRef", name), nil
	case !exists(secret):
		return nil, nil, secretUnavailable("spec.pods.tls.secretRef: there is no Secret %s in the namespace %s; create it", name, c.Namespace), nil
	}

	authority, err := pki.ParseAuthority(secret.Data[certKey], secret.Data[keyKey])
	if err != nil {
		return nil, nil, secretUnavailable("the Secret %s must hold a CA as tls.crt and tls.key: %v", name, err), nil
	}
	if inUse != nil && !authority.Issued(inUse) {
		return nil, nil, secretUnavailable("the Secret %s holds another CA than the one that the members trust; restore the CA that they trust", name), nil
	}
	trust = authority.CertPEM()
	if more := secret.Data[trustKey]; len(more) > 0 {
		certs, err := certutil.ParseCertsPEM(more)
		if err != nil {
			return nil, nil, secretUnavailable("ca.crt in the Secret %s must hold certificates in PEM (%v); correct or remove it", name, err), nil
		}
		more, _ = certutil.EncodeCertificates(certs...) // it writes only to memory
		trust = append(trust, bytes.ReplaceAll(more, authority.CertPEM(), nil)...)
	}
	return authority, trust, nil, nil
}

func (r *Runtime) anyRunning(ctx context.Context, c clusterKey) (bool, error) {
	var pods corev1.PodList
	err := r.client.List(ctx, &pods, append(c.selection(), client.MatchingLabels{roleLabel: roleMember})...)
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return containerState(&pod).State.Running != nil }), err
}

func (r *Runtime) createAuthority(ctx context.Context, c clusterKey) (*corev1.Secret, error) {
	authority, err := pki.NewAuthority(c.authorityName())
	if err != nil {
		return nil, err
	}
	pair, err := authority.Export()
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{ObjectMeta: c.meta(c.authorityName()), Type: corev1.SecretTypeTLS, Data: map[string][]byte{certKey: pair.CertPEM, keyKey: pair.KeyPEM}}
	return secret, r.client.Create(ctx, secret)
}

type leaf struct {
	certKey, keyKey string
	names           []string
}

func (r *Runtime) ensureLeaves(ctx context.Context, c clusterKey, secret *corev1.Secret, name, subject string, authority *pki.Authority, trust []byte, leaves ...leaf) error {
	data := map[string][]byte{trustKey: trust}
	for _, l := range leaves {
		pair := pki.KeyPair{CertPEM: secret.Data[l.certKey], KeyPEM: secret.Data[l.keyKey]}
		if !authority.IsCurrent(pair.CertPEM, pair.KeyPEM, l.names, time.Now()) || commonName(pair.CertPEM) != subject {
			var err error
			if pair, err = authority.Issue(subject, l.names); err != nil {
				return err
			}
		}
		data[l.certKey], data[l.keyKey] = pair.CertPEM, pair.KeyPEM
	}
	if maps.EqualFunc(data, secret.Data, bytes.Equal) {
		return nil
	}
	if secret.Data = data; !exists(secret) {
		secret.ObjectMeta, secret.Type = c.meta(name), corev1.SecretTypeTLS
	}
	if err := r.write(ctx, secret); err != nil {
		return fmt.Errorf("writing the Secret %s: %w", name, err)
	}
	return nil
}
