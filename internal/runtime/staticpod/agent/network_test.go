package agent

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/sleep"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

const schedulerFile = "kube-scheduler.yaml"

// network is a control plane on loopback addresses. Each node's etcd is a real cluster of one member, which is all
// that fencing can tell of a cluster.
type network struct {
	t         *testing.T
	authority *pki.Authority
	port      uint16
	// nodes numbers the addresses. Networks share them, since each has its own ports.
	nodes int
}

func newNetwork(t *testing.T) *network {
	t.Parallel()
	port := must.Have(strconv.ParseUint(freeports.Reserve(t, 1)[0], 10, 16))(t)
	return &network{t: t, authority: must.Have(pki.NewAuthority("etcd-ca"))(t), port: uint16(port)}
}

// liveNode is a managed node whose etcd runs as its manifest says. Its API server has a manifest, but never runs.
type liveNode struct {
	*host
	self      v1.Peer
	clusterID string
	// endpoint is the API server's endpoint on loopback.
	endpoint        string
	apiServerBefore string
	binary          string
}

func (w *network) addNode() *liveNode {
	t := w.t
	n := &liveNode{host: newHost(t)}
	options := n.Options
	w.nodes++
	options.Address, options.PeerPort = fmt.Sprintf("127.0.77.%d", w.nodes), w.port
	options.Log = testr.New(t)
	n.boot(options)
	n.must(os.RemoveAll(filepath.Join(n.DataDir, "member")))
	pair := must.Have(w.authority.Issue("n1", []string{n.Address, "127.0.0.1"}))(t)
	n.write(n.pkiPath("ca.crt"), string(w.authority.CertPEM()))
	n.must(errors.Join(pair.Write(n.PKIDir, "healthcheck-client"), pair.Write(n.PKIDir, "server"), pair.Write(n.PKIDir, "peer")))

	free := func() string { return n.Address + ":" + freeports.Reserve(t, 1)[0] }
	n.self, n.endpoint = v1.Peer{Name: n.Address, PeerURL: "http://" + free(), ClientURL: "https://" + free()}, n.unusedURL()
	n.original = fmt.Sprintf(`# etcd
{apiVersion: v1, kind: Pod, metadata: {name: etcd, namespace: kube-system}, spec: {
  volumes: [{name: data, hostPath: {path: %[1]s}}],
  containers: [{name: etcd, image: "etcd:3.6.17", volumeMounts: [{name: data, mountPath: %[1]s}], command: [etcd, --data-dir=%[1]s,
    --name=%[2]s, "--listen-client-urls=%[3]s", "--advertise-client-urls=%[3]s", "--listen-peer-urls=%[4]s",
    "--initial-advertise-peer-urls=%[4]s", "--initial-cluster=%[2]s=%[4]s", --election-timeout=500, --heartbeat-interval=50,
    --cert-file=%[5]s/server.crt, --key-file=%[5]s/server.key, --trusted-ca-file=%[5]s/ca.crt]}]}}
`, n.DataDir, n.self.Name, n.self.ClientURL, n.self.PeerURL, n.PKIDir)
	n.write(n.manifestPath(etcdFile), n.original)
	n.write(n.manifestPath(schedulerFile), "# scheduler\n{kind: Pod, metadata: {name: kube-scheduler}, spec: {containers: [{name: kube-scheduler}]}}")
	n.useEndpoints(n.endpoint)
	n.runKubelet()
	n.clusterID = n.reportUntil(v1.EtcdMemberSpec{}, func(s v1.EtcdMemberStatus) bool { return s.ClusterID != "" }).ClusterID
	return n
}

