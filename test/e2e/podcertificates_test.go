//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// ageCertificate replaces the certificate in a Secret with a copy that is valid for the year before end.
func (c *testCluster) ageCertificate(authority *corev1.Secret, suffix string, end time.Time) {
	c.t.Helper()
	ca := must.Have(tls.X509KeyPair(authority.Data["tls.crt"], authority.Data["tls.key"]))(c.t)
	secret := c.secret(suffix)
	leaf := must.Have(tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"]))(c.t).Leaf
	leaf.NotBefore, leaf.NotAfter = end.AddDate(-1, 0, 0), end
	der := must.Have(x509.CreateCertificate(rand.Reader, leaf, ca.Leaf, leaf.PublicKey, ca.PrivateKey))(c.t)
	secret.Data["tls.crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	c.api(func(ctx context.Context, api client.Client) error { return api.Update(ctx, secret) })
}

// awaitServed waits until every member presents a certificate whose expiry time satisfies fits.
func (c *testCluster) awaitServed(fits func(end time.Time) bool) {
	c.t.Helper()
	config := c.asApplication()
	config.InsecureSkipVerify = true // The certificate may have expired.
	for name, pod := range c.memberPods() {
		// Any change to a pod makes its kubelet refresh the pod's Secrets at once, instead of within a minute.
		c.eventually(func() error {
			c.kubectlInNamespace("annotate", "--overwrite", "pod", pod.Name, "refreshed="+time.Now().Format(time.RFC3339))
			conn, err := (&tls.Dialer{Config: config}).DialContext(c.t.Context(), "tcp", pod.Status.PodIP+":2379")
			if err != nil {
				return err
			}
			end := conn.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter
			return errors.Join(conn.Close(), same("the certificate of "+name+" fits", fits(end), true))
		})
	}
}

func (c *testCluster) expectRenewal(t *testing.T, expectHealthy func()) {
	t.Helper()
	authority, undisturbed, noStep := c.secret("-ca"), c.samePods(), c.noNewStep()
	soon := time.Now().Add(24 * time.Hour)
	renewed := func(end time.Time) bool { return end.After(soon.AddDate(0, 6, 0)) }
	withdraw := func() {
		c.kubectlInNamespace("delete", "secret", authority.Name)
		c.awaitWaiting(v1.ReasonSecretUnavailable, authority.Name)
	}
	putBack := func() {
		authority.ResourceVersion, authority.UID = "", ""
		c.api(func(ctx context.Context, api client.Client) error { return api.Create(ctx, authority.DeepCopy()) })
	}

	finish := c.startWriting()
	withdraw()
	c.ageCertificate(authority, "-server", soon)
	c.ageCertificate(authority, "-client", soon)
	c.awaitServed(func(end time.Time) bool { return !renewed(end) })
	c.awaitWarning(v1.ReasonCertificateExpiring)
	putBack()
	c.awaitServed(renewed)
	expect(t, "the client's certificate is renewed", renewed(c.asApplication().Certificates[0].Leaf.NotAfter), true)
	expect(t, "writes that failed", finish().Failed, 0)
	must.Check(t, undisturbed())

	// A member that restarts with an expired certificate cannot rejoin, which is no reason to replace it.
	withdraw()
	c.ageCertificate(authority, "-server", time.Now().Add(-time.Hour))
	healthy := c.edit(automaticAfter(time.Second), flag(freeTextFlag, "waits"))
	member := c.oldestMember()
	c.kubectlInNamespace("delete", "pod", member+"-0")
	c.within(2*promptly, func() error {
		plan := c.plan()
		return errors.Join(noStep(), mentions(readyMessage(plan), "expired at"), mentions(plan.Status.Members[0].Message, "TLS"))
	})
	c.throughout(2*aWhile, noStep)
	c.edit(revertTo(healthy))
	putBack()
	c.awaitServed(renewed)
	expectHealthy()
	must.Check(t, noStep())
}
