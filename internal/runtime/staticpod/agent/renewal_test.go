package agent

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	aDay = 24 * time.Hour
	// apiClient is the API server's key pair for etcd, from the PKI directory.
	apiClient = "../apiserver-etcd-client"
)

// newSigningHost returns a host with the CA's key, and an API server that has a certificate for etcd.
func newSigningHost(t *testing.T) *host {
	h := newHost(t)
	authority := must.Have(pki.NewAuthority("etcd-ca"))(t)
	h.must(must.Have(authority.Export())(t).Write(h.PKIDir, "ca"))
	for _, name := range []string{"server", "peer", "healthcheck-client", apiClient} {
		h.must(must.Have(authority.Issue(filepath.Base(name), []string{"n1", "127.0.0.1"}))(t).Write(h.PKIDir, name))
	}
	_, port, _ := strings.Cut(h.unusedURL(), "127.0.0.1:")
	h.write(h.manifestPath(apiServerFile), `---
{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver, namespace: kube-system}, spec: {
  volumes: [{name: pki, hostPath: {path: `+filepath.Dir(h.PKIDir)+`}}],
  containers: [{name: kube-apiserver, image: api, volumeMounts: [{name: pki, mountPath: /certs}], command: [kube-apiserver,
    --secure-port=`+port+`, --etcd-cafile=/certs/pki/ca.crt, --etcd-certfile=/certs/apiserver-etcd-client.crt]}]}}`)
	return h
}

// pair fails unless the certificate fits its key.
func (h *host) pair(name string) tls.Certificate {
	return must.Have(tls.LoadX509KeyPair(h.pkiPath(name+".crt"), h.pkiPath(name+".key")))(h.t)
}

// redate makes certificates valid for a year that ends this long from now.
func (h *host) redate(end time.Duration, names ...string) {
	for _, name := range names {
		ca, cert := h.pair("ca"), h.pair(name).Leaf
		cert.NotBefore, cert.NotAfter = time.Now().Add(end-365*aDay), time.Now().Add(end)
		signed := must.Have(x509.CreateCertificate(rand.Reader, cert, ca.Leaf, cert.PublicKey, ca.PrivateKey))(h.t)
		h.write(h.pkiPath(name+".crt"), string(must.Have(certutil.EncodeCertificates(&x509.Certificate{Raw: signed}))(h.t)))
	}
}

func (h *host) pkiFile(file string) string {
	return string(must.Have(os.ReadFile(h.pkiPath(file)))(h.t))
}

func (h *host) runRenewal(trustClock bool) (Renewed, error) {
	return RenewCertificates(h.t.Context(), h.Options, Renewal{TrustClock: trustClock, Progress: func(string) {}})
}

// expectRenewal expects a run to succeed, and to renew exactly these leaves.
func (h *host) expectRenewal(trustClock bool, files ...string) Renewed {
	h.t.Helper()
	renewed := must.Have(h.runRenewal(trustClock))(h.t)
	var got []string
	for _, leaf := range renewed.Leaves {
		got = append(got, filepath.Base(leaf.Path))
	}
	expect(h.t, "the renewed files", got, files)
	return renewed
}

func (h *host) expectNoRenewal(parts ...string) {
	h.t.Helper()
	renewed, err := h.runRenewal(false)
	if err == nil || renewed.CA != nil || len(renewed.Leaves) > 0 || renewed.Restarted {
		h.t.Fatalf("got %+v and the error %v", renewed, err)
	}
	expectText(h.t, err.Error(), parts...)
}

func (h *host) expectValid(names ...string) {
	h.t.Helper()
	roots := must.Have(certutil.NewPool(h.pkiPath("ca.crt")))(h.t)
	for _, name := range names {
		must.Have(h.pair(name).Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "n1"}))(h.t)
	}
}

func TestARenewalTakesWhatHasExpiredOrIsDue(t *testing.T) {
	h := newSigningHost(t)
	h.redate(-aDay, "server", apiClient)
	h.redate(30*aDay, "peer")
	former := h.pkiFile("server.crt")

	renewed := h.expectRenewal(false, "server.crt", "peer.crt", "apiserver-etcd-client.crt")
	h.expectValid("server", "peer", apiClient)
	expect(t, "a restart", renewed.Restarted, false)
	copies := must.Have(filepath.Glob(filepath.Join(renewed.FormerDir, "*Z-server.crt")))(t)
	expect(t, "the copy", string(must.Have(os.ReadFile(copies[0]))(t)), former)
	h.expectRenewal(false)
}

func TestNoRenewalOutlastsACAThatIsStillValid(t *testing.T) {
	h := newSigningHost(t)
	h.redate(10*aDay, "ca")
	h.redate(-aDay, "server")
	renewed := h.expectRenewal(false, "server.crt")
	expect(t, "the expiry", renewed.Leaves[0].NotAfter, renewed.ExpiringCA.NotAfter)
	h.expectRenewal(false)
}

func TestAnExpiredCAIsSignedAgain(t *testing.T) {
	t.Parallel()
	h := newSigningHost(t)
	h.redate(-aDay, "ca", "server")
	old, other := h.pair("ca").Leaf, string(must.Have(pki.NewAuthority("other"))(t).CertPEM())
	h.write(h.pkiPath("ca.crt"), h.pkiFile("ca.crt")+other)

	expect(t, "a restart", h.expectRenewal(false, "server.crt").Restarted, true)
	h.expectValid("server", "peer")
	extended := h.pair("ca").Leaf
	expect(t, "what the CA keeps", []any{extended.RawSubject, extended.SubjectKeyId, extended.Extensions, extended.NotBefore},
		[]any{old.RawSubject, old.SubjectKeyId, old.Extensions, old.NotBefore})
	expect(t, "the other CA follows", strings.HasSuffix(h.pkiFile("ca.crt"), other), true)
	expect(t, "the manifests", h.files(), []string{etcdFile, apiServerFile})
	expect(t, "a second restart", h.expectRenewal(false).Restarted, false)
}

