//go:build e2e

package e2e

import (
	"crypto/tls"
	"net/http"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

// expectPeersOnly calls each member's peer port, as a member and as an application.
func (c *testCluster) expectPeersOnly() {
	c.t.Helper()
	data := c.secret("-server").Data
	asMember := must.Have(pki.ParseClientTLS(data["ca.crt"], data["peer.crt"], data["peer.key"]))(c.t)
	for name, pod := range c.memberPods() {
		admits := func(caller *tls.Config) bool {
			caller.ServerName = "localhost"
			request := must.Have(http.NewRequestWithContext(c.t.Context(), http.MethodGet, "https://"+pod.Status.PodIP+":2380/members", nil))(c.t)
			response, err := (&http.Transport{TLSClientConfig: caller, DisableKeepAlives: true}).RoundTrip(request)
			return err == nil && response.Body.Close() == nil
		}
		expect(c.t, name+" admits a member, and an application", []bool{admits(asMember), admits(c.asApplication())}, []bool{true, false})
	}
}
