package agent

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
)

// advertised is a loopback address on which nothing is expected to listen.
const advertised = "127.83.14.9"

var (
	joinDefaults = &v1.Vacancy{Image: "mirror.example.com/etcd:3.6.5-1", Flags: map[string]string{"snapshot-count": "500"}}
	twoPeers     = []v1.Peer{{ID: "a1", PeerURL: "https://192.0.2.1:2380"}, {ID: "a2", PeerURL: "https://192.0.2.2:2380"}}
)

// newBlankHost is a node that has joined with no etcd, and of etcd's certificates has only the CA.
func newBlankHost(t *testing.T) *host {
	h := newHost(t)
	h.journal.Member = member{}
	h.must(errors.Join(os.Remove(h.manifestPath(etcdFile)), os.RemoveAll(filepath.Join(h.DataDir, "member")), os.RemoveAll(h.PKIDir)))
	h.Address = advertised

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.must(err)
	authority, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "etcd-ca"}, key)
	h.must(err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	h.must(err)
	h.write(h.pkiPath("ca.crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Raw})))
	h.write(h.pkiPath("ca.key"), string(keyPEM))
	return h
}

func (h *host) joinSpec(id string, config v1.MemberConfig, peers []v1.Peer) v1.EtcdMemberSpec {
	return v1.EtcdMemberSpec{Vacancy: joinDefaults, Instruction: &v1.Instruction{
		Sequence: h.journal.Sequence + 1, Task: v1.TaskJoin, Incarnation: h.journal.Incarnation, ClusterID: "c1", MemberID: id,
		PeerURL: "https://" + advertised + ":2380", Config: &config, Peers: peers,
	}}
}

// joinAs runs a join, and makes its preflight pass as the kubelet would.
func (h *host) joinAs(spec v1.EtcdMemberSpec) v1.EtcdMemberStatus {
	h.t.Helper()
	config := spec.Instruction.Config
	h.report(spec)
	if c := h.preflights[config.Revision]; c != nil && c.pod != nil {
		h.write(filepath.Join(h.PodLogsDir, h.Namespace+"_"+c.pod.Name+"-n1_uid", "etcd", "0.log"), "time stdout F etcd Version: "+config.Version+"\n")
	}
	return h.report(spec)
}

func TestJoinWritesWhatKubeadmWould(t *testing.T) {
	h := newBlankHost(t)
	planned := config("3.6.5", "log-level=warn")
	status := h.joinAs(h.joinSpec("a3", planned, twoPeers))

	expect(t, "the outcome", status.Outcome, v1.OutcomeDone)
	expect(t, "the member", status.MemberID, "a3")
	expect(t, "the configuration", status.Config, &planned)
	expect(t, "restarting", status.Restarting, false)
	expect(t, "it can bootstrap", status.Manifest.CanFound, false)
	expect(t, "the members that it lists", status.Manifest.InitialMembers, 3)
	expect(t, "the health URL", status.Manifest.HealthURL, "http://127.0.0.1:2381/health?exclude=NOSPACE")
	expectText(t, h.manifest(etcdFile), "image: "+joinDefaults.Image, "--snapshot-count=500", "--log-level=warn", "--name=n1",
		"--initial-cluster=n1=https://"+advertised+":2380,a1=https://192.0.2.1:2380,a2=https://192.0.2.2:2380",
		"--listen-client-urls=https://127.0.0.1:2379,https://"+advertised+":2379",
		"kubeadm.kubernetes.io/etcd.advertise-client-urls: https://"+advertised+":2379", "tier: control-plane", "name: etcd-data")

	roots, err := certutil.NewPool(h.pkiPath("ca.crt"))
	h.must(err)
	for name, address := range map[string]string{"server": "127.0.0.1", "peer": advertised, "healthcheck-client": ""} {
		pair, err := tls.LoadX509KeyPair(h.pkiPath(name+".crt"), h.pkiPath(name+".key"))
		h.must(err)
		_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: address, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		h.must(err)
		_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots})
		expect(t, name+" may serve", err == nil, address != "")
	}
}

func TestARecoverysFlagIsNamedAndNotPassedOn(t *testing.T) {
	survivor := newHost(t)
	survivor.write(survivor.manifestPath(etcdFile), strings.Replace(survivor.original, "--snapshot-count=10000", "--force-new-cluster", 1))
	expectText(t, survivor.report(v1.EtcdMemberSpec{}).Error, "--force-new-cluster")

	h := newBlankHost(t)
	spec := h.joinSpec("a3", config("3.6.5"), twoPeers)
	spec.Vacancy = &v1.Vacancy{Image: joinDefaults.Image, Flags: map[string]string{"force-new-cluster": "true", "unsafe-no-fsync": "true"}}
	expect(t, "the outcome", h.joinAs(spec).Outcome, v1.OutcomeDone)
	for name := range spec.Vacancy.Flags {
		expect(t, name, strings.Contains(h.manifest(etcdFile), name), false)
	}
}

