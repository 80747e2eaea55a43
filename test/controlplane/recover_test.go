package controlplane

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

const question = "[y/N] "

var (
	all = flag.Bool("all", false, "run the slower scenarios too")
	mib = flag.Int64("mib", 4, "the size of the database that one node sends to another, in MiB")
)

func TestControlPlane(t *testing.T) {
	scenarios := map[string]func(*testing.T){
		"RecoverIsKilledAtEachStage": recoverIsKilledAtEachStage,
		"RecoverTakesTheBestLog":     recoverTakesTheBestLog,
		"RecoverYieldsToAQuorum":     recoverYieldsToAQuorum,
		"RestoreOnANewMachine":       restoreOnANewMachine,
	}
	if *all {
		maps.Copy(scenarios, map[string]func(*testing.T){
			"RecoverAsksFirst":              recoverAsksFirst,
			"RecoverForgetsEarlierStops":    recoverForgetsEarlierStops,
			"RecoverTakesANewerBackup":      recoverTakesANewerBackup,
			"RecoverPassesOverDamage":       recoverPassesOverDamage,
			"RestoreOnOneNodeIsEnough":      restoreOnOneNodeIsEnough,
			"RestoreWithPeersStopsThemAll":  restoreWithPeersStopsThemAll,
			"RestoreLeavesNoQuorumBehindIt": restoreLeavesNoQuorumBehindIt,
		})
	}
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t)
		})
	}
}

// loseTwo returns three nodes, of which the last two have lost their power. The first has the key "kept".
func loseTwo(t *testing.T) (n1, n2, n3 *node) {
	p := newPlane(t, 3)
	n1, n2, n3 = p.nodes[0], p.nodes[1], p.nodes[2]
	n1.put("kept", "")
	n2.cutPower()
	n3.cutPower()
	return n1, n2, n3
}

func recoverAsksFirst(t *testing.T) {
	n1, n2, n3 := loseTwo(t)
	before := n1.read(n1.ManifestsDir, "etcd.yaml")
	n1.begin("recover", "--yes").ends(2, "n1 (this node)", "may only be cut off", "add --stopped=")
	n1.begin("recover", "--stopped=n2,n3").ends(2, "add --yes")
	expect(t, "the manifest", n1.read(n1.ManifestsDir, "etcd.yaml"), before)

	missing := filepath.Join(t.TempDir(), "missing")
	t.Log(n1.begin("recover", "--stopped=n2,n3", missing).until(question).answer("yes").ends(0,
		"The most complete data is the log of n1", "Writes that only the other members had", missing+", which cannot be read", "before-restore-", "Bring back n"))
	n1.expectNewCluster("kept")
	expect(t, "the API server's endpoints", n1.endpoints(), n1.url(manifest.ClientPort))

	n2.boot()
	n3.boot()
	n2.expectRejoining(n1)
	n3.expectRejoining(n1)
	expect(t, "backup directories on n2", n2.backupDirs(), 1)
	n2.begin("recover", "--yes").ends(2, "etcd on n1 has a quorum")
}

func recoverIsKilledAtEachStage(t *testing.T) {
	n1, _, _ := loseTwo(t)
	arguments := []string{"recover", "--yes", "--stopped=n2,n3"}
	for _, stage := range []string{"Stopping", "Asking the nodes again", "Reading the log", "Preparing"} {
		n1.killAt(stage, arguments...)
	}
	// This is what a kill between the two renames leaves.
	n1.cutPower()
	note := strings.Replace(n1.read(n1.StateDir, "restore.json"), "{", fmt.Sprintf(`{"aside": %q,`, filepath.Join(n1.DataDir, "before-restore-1")), 1)
	n1.write(n1.StateDir, "restore.json", strings.Replace(note, `"token": ""`, `"token": "other"`, 1))
	must.Check(t, os.Rename(filepath.Join(n1.DataDir, "member"), filepath.Join(n1.DataDir, "before-restore-1")))
	n1.boot()

	n1.killAt("Starting etcd", arguments...)
	n1.begin(arguments...).ends(0)
	n1.expectNewCluster("kept")
	recovered := n1.probe().ClusterID

	// The new cluster's only member is no lost cluster while it starts.
	n1.cutPower()
	again := n1.begin(arguments...).until("Waiting for etcd")
	n1.boot()
	again.ends(0, "Nothing changed")
	expect(t, "the cluster", n1.awaitQuorum().ClusterID, recovered)
	expect(t, "backup directories", n1.backupDirs(), 1)
}