func (n *liveNode) useEndpoints(list string) {
	n.apiServerBefore = fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  containers:
  - name: kube-apiserver
    image: kube-apiserver:v1.34.3
    command:
    - kube-apiserver
    - --secure-port=%s
    - --etcd-servers=%s
`, n.unusedURL()[len("https://127.0.0.1:"):], list)
	n.write(n.manifestPath(apiServerFile), n.apiServerBefore)
}

// runKubelet runs etcd's manifest as a kubelet does that has had no API server since it started: it never deletes
// the pod, and follows only the manifests that have the pod's UID. test/e2e has real kubelets.
func (n *liveNode) runKubelet() {
	const uid = "first"
	n.binary = must.Have(must.Have(etcdbin.Open())(n.t).Ensure(n.t.Context(), "3.6.17"))(n.t)
	host, original := n.Options, n.original
	var running sync.WaitGroup
	n.t.Cleanup(running.Wait)
	running.Go(func() {
		var process *child.Process
		var log string
		for runs := 0; ; {
			content, _ := os.ReadFile(host.manifestPath(etcdFile))
			pod, err := manifest.ParseProgram(content, manifest.Etcd)
			isPod := err == nil && (pod.Pod.UID == uid || string(content) == original)
			ended := !sleep.For(n.t.Context(), busyInterval/5)
			switch {
			case process != nil && (ended || (isPod && pod.Container.Image == manifest.NoImage)):
				process.Stop(0)
				process = nil
			case ended:
				return
			case process == nil && isPod && pod.Container.Image != manifest.NoImage:
				log = filepath.Join(host.PodLogsDir, "kube-system_etcd-n1_"+uid, pod.Container.Name, fmt.Sprint(runs, ".log"))
				// The log is there before etcd serves, since the agent finds the pod by its log.
				if err = fsutil.WriteAtomically(log, nil, private); err == nil {
					process, err = n.startProgram(pod)
				}
				if err != nil {
					n.t.Error(err)
					return
				}
				runs++
			case process != nil:
				// A running etcd writes to its log.
				_ = os.Chtimes(log, time.Now(), time.Now()) // a test may have removed the log
			}
		}
	})
}

// startProgram runs a manifest's etcd. It does not wait for the disk, so a busy disk fails no probe.
func (n *liveNode) startProgram(pod *manifest.Program) (*child.Process, error) {
	return child.Start(exec.Command(n.binary, slices.Concat(pod.Container.Command[1:], []string{"--unsafe-no-fsync"})...))
}

// files lists the manifests directory, but for the pods that a recovery leaves alone.
func (n *liveNode) files() []string {
	return slices.DeleteFunc(n.host.files(), func(name string) bool { return name == schedulerFile })
}

// connectToOthers starts the port, the greetings and the bridge.
func (n *liveNode) connectToOthers() {
	n.t.Cleanup(n.runBesideTicks(n.t.Context()))
	n.await("the port", func() bool { return listens(fmt.Sprintf("https://%s:%d", n.Address, n.PeerPort)) })
}

func (n *liveNode) await(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(busyInterval / 5) {
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting for %s on %s", what, n.Address)
		}
	}
}

// hasRecovered records that the node's cluster is a recovery of another cluster, whose nodes it knows.
func (n *liveNode) hasRecovered(number int64, replaced string, others ...*liveNode) *epoch {
	var nodes []node
	for _, other := range others {
		nodes = append(nodes, nodeOf(other.self))
	}
	e := n.newEpoch(v1.RecoveryReport{ClusterID: n.clusterID, Replaced: []string{replaced}}, []v1.Peer{n.self}, nodes)
	e.Epoch = number
	n.must(n.saveEpoch(e))
	return e
}

// clusterAt returns the cluster whose quorum a client finds at a URL, or "" if nothing listens there.
func (n *liveNode) clusterAt(clientURL string) (clusterID string) {
	n.t.Helper()
	client := etcd.NewClient(must.Have(pki.LoadClientTLS(n.pkiPath("ca.crt"), n.pkiPath("peer.crt"), n.pkiPath("peer.key")))(n.t))
	defer client.Close()
	n.await("a quorum at "+clientURL, func() bool {
		if answer := client.Probe(n.t.Context(), clientURL); answer.HasQuorum {
			clusterID = answer.ClusterID
		}
		return clusterID != "" || !listens(clientURL)
	})
	return clusterID
}

func (n *liveNode) awaitServing() {
	n.t.Helper()
	n.await("etcd", func() bool { return n.clusterAt(n.self.ClientURL) == n.clusterID })
}

// expectRejoining ticks until the node has no member, and checks that it has left its cluster for another. The agent
// restarts after each tick.
func (n *liveNode) expectRejoining(other *liveNode) {
	t, before := n.t, n.journal.Incarnation
	t.Helper()
	var status v1.EtcdMemberStatus
	n.await("the fence", func() bool {
		n.boot(n.Options)
		status = n.report(v1.EtcdMemberSpec{})
		return status.State == v1.StateAbsent
	})
	expect(t, "the status", []any{status.Error, status.ClusterID, status.Data, status.Recovered.ClusterID}, []any{"", "", v1.DataNone, other.clusterID})
	expect(t, "the incarnation has changed", status.Incarnation != before, true)
	expect(t, "the old etcd listens", listens(n.self.ClientURL), false)
	aside := must.Have(filepath.Glob(filepath.Join(n.DataDir, "before-restore-*", "snap", "db")))(t)
	expect(t, "copies of the old data", len(aside), 1)
	expect(t, "the manifests", n.files(), []string{rejoinFile, apiServerFile})
}
