//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/test/must"
)

// TestExpiredCertificates follows docs/guides/certificates.md on nodes that have rebooted with expired certificates. Their
// kubelets have never heard from an API server.
func TestExpiredCertificates(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	n1, ids := c.nodes[0], c.nodes[0].memberIDs()
	leaves := append(slices.Clone(leafCertificates), "../apiserver-etcd-client")

	expireAndRenew := func(t *testing.T, mark string, expired []string, says string) {
		t.Helper()
		c.kubectl("", "-n", "default", "create", "configmap", mark)
		c.rebootExpired(expired)

		report, err := n1.etcdplan("doctor")
		t.Logf("etcdplan doctor:\n%s", report)
		expect(t, "doctor finds no problem", err == nil, false)
		expectText(t, strings.Join(strings.Fields(report), " "), "Problem Certificates", "expired at", "`etcdplan renew-certificates`")

		began := time.Now()
		for _, n := range c.nodes {
			output := must.Have(n.etcdplan("renew-certificates"))(t)
			t.Logf("etcdplan renew-certificates on %s:\n%s", n.name, output)
			expectText(t, output, says)
		}
		c.credentials = n1.etcdCredentials()
		for _, n := range c.nodes {
			c.eventually(n.query)
			expect(t, "member IDs", n.memberIDs(), ids)
		}
		t.Logf("every API server answered after %s", time.Since(began).Round(time.Second))
		get(c, "default", mark, &corev1.ConfigMap{})
	}

	c.scenario("BeforeTheInstall", func(t *testing.T) {
		expireAndRenew(t, "before-the-install", leaves, "Nothing needs a restart")
	})

	c.scenario("TheCAHasExpiredToo", func(t *testing.T) {
		c.adopt()
		c.awaitStandbys()
		// The CA goes first, since an agent would renew the others under a valid CA.
		expireAndRenew(t, "expired-ca", append([]string{"ca"}, leaves...), "ca.crt again with the same key")
		// The data still says Ready, so only a new generation shows that the controller reaches the members.
		c.edit(func(s *spec) { s.Snapshots.Keep++ })
		expect(t, "healthy", c.awaitReady().Status.Healthy, "3/3")
		c.awaitOnlyKubeadmManifests()
	})
}

// rebootExpired lets the certificates expire on every node, and starts the nodes again.
func (c *testCluster) rebootExpired(names []string) {
	c.t.Helper()
	for _, n := range c.nodes {
		for _, name := range names {
			n.write(pkiDir+"/"+name+".crt", n.aged(name, time.Now().Add(-time.Hour)))
		}
		n.cutPower()
	}
	for _, n := range c.nodes {
		n.boot()
	}
	for _, n := range c.nodes {
		c.within(promptly, func() error {
			// With no quorum, etcd serves only its peer port.
			_, err := tls.Dial("tcp", strings.NewReplacer("https://", "", ":2379", ":2380").Replace(n.etcdURL), c.etcdTLS())
			return mentions(fmt.Sprint(err), "certificate has expired")
		})
	}
}