func recoverForgetsEarlierStops(t *testing.T) {
	n1, n2, n3 := loseTwo(t)
	for _, n := range []*node{n2, n3} {
		n.loseData()
		must.Check(t, os.Remove(filepath.Join(n.ManifestsDir, "etcd.yaml")))
		n.boot()
	}
	n1.killAt("Reading the log", "recover", "--yes")

	// Nothing shows whether a person has since restored a cluster on them.
	n2.cutPower()
	n3.cutPower()
	n1.begin("recover", "--yes").ends(2, "may only be cut off")
	n1.begin("recover", "--yes", "--stopped=n2,n3").ends(0)
	n1.expectNewCluster("kept")
}

func recoverTakesTheBestLog(t *testing.T) {
	p := newPlane(t, 4)
	n1, n2 := p.nodes[0], p.nodes[1]
	client := n1.keys()
	fill.Etcd(t, client, *mib<<20, fill.ObjectSize)
	must.Check(t, client.Close())
	n1.put("early", "")
	n1.cutPower()
	n2.put("late", "")
	for _, n := range p.nodes[1:] {
		n.cutPower()
	}
	// n1 must not catch up.
	must.Check(t, os.Rename(filepath.Join(n2.ManifestsDir, "etcd.yaml"), filepath.Join(n2.StateDir, "etcd.yaml")))
	n1.boot()
	n2.boot()

	n1.begin("recover", "--yes").ends(0, "The most complete data is the log of n2", "No acknowledged write", "The plan adds n2")
	expect(t, "the API server was ready", n1.apiRequests.Load() > forbiddenRequests, true)
	n1.expectNewCluster("early", "late")
	n2.expectRejoining(n1)
}

func recoverTakesANewerBackup(t *testing.T) {
	p := newPlane(t, 3)
	n1, n2, n3 := p.nodes[0], p.nodes[1], p.nodes[2]
	n1.put("early", "")
	n1.cutPower()
	for range 10 {
		n2.put("late", "")
	}
	backups := t.TempDir()
	n2.saveSnapshot(backups)
	n2.cutPower()
	n3.cutPower()
	n1.write(n1.StateDir, "journal.json", fmt.Sprintf(`{"format": 1, "incarnation": "first", "managed": true, "backupLocation": %q}`, backups))
	n1.boot()

	n1.begin("recover", "--yes", "--stopped=n2").ends(0, "The most complete data is the backups in "+backups, "Every write since that point")
	n1.expectNewCluster("early", "late")
}

func recoverPassesOverDamage(t *testing.T) {
	p := newPlane(t, 3)
	n1, n2, n3 := p.nodes[0], p.nodes[1], p.nodes[2]
	snapshots := filepath.Join(n2.StateDir, "snapshots")
	n1.put("first", "")
	n2.saveSnapshot(snapshots)
	n1.put("second", "a value to damage")
	newer := filepath.Base(n2.saveSnapshot(snapshots))
	n2.write(snapshots, newer, strings.ReplaceAll(n2.read(snapshots, newer), "a value to damage", "a value of damage"))
	n1.put("third", "")
	for _, n := range p.nodes {
		n.cutPower()
		n.loseData()
	}
	for _, n := range []*node{n1, n2} {
		n.write(n.ManifestsDir, "etcd.yaml", strings.Replace(n.read(n.ManifestsDir, "etcd.yaml"), "- --name=", "- --initial-cluster-state=existing\n    - --name=", 1))
		n.boot()
	}

	n1.begin("recover").until(newer).until(question).answer("y").until("cannot be used").until(question).answer("y").ends(0, "it has no data", "at least 1 revision was given up")
	n1.expectNewCluster("first")
	n3.boot()
	n3.expectRejoining(n1)
}

