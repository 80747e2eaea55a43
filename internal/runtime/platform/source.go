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

// SourceCredentials add the client certificate of spec.bootstrap.join to the controller's own credentials.
type SourceCredentials struct {
	own, both *tls.Config
	// version is the Secret's resource version.
	version string
}

// FillIn adds the Secret's credentials to the observation. An unusable Secret is no ObserveError, since the Secret
// may be deleted after the migration.
func (c *SourceCredentials) FillIn(ctx context.Context, reader client.Reader, observed *Observation, key client.ObjectKey) {
	if key.Name == "" || observed.TLS == nil {
		return
	}
	var secret corev1.Secret
	err := reader.Get(ctx, key, &secret)
	if err == nil && (c.own != observed.TLS || c.version != secret.ResourceVersion) {
		*c = SourceCredentials{}
		if c.both, err = pki.WithClient(observed.TLS, secret.Data["ca.crt"], secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err == nil {
			c.own, c.version = observed.TLS, secret.ResourceVersion
		}
	}
	if apierrors.IsNotFound(err) {
		*c = SourceCredentials{}
	}
	if c.own == observed.TLS {
		observed.TLS = c.both
	} else {
		observed.JoinSecretError = fmt.Sprintf("%v; the Secret %s must hold ca.crt, tls.crt and tls.key", err, key)
	}
}
