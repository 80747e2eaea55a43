package platform

import (
	"context"
	"crypto/tls"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/pki"
)

// SourceCredentials add those of bootstrap.join to the manager's own.
type SourceCredentials struct {
	own, both *tls.Config
	// version is the Secret's.
	version string
}

// FillIn makes no obstacle of a fault, since the Secret may go once it has served.
func (c *SourceCredentials) FillIn(ctx context.Context, reader client.Reader, seen *Observation, key client.ObjectKey) {
	if key.Name == "" || seen.TLS == nil {
		return
	}
	var secret corev1.Secret
	err := reader.Get(ctx, key, &secret)
	if err == nil && (c.own != seen.TLS || c.version != secret.ResourceVersion) {
		*c = SourceCredentials{}
		if c.both, err = pki.WithClient(seen.TLS, secret.Data["ca.crt"], secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err == nil {
			c.own, c.version = seen.TLS, secret.ResourceVersion
		}
	}
	if apierrors.IsNotFound(err) {
		*c = SourceCredentials{}
	}
	if c.own == seen.TLS {
		seen.TLS = c.both
	} else {
		seen.JoinSecretError = fmt.Sprintf("%v; the Secret %s must hold ca.crt, tls.crt and tls.key", err, key)
	}
}