func recoverYieldsToAQuorum(t *testing.T) {
	n1, n2, _ := loseTwo(t)
	arguments := []string{"recover", "--stopped=n2,n3"}

	// The quorum comes and goes during the question.
	asking := n1.begin(arguments...).until(question)
	n2.boot()
	n1.put("meanwhile", "")
	n2.cutPower()
	asking.answer("y").ends(2, "has had a quorum since the survey")

	// The quorum returns without this node, which an interrupted run has stopped.
	n1.killAt("Reading the log", append(arguments, "--yes")...)
	n2.boot()
	n1.plane.nodes[2].boot()
	n2.awaitQuorum()
	n1.begin(append(arguments, "--yes")...).ends(2, "has a quorum", "have been started again")
	expect(t, "the cluster", n1.awaitQuorum().ClusterID, n1.plane.id)
	expect(t, "backup directories", n1.backupDirs(), 0)
	expect(t, "the note", n1.read(n1.StateDir, "restore.json"), "")
}

// savedBetweenWrites returns a working cluster, and a snapshot that has only the first of its two keys.
func savedBetweenWrites(t *testing.T) (p *plane, saved string) {
	p = newPlane(t, 3)
	p.nodes[0].put("before", "")
	saved = p.nodes[0].saveSnapshot(t.TempDir())
	p.nodes[0].put("later", "")
	return p, saved
}

func restoreOnOneNodeIsEnough(t *testing.T) {
	p, saved := savedBetweenWrites(t)
	n1, n2, n3 := p.nodes[0], p.nodes[1], p.nodes[2]
	n1.cutPower()
	n1.begin("restore", saved).ends(2, "has a quorum", "add --force")
	n1.boot()

	n1.killAt("Starting etcd", "restore", saved, "--force")
	t.Log(n1.begin("restore", saved, "--force").ends(0, "before-restore-", "The plan adds n2, n3"))
	n1.expectNewCluster("before")
	n2.expectRejoining(n1)
	n3.expectRejoining(n1)
	n1.begin("restore", saved).ends(0, "Nothing changed")

	// A node that has given its member up can be restored too.
	n1.cutPower()
	n2.begin("restore", saved).ends(0)
	n2.expectNewCluster("before")
	expect(t, "the second restore is ahead of the first", n2.probe().Revision > 2_000_000_000, true)
}

func restoreWithPeersStopsThemAll(t *testing.T) {
	p, saved := savedBetweenWrites(t)
	n1, n2, n3 := p.nodes[0], p.nodes[1], p.nodes[2]
	arguments := []string{"restore", saved, "--force"}
	for _, n := range p.nodes {
		arguments = append(arguments, "--peer="+n.Node+"="+n.url(manifest.PeerPort))
	}
	n1.begin(arguments...).ends(0, "Run the same command on n2, n3")
	n2.begin(arguments...).ends(0)
	restored := n1.awaitQuorum().ClusterID
	expect(t, "the API server of n3 runs beside the new cluster", n3.endpoints() != "", false)

	n3.begin(arguments...).ends(0)
	for _, n := range p.nodes {
		status := n.awaitQuorum()
		expect(t, "the cluster of "+n.Node, status.ClusterID, restored)
		expect(t, "members", len(status.Members), 3)
		expect(t, "backup directories", n.backupDirs(), 1)
	}
	expect(t, "the API server's endpoints", strings.Count(n1.endpoints(), "https://"), 3)
}

func restoreLeavesNoQuorumBehindIt(t *testing.T) {
	p, saved := savedBetweenWrites(t)
	n1, n2, n3 := p.nodes[0], p.nodes[1], p.nodes[2]
	for _, n := range []*node{n2, n3} {
		n.cutPower()
		n.start(false)
	}
	n1.awaitQuorum()
	n2.awaitQuorum()
	n3.awaitQuorum()
	n1.begin("restore", saved, "--force", "--stopped=n2,n3").ends(2, "where no agent stops it", "--peer")
	expect(t, "the cluster", n1.awaitQuorum().ClusterID, p.id)

	// A script from before --stopped goes on.
	n2.cutPower()
	n3.cutPower()
	n1.begin("restore", saved).ends(0, "No answer comes from n")
	n1.expectNewCluster("before")
	n2.boot()
	n2.expectRejoining(n1)
}

// stored returns an object as the API server stores it.
func stored(t *testing.T, object interface{ Marshal() ([]byte, error) }) string {
	return "k8s\x00" + string(must.Have((&runtime.Unknown{Raw: must.Have(object.Marshal())(t)}).Marshal())(t))
}

