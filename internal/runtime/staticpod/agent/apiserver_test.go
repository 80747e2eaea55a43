package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAnAPIServersCertificatesAndFaultsAreKnown(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed", http.StatusInternalServerError)
	}))
	defer server.Close()
	h := newHost(t)
	h.api = server.Client()
	expiryWith := func(clientCertificate string) time.Time {
		h.write(h.manifestPath(apiServerFile), fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver}
spec: {containers: [{name: kube-apiserver, command: [kube-apiserver, --secure-port=%s, --etcd-certfile=%s]}]}`,
			must.Have(url.Parse(server.URL))(t).Port(), clientCertificate))
		return h.report(v1.EtcdMemberSpec{}).APIServer.CertificateNotAfter.Time
	}

	expect(t, "the expiry, with no view of the client certificate", expiryWith(h.pkiPath("not-mounted.crt")), server.Certificate().NotAfter)
	expect(t, "the expiry, with one", expiryWith(h.pkiPath("peer.crt")), must.Have(pki.LoadCertificate(h.pkiPath("peer.crt")))(t).NotAfter)
	expectText(t, h.otherAPIServersReady(t.Context(), &v1.Instruction{OtherAPIServers: []string{server.URL}}).Error(), "500", "[-]etcd failed")
}
