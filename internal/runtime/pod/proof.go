package pod

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/rotation"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// certificatesAnnotation changes on a pod so that the kubelet updates the pod's Secret at once, and not within a minute.
const certificatesAnnotation = "etcdplan.dev/certificates"

// trustFile returns the key of the server Secret that has the CAs of a configuration.
func trustFile(config *v1.MemberConfig) string {
	if config.TrustedCAs != "" {
		return rotation.BothFile
	}
	return trustKey
}

// describeCAs returns the status of the server Secret's CAs, or nil if it has none.
func describeCAs(server *corev1.Secret) *v1.CertificatesStatus {
	both, err := pki.ParseTrust(server.Data[rotation.BothFile])
	if err != nil {
		if both, err = pki.ParseTrust(server.Data[trustKey]); err != nil {
			return nil
		}
	}
	status := rotation.Describe(both)
	if both.Previous != nil && pki.IssuedBy(both.Own[0], server.Data[peerCertKey]) {
		if status.Stage = v1.CAIssue; pki.IssuedBy(both.Own[0], server.Data[certKey]) {
			status.Stage = v1.CARetire
		}
	}
	return status
}

// admitCAs rejects a configuration with which the member could not talk to its peers.
func (m *member) admitCAs(ctx context.Context, config *v1.MemberConfig) error {
	if current := m.record.Config; current != nil && current.TrustedCAs == config.TrustedCAs {
		return nil
	}
	server, err := read[corev1.Secret](ctx, m.client, m.clusterKey, m.serverName())
	if err != nil {
		return err
	}
	return reject(runner.AdmitsCAs(describeCAs(server), config.TrustedCAs))
}

// prove checks with a new connection that the member has read its file of CAs, and accepts the client Secret. If
// serving is set, the member must also present that certificate.
func (m *member) prove(ctx context.Context, server *corev1.Secret, serving []byte) (unproven, err error) {
	secret, err := read[corev1.Secret](ctx, m.client, m.clusterKey, m.clientName())
	if err != nil {
		return nil, err
	}
	proof := rotation.Proof{Serving: serving, ClientURL: m.clientURL(), Client: pki.KeyPair{CertPEM: secret.Data[certKey], KeyPEM: secret.Data[keyKey]}}
	if proof.Trust, unproven = pki.ParseTrust(server.Data[trustFile(m.record.Config)]); unproven != nil {
		return unproven, nil
	}
	if !pki.IssuedBy(proof.Trust.Own[0], proof.Client.CertPEM) {
		return errors.New("the Secret " + m.clientName() + " has not been issued again yet"), nil
	}
	return proof.Check(ctx), nil
}

// proveRestart returns what a new connection does not show after a restart that has changed the member's CAs.
func (m *member) proveRestart(ctx context.Context) (unproven, err error) {
	if restart := m.record.Restart; restart == nil || restart.From.TrustedCAs == m.record.Config.TrustedCAs {
		return nil, nil
	}
	server, err := read[corev1.Secret](ctx, m.client, m.clusterKey, m.serverName())
	if err != nil {
		return nil, err
	}
	return m.prove(ctx, server, nil)
}

// describeCertificates returns the status of the member's CAs. During a rotation it connects once for each stage and each configuration.
func (m *member) describeCertificates(ctx context.Context, server *corev1.Secret) (*v1.CertificatesStatus, error) {
	status, was := describeCAs(server), m.reported.Certificates
	switch {
	case status == nil || (status.Next == nil && status.Previous == ""):
		return status, nil
	case !m.isCurrent() || !kube.IsReady(m.pod):
		status.Unproven = "etcd does not answer"
		return status, nil
	case was != nil && was.Unproven == "" && was.Stage == status.Stage && was.Previous == status.Previous && (was.Next == nil) == (status.Next == nil):
		return status, nil
	}

	unproven, err := m.prove(ctx, server, server.Data[certKey])
	if unproven == nil || err != nil {
		return status, err
	}
	status.Unproven = logs.PlainText(unproven.Error())
	if m.requeueWithin(waitInterval / 2); m.spec.Released || m.pod.Annotations[certificatesAnnotation] == server.ResourceVersion {
		return status, nil
	}
	before := m.pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&m.pod.ObjectMeta, certificatesAnnotation, server.ResourceVersion)
	return status, client.IgnoreNotFound(m.client.Patch(ctx, m.pod, client.MergeFrom(before)))
}