func restoreOnANewMachine(t *testing.T) {
	p := newPlane(t, 1)
	old := p.nodes[0]
	must.Check(t, os.Remove(filepath.Join(old.ManifestsDir, "kube-apiserver.yaml")))
	old.put("kept", "")
	bare := old.saveSnapshot(t.TempDir())
	mirror := must.Have(manifest.Parse([]byte(old.read(old.ManifestsDir, "etcd.yaml"))))(t)
	mirror.ObjectMeta = metav1.ObjectMeta{Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}}
	old.put("/registry/pods/kube-system/etcd-n1", stored(t, mirror))
	// The member list in a bucket's point lacks the members that have joined since its snapshot.
	joined := p.newMachine()
	mirror.Spec.Containers[0].Command = []string{"etcd", "--name=" + joined.Node, "--initial-advertise-peer-urls=" + joined.url(manifest.PeerPort)}
	old.put("/registry/pods/kube-system/etcd-n2", stored(t, mirror))
	old.put("/registry/etcdplan.dev/etcdmembers/etcdplan-system/n1", fmt.Sprintf(`{"status": {"clusterID": %q, "manifest": {}}}`, p.id))
	old.put("/registry/etcdplan.dev/etcdmembers/default/store-0", `{"status": {"clusterID": "in-pods"}}`)
	old.put("/registry/configmaps/kube-system/kubeadm-config", stored(t, &corev1.ConfigMap{Data: map[string]string{"ClusterConfiguration": `
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.com:6443
etcd: {local: {serverCertSANs: [etcd.example.com]}}
apiServer:
  extraArgs: [{name: etcd-servers, value: "` + old.url(manifest.ClientPort) + `"}]
  extraVolumes: [{name: encryption, hostPath: /nonexistent/encryption.yaml}]
`}}))
	saved := old.saveSnapshot(t.TempDir())

	machine := p.newMachine()
	copied := must.Have(p.authority.Issue(old.Node, []string{old.Node, old.Address}))(t)
	for _, name := range []string{"server", "peer", "../apiserver"} {
		must.Check(t, copied.Write(machine.PKIDir, name))
	}
	machine.write(machine.PKIDir, "../ca.key", "")
	flags := []string{"--node=" + machine.Node, "--address=" + machine.Address}
	machine.begin(append(flags, "restore", bare)...).ends(2, "give --etcd-version")
	machine.begin(append(flags, "restore", saved, "--force")...).ends(2, "this machine is not a part of its cluster")

	old.cutPower()
	machine.killAt("Moving", append(flags, "restore", saved)...)
	config := filepath.Join(machine.StateDir, "kubeadm-init.yaml")
	steps := []string{"/nonexistent/encryption.yaml", "api.example.com:6443", "v1.34.3, run: kubeadm init --config " + config}
	t.Log(machine.begin(append(flags, "restore", saved)...).ends(0, steps...))
	machine.begin(append(flags, "restore", saved)...).ends(0, append(steps, "Nothing changed")...)

	for _, part := range []string{"value: " + machine.url(manifest.ClientPort) + "\n", "advertiseAddress: " + machine.Address, "name: n3"} {
		expect(t, "kubeadm's configuration has "+part, strings.Contains(machine.read("", config), part), true)
	}
	expect(t, "the manifest has the old flags", strings.Contains(machine.read(machine.ManifestsDir, "etcd.yaml"), "--election-timeout=500"), true)
	expect(t, "the old API server's certificate is in kubeadm's way", machine.read(machine.PKIDir, "../apiserver.crt") != "", false)
	must.Check(t, must.Have(pki.LoadCertificate(filepath.Join(machine.PKIDir, "server.crt")))(t).VerifyHostname("etcd.example.com"))
	expect(t, "a late member will be fenced", strings.Contains(machine.read(machine.StateDir, "epoch.json"), `"`+joined.Address+`"`), true)
	expect(t, "a cluster in pods is replaced", strings.Contains(machine.read(machine.StateDir, "epoch.json"), "in-pods"), false)

	// The agent comes with the restored cluster.
	machine.write(machine.StateDir, "journal.json", `{"format": 1, "incarnation": "new", "managed": true}`)
	machine.boot()
	machine.expectNewCluster("kept")
	old.boot()
	workertest.Eventually(t, "the old node has given its member up", func() bool { return old.backupDirs() == 1 })
	workertest.Eventually(t, "the agent has adopted the restore", func() bool { return machine.read(machine.StateDir, "restore.json") == "" })
}
