package pod

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/runtime/rotation"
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

// ensureCertificates issues the certificates that are missing or due, and updates the inventory.
func (r *Runtime) ensureCertificates(ctx context.Context, c clusterKey, plan plan.Plan, found *inventory) (err error) {
	s := found.secrets
	for _, secret := range []*corev1.Secret{s.server, s.client} {
		if c.isForeign(secret) {
			found.fault = platform.NameTaken("Secret", secret.Name)
			return nil
		}
	}
	if plan.Released && exists(s.client) {
		return nil
	}
	var is issuers
	if is, found.fault, err = r.findIssuers(ctx, c, plan, found.slots, s); is.both.Own == nil || err != nil {
		return err
	}
	if found.namedCA = is.namedCA; is.own == nil && (!exists(s.server) || !exists(s.client)) {
		found.fault = secretUnavailable("the Secret %s no longer holds the CA that the members use, so no certificate can be issued; restore that CA", is.source)
		return nil
	}

	names := []string{c.clientName(), c.clientName() + "." + c.Namespace, c.dnsName(c.clientName()), c.dnsName(c.clientName()) + ".cluster.local", "localhost", "127.0.0.1"}
	for _, slot := range found.slots {
		names = append(names, c.dnsName(slot.name()))
	}
	names = append(names, plan.ExtraSANs...)
	cas := map[string][]byte{trustKey: is.both.Alone().PEM()}
	if rotation.TrustedCAs(is.both) != "" || !found.slots.allTrust("") {
		cas[rotation.BothFile] = is.both.PEM()
	}
	// The server Secret goes first, because it records how far a rotation has come.
	if err := r.ensureLeaves(ctx, c, s.server, c.serverName(), c.peerName(s.server, found.slots), is, cas,
		leaf{certKey, keyKey, names, is.servingIssuer(found.slots, s, names)}, leaf{peerCertKey, peerKeyKey, nil, is.own}); err != nil {
		return err
	}
	err = r.ensureLeaves(ctx, c, s.client, c.clientName(), c.clientName(), is, map[string][]byte{trustKey: is.both.PEM()}, leaf{certKey, keyKey, nil, is.own})
	if err != nil || plan.CASecret != "" {
		return err
	}
	return r.tidyOwnCA(ctx, is.named, is.both, is.namedCA != "")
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

type leaf struct {
	certKey, keyKey string
	names           []string
	// issuer is nil if the pair must stay as it is, because its CA's key is not at hand.
	issuer *pki.Authority
}

// ensureLeaves gives a Secret these files of CAs, and current key pairs.
func (r *Runtime) ensureLeaves(ctx context.Context, c clusterKey, secret *corev1.Secret, name, subject string, is issuers, data map[string][]byte, leaves ...leaf) error {
	for _, l := range leaves {
		pair := pki.KeyPair{CertPEM: secret.Data[l.certKey], KeyPEM: secret.Data[l.keyKey]}
		if l.issuer != nil && (is.switched || !l.issuer.IsCurrent(pair.CertPEM, pair.KeyPEM, l.names, time.Now()) || commonName(pair.CertPEM) != subject) {
			var err error
			if pair, err = l.issuer.Issue(subject, l.names); err != nil {
				return err
			}
		}
		data[l.certKey], data[l.keyKey] = pair.CertPEM, pair.KeyPEM
	}
	if maps.EqualFunc(data, secret.Data, bytes.Equal) && secret.Annotations[caSecretAnnotation] == is.source && secret.Annotations[previousCASecretAnnotation] == is.previousSource {
		return nil
	}
	if secret.Data = data; !exists(secret) {
		secret.ObjectMeta, secret.Type = c.meta(name), corev1.SecretTypeTLS
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, caSecretAnnotation, is.source)
	if secret.Annotations[previousCASecretAnnotation] = is.previousSource; is.previousSource == "" {
		delete(secret.Annotations, previousCASecretAnnotation)
	}
	if err := r.write(ctx, secret); err != nil {
		return fmt.Errorf("writing the Secret %s: %w", name, err)
	}
	return nil
}