func TestAnInterruptedRestartIsFinished(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(*host){
		"by the command": func(h *host) { expect(h.t, "a restart", h.expectRenewal(false).Restarted, true) },
		"by the agent":   func(h *host) { h.must(h.followStop(h.t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newSigningHost(t)
			h.redate(-aDay, "ca")
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			_, err := RenewCertificates(ctx, h.Options, Renewal{Progress: func(string) {}})
			expect(t, "the interruption", errors.Is(err, context.Canceled), true)
			expect(t, "the manifests", h.files(), []string{stopFile})
			expect(t, "what doctor is told", h.inspectHold().Command, "renew-certificates")

			finish(h)
			expect(t, "the manifests", h.files(), []string{etcdFile, apiServerFile})
			expect(t, "etcd's manifest", h.manifest(etcdFile), h.original)
		})
	}
}

func TestARestartWaitsUntilItCanHelp(t *testing.T) {
	t.Parallel()
	h := newSigningHost(t)
	h.redate(-aDay, "ca", "server", "peer")
	h.write(h.pkiPath("../copy.crt"), h.pkiFile("ca.crt"))
	h.write(h.manifestPath(apiServerFile), strings.Replace(h.manifest(apiServerFile), "pki/ca.crt", "copy.crt", 1))
	server := h.pkiFile("server.crt")
	h.write(h.pkiPath("server.crt"), "damaged")

	_, err := h.runRenewal(false)
	expectText(t, textOf(err), "server.crt", "put the file back", "run the command again")
	h.expectValid("peer")

	h.write(h.pkiPath("server.crt"), server+h.pkiFile("server.key"))
	h.expectNoRenewal("also holds a key")

	h.write(h.pkiPath("server.crt"), server)
	_, err = h.runRenewal(false)
	expectText(t, textOf(err), "its own copy of the expired CA")
	expect(t, "the manifests", h.files(), []string{restartDueFile, etcdFile, apiServerFile})

	h.write(h.pkiPath("../copy.crt"), h.pkiFile("ca.crt"))
	expect(t, "a restart", h.expectRenewal(false).Restarted, true)
}

func TestARenewalDoesNotStartWhatARecoveryHasStopped(t *testing.T) {
	t.Parallel()
	h := newSigningHost(t)
	h.redate(-aDay, "ca", apiClient)
	h.must(h.stopNode(t.Context(), "n2"))
	expect(t, "held", h.expectRenewal(false, "apiserver-etcd-client.crt").Held, true)
	expect(t, "the manifests", h.files(), []string{stopFile})
	expect(t, "who holds the node", h.inspectHold().By, "n2")
}

func TestARenewalNamesWhatItCannotSign(t *testing.T) {
	h := newSigningHost(t)
	h.redate(-aDay, "peer")
	key := h.pkiFile("ca.key")
	h.must(os.Remove(h.pkiPath("ca.key")))
	h.expectNoRenewal("the CA is external", "names: "+h.pkiPath("peer.crt")+". Nothing needs a restart")

	h.write(h.pkiPath("ca.key"), key)
	h.redate(-aDay, "ca")
	h.must(os.Remove(h.pkiPath("ca.key")))
	h.expectNoRenewal(h.pkiPath("ca.crt")+", "+h.pkiPath("peer.crt"), "restart etcd and the API server")

	h.write(h.pkiPath("ca.key"), h.pkiFile("peer.key"))
	h.expectNoRenewal("put the CA's own ca.key back")

	// Another CA has signed this one.
	h.write(h.pkiPath("ca.crt"), h.pkiFile("peer.crt"))
	h.expectNoRenewal("intermediate CA", h.pkiPath("ca.crt"))
	expect(t, "the manifests", h.files(), []string{etcdFile, apiServerFile})

	h.DataDir = t.TempDir()
	h.expectNoRenewal("was given --data-dir")
}

func TestARenewalDoubtsTheClock(t *testing.T) {
	h := newSigningHost(t)
	h.redate(500*aDay, "server")
	h.expectNoRenewal("server.crt is valid only from", "timedatectl", "--trust-clock")
	h.expectRenewal(true, "server.crt")
	h.expectValid("server")

	h.redate(-400*aDay, "server", "peer", "healthcheck-client")
	h.expectNoRenewal("over a year ago")

	// This node's member is at 127.0.0.1.
	memberAt := func(offset time.Duration) v1.Peer {
		server := httptest.NewTLSServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
			response.Header().Set("Date", time.Now().Add(offset).UTC().Format(http.TimeFormat))
		}))
		t.Cleanup(server.Close)
		return v1.Peer{ClientURL: strings.Replace(server.URL, "127.0.0.1", "localhost", 1)}
	}
	h.must(writeJSON(h.rosterPath(), roster{Members: []v1.Peer{memberAt(-time.Hour)}}))
	h.expectNoRenewal("the clock of the member at localhost says")
	h.must(writeJSON(h.rosterPath(), roster{Members: []v1.Peer{memberAt(-time.Hour), memberAt(0)}}))
	h.expectRenewal(false, "server.crt", "peer.crt", "healthcheck-client.crt")
}