func TestJoinWithNoModelTakesKubeadmsOwn(t *testing.T) {
	h := newBlankHost(t)
	spec := h.joinSpec("a3", config("3.5.36"), twoPeers)
	spec.Vacancy = &v1.Vacancy{}
	h.joinAs(spec)
	expectText(t, h.manifest(etcdFile), "image: registry.k8s.io/etcd:3.5.36-0", "--experimental-initial-corrupt-check=true")
}

func TestJoinFollowsThePeersUntilThereIsData(t *testing.T) {
	h := newBlankHost(t)
	spec := h.joinSpec("a3", config("3.6.5"), twoPeers)
	h.joinAs(spec)
	spec.Instruction.Peers = twoPeers[:1]
	h.report(spec)
	fewer := h.manifest(etcdFile)
	expectText(t, fewer, ":2380,a1=https://192.0.2.1:2380\n")
	expect(t, "restarting", h.report(spec).Restarting, false)

	h.writeData("3.6.0")
	spec.Instruction.Peers = twoPeers
	h.report(spec)
	expect(t, "the manifest", h.manifest(etcdFile), fewer)
}

func TestJoinIsRejected(t *testing.T) {
	for cause, spoil := range map[string]func(*host, *v1.Instruction){
		"cannot be issued":    func(h *host, _ *v1.Instruction) { h.must(os.Remove(h.pkiPath("ca.key"))) },
		"replaced or deleted": func(h *host, _ *v1.Instruction) { h.must(h.issueMissing("192.0.2.9")) },
		"would listen at":     func(_ *host, in *v1.Instruction) { in.PeerURL = "https://192.0.2.9:2380" },
		"and no data":         func(h *host, _ *v1.Instruction) { h.writeData("3.6.0") },
	} {
		t.Run(cause, func(t *testing.T) {
			h := newBlankHost(t)
			spec := h.joinSpec("a3", config("3.6.5"), twoPeers)
			spoil(h, spec.Instruction)
			status := h.joinAs(spec)
			expect(t, "the outcome", status.Outcome, v1.OutcomeRefused)
			expectText(t, status.Detail, cause)
			expect(t, "the manifest", h.manifest(etcdFile), "")
		})
	}
}

func TestSuccessorKeepsTheHostsEditsAndNoneOfItsData(t *testing.T) {
	h := newBlankHost(t)
	h.joinAs(h.joinSpec("a3", config("3.6.5"), twoPeers))
	h.writeData("3.6.0")
	h.write(h.manifestPath(etcdFile), strings.Replace(h.manifest(etcdFile), "memory: 100Mi", "memory: 8Gi", 1))
	log := filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_uid", "etcd", "0.log")
	h.write(log, "")

	decommission := v1.EtcdMemberSpec{Instruction: &v1.Instruction{Sequence: 2, Task: v1.TaskRetire, Incarnation: h.journal.Incarnation, ClusterID: "c1", MemberID: "a3"}}
	h.report(decommission)
	h.report(decommission)
	h.progress.data.since = time.Now().Add(-2 * quietFor)
	expect(t, "the data while the kubelet has the pod", h.report(decommission).Data, v1.DataPresent)
	h.must(os.Remove(log))
	expect(t, "the state", h.report(decommission).State, v1.StateAbsent)

	// A database alone counts as no data, but etcd would still open it.
	h.write(datadir.Database(h.DataDir), "stale")
	h.boot(h.Options)
	expect(t, "the member", h.joinAs(h.joinSpec("a4", config("3.6.5"), twoPeers)).MemberID, "a4")
	expectText(t, h.manifest(etcdFile), "memory: 8Gi")
	entries, err := os.ReadDir(h.DataDir)
	h.must(err)
	expect(t, "entries in the data directory", len(entries), 2)
	expectText(t, entries[0].Name(), "removed-a3-")
	expectText(t, entries[1].Name(), "removed-unknown-")
}

func TestDataIsMovedThoughItsManifestHasGone(t *testing.T) {
	h := newHost(t)
	h.must(os.Remove(h.manifestPath(etcdFile)))
	h.report(v1.EtcdMemberSpec{Instruction: &v1.Instruction{Sequence: 1, Task: v1.TaskRetire, Incarnation: h.journal.Incarnation, ClusterID: "c1", MemberID: "a1"}})
	status := h.waitOut()
	expect(t, "the outcome", status.Outcome, v1.OutcomeDone)
	expect(t, "the data", status.Data, v1.DataNone)
}

func TestHostOfATemporaryMemberIsBlankOnlyOnAQuorumsWord(t *testing.T) {
	h := newBlankHost(t)
	h.journal.Member.Unexplained = true
	expectText(t, h.report(v1.EtcdMemberSpec{}).Error, "an etcd has run here")
	expect(t, "the data", h.report(v1.EtcdMemberSpec{Vacancy: joinDefaults}).Data, v1.DataNone)
}
