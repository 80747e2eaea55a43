package controlplane

import (
	"crypto/tls"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/doctor"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

// apiClient is the API server's key pair for etcd, from the PKI directory.
const apiClient = "../apiserver-etcd-client"

// rebootExpired returns three nodes that have started with these certificates expired, so no connection is left from before.
func rebootExpired(t *testing.T, withStandby bool, names ...string) *plane {
	p := newPlane(t, 3)
	p.nodes[0].put("kept", "")
	for _, n := range p.nodes {
		n.cutPower()
	}
	for _, n := range p.nodes {
		must.Check(t, must.Have(p.authority.Issue("kube-apiserver-etcd-client", nil))(t).Write(n.PKIDir, apiClient))
		n.write(n.ManifestsDir, "kube-apiserver.yaml", strings.Replace(n.read(n.ManifestsDir, "kube-apiserver.yaml"),
			"[kube-apiserver,", "[kube-apiserver, --etcd-certfile="+filepath.Join(n.PKIDir, apiClient+".crt")+",", 1))
		for _, name := range names {
			n.expire(name)
		}
		n.start(withStandby)
	}
	for _, n := range p.nodes {
		workertest.Eventually(t, "etcd on "+n.Node+" has read its CA", func() bool {
			_, _, err := etcd.CertificateDates(t.Context(), n.Address+":"+manifest.PeerPort)
			return err == nil
		})
		_, err := tls.Dial("tcp", n.Address+":"+manifest.PeerPort, n.apiServerCredentials())
		if err == nil || !strings.Contains(err.Error(), "expired") {
			t.Fatalf("a connection to %s has ended with %v", n.Node, err)
		}
	}
	return p
}

func (n *node) apiServerCredentials() *tls.Config {
	return must.Have(pki.LoadClientTLS(filepath.Join(n.PKIDir, "ca.crt"), filepath.Join(n.PKIDir, apiClient+".crt"), filepath.Join(n.PKIDir, apiClient+".key")))(n.t)
}

func (n *node) renewal() []string {
	return []string{"renew-certificates", "--manifests-dir", n.ManifestsDir, "--state-dir", n.StateDir, "--pod-logs-dir", n.PodLogsDir}
}

func (n *node) renew() *command { return n.run(n.renewal()...) }

func (n *node) killRenewalAtTheStop() {
	const stage = "Stopping etcd"
	n.runUpTo(stage, n.renewal()).until(stage).kill()
}

// expectRenewed checks that every member has a quorum, and admits a new connection with the first node's files.
func (p *plane) expectRenewed() {
	for _, n := range p.nodes {
		workertest.Eventually(p.t, n.Node+" has a quorum in the same cluster", func() bool {
			client := etcd.NewClient(p.nodes[0].apiServerCredentials())
			defer client.Close()
			status := client.Probe(p.t.Context(), n.url(manifest.ClientPort))
			return status.HasQuorum && status.ClusterID == p.id
		})
	}
	client := p.nodes[0].keys()
	defer func() { _ = client.Close() }()
	expect(p.t, "the keys from before", must.Have(client.Get(p.t.Context(), "kept"))(p.t).Count, 1)
}

func TestExpiredCertificatesAreRenewedWithNoAgent(t *testing.T) {
	t.Parallel()
	p := rebootExpired(t, false, "server", "peer", "healthcheck-client", apiClient)
	n1 := p.nodes[0]
	found := n1.diagnose(1, "--local").has(doctor.Problem, doctor.Certificates, "server.crt, peer.crt, healthcheck-client.crt, apiserver-etcd-client.crt expired")
	found.offersNoRecovery()
	// The command in the report has every flag that this node needs.
	words := strings.Fields(regexp.MustCompile("`etcdplan (renew-certificates [^`]*)`").FindStringSubmatch(found.Next)[1])
	t.Log(n1.run(words...).ends(0, "server.crt", "peer.crt", "healthcheck-client.crt", "apiserver-etcd-client.crt", "Nothing needs a restart", "n2", "n3", "kubeadm certs renew"))
	for _, n := range p.nodes[1:] {
		n.renew().ends(0, "Nothing needs a restart")
	}
	p.expectRenewed()
	n1.renew().ends(0, "Nothing changed")
}

func TestAnExpiredCAIsSignedAgainOnEachNode(t *testing.T) {
	t.Parallel()
	p := rebootExpired(t, true, "server", "peer", apiClient, "ca")
	n1, n2, n3 := p.nodes[0], p.nodes[1], p.nodes[2]
	t.Log(n1.renew().ends(0, "ca.crt again with the same key", "the kubelet is starting them again"))

	// The standby finishes the restart.
	n2.killRenewalAtTheStop()

	// With no standby, the command finishes it, also after a reboot.
	n3.cutPower()
	n3.start(false)
	n3.killRenewalAtTheStop()
	n3.cutPower()
	n3.start(false)
	n3.renew().ends(0, "the kubelet is starting them again")

	p.expectRenewed()
	for _, n := range p.nodes {
		workertest.Eventually(t, "the API server of "+n.Node+" is back", func() bool { return n.endpoints() != "" })
	}
	n1.renew().ends(0, "Nothing changed")
}
