package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/sleep"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAReplacedNodeIsToldAndRejoins(t *testing.T) {
	w := newNetwork(t)
	recovered, old := w.addNode(), w.addNode()
	// The old cluster has gained a node that the recovery knows nothing of.
	old.must(old.noteCaller(node{Name: "later", Address: "127.0.0.1"}))
	recovered.hasRecovered(1, old.clusterID, old)
	old.connectToOthers()
	recovered.connectToOthers()

	old.expectRejoining(recovered)
	expect(t, "the API server's manifest", old.manifest(apiServerFile), old.apiServerBefore)
	expect(t, "the cluster behind the API server's endpoint", old.clusterAt(old.endpoint), recovered.clusterID)
	expect(t, "the base of the next member's manifest", string(old.journal.Former.Content), old.original)
	expect(t, "the later node is known", slices.Contains(old.loadEpoch().Former, node{Name: "later", Address: "127.0.0.1"}), true)
	recovered.awaitServing()

	old.joinBehindTheRelay(recovered)
}

// joinBehindTheRelay makes the node a voter of another node's cluster, while a client uses the API server's endpoint.
func (n *liveNode) joinBehindTheRelay(other *liveNode) {
	t := n.t
	connect := func(endpoint string) *clientv3.Client {
		client := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, TLS: n.credentials, Logger: zap.NewNop()}))(t)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	servedBy := func(client *clientv3.Client, within time.Duration) uint64 {
		ctx, cancel := context.WithTimeout(t.Context(), within)
		defer cancel()
		if answer, err := client.Get(ctx, "key"); err == nil {
			return answer.Header.MemberId
		}
		return 0
	}
	apiServer, voter := connect(n.endpoint), connect(other.self.ClientURL)
	voterID := servedBy(voter, time.Minute)
	expect(t, "the member that serves at first", servedBy(apiServer, time.Minute), voterID)

	learnerID := must.Have(voter.MemberAddAsLearner(t.Context(), []string{n.self.PeerURL}))(t).Member.ID
	learner := strings.NewReplacer("--listen-client-urls=", "--listen-client-urls="+n.endpoint+",",
		`"--initial-cluster=`, `--initial-cluster-state=existing, "--initial-cluster=`+other.self.Name+"="+other.self.PeerURL+",").Replace(n.original)
	n.write(n.manifestPath(etcdFile), learner)
	n.await("the relay to give the port up", func() bool { return !listens(n.endpoint) })
	process := must.Have(n.startProgram(must.Have(manifest.ParseProgram([]byte(learner), manifest.Etcd))(t)))(t)
	t.Cleanup(func() { process.Stop(0) })
	n.await("the learner", func() bool { return n.etcd.Probe(t.Context(), n.self.ClientURL).Learner })
	expect(t, "the member that serves beside the learner", servedBy(apiServer, time.Minute), voterID)
	if canListenBesideEtcd() {
		n.await("a new connection to pass the learner", func() bool { return servedBy(connect(n.endpoint), apiServerTimeout) == voterID })
	}

	n.await("the promotion", func() bool {
		_, err := voter.MemberPromote(t.Context(), learnerID)
		return err == nil
	})
	n.reportUntil(v1.EtcdMemberSpec{}, func(v1.EtcdMemberStatus) bool { return n.rejoinedCluster() == "" })
	n.await("the connection to be handed back", func() bool {
		// The relay closes a connection only while it is quiet.
		sleep.For(t.Context(), 5*busyInterval)
		return servedBy(apiServer, apiServerTimeout) == learnerID
	})
}

// canListenBesideEtcd reports whether the test has the capability NET_ADMIN.
func canListenBesideEtcd() bool {
	const netAdmin = 1 << 12
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "CapEff:")
	var capabilities uint64
	_, err := fmt.Sscanf(rest, "%x", &capabilities)
	return err == nil && capabilities&netAdmin != 0
}

func TestANodeWithNoJournalAsksAndIsGivenTheNewEndpoints(t *testing.T) {
	w := newNetwork(t)
	recovered, old := w.addNode(), w.addNode()
	old.useEndpoints(old.self.ClientURL + "," + recovered.self.ClientURL)
	old.must(errors.Join(old.noteCaller(nodeOf(recovered.self)), os.Remove(old.journal.path)))
	recovered.hasRecovered(1, old.clusterID)
	recovered.connectToOthers()
	old.connectToOthers()

	old.await("the stop", func() bool { return old.currentEpoch() != nil })
	old.expectRejoining(recovered)
	expectText(t, old.manifest(apiServerFile), "--etcd-servers="+recovered.self.ClientURL+"\n")

	// A lost epoch comes back with the next greeting.
	old.must(os.Remove(old.epochPath()))
	old.await("an answer", func() bool { return old.greet(t.Context(), old.greeting(), nodeOf(recovered.self), false) != nil })
	expect(t, "the epoch's cluster", old.currentEpoch().ClusterID, recovered.clusterID)
}

func TestOfTwoRecoveriesTheLaterOneStays(t *testing.T) {
	w := newNetwork(t)
	earlier, later := w.addNode(), w.addNode()
	earlier.hasRecovered(1, "c0", later)
	later.hasRecovered(2, "c0", earlier)
	earlier.connectToOthers()
	later.connectToOthers()

	earlier.expectRejoining(later)
	later.awaitServing()
	status := later.reportUntil(v1.EtcdMemberSpec{}, func(s v1.EtcdMemberStatus) bool { return len(s.Recovered.Replaced) > 1 })
	expect(t, "the replaced clusters", status.Recovered.Replaced, []string{"c0", earlier.clusterID})
}

func TestAnEpochStopsOnlyWhatItHasReplaced(t *testing.T) {
	w := newNetwork(t)
	n := w.addNode()
	hears := func(e *epoch) {
		t.Helper()
		n.must(n.learnEpoch(t.Context(), greeting{Epoch: e}))
		expect(t, "the state", n.report(v1.EtcdMemberSpec{Released: !n.journal.Managed}).State, v1.StateRunning)
	}

	hears(epochOf(5, "b", "a"))
	expect(t, "another cluster's epoch is kept", n.loadEpoch() != nil, false)

	// `kubeadm reset` and `kubeadm init` have given a new cluster the ID of a replaced one.
	n.must(n.saveEpoch(epochOf(5, "b", n.clusterID)))
	hears(nil)
	expect(t, "a stale epoch is told", n.greeting().Epoch != nil, false)
	expect(t, "a stale epoch is reported", n.report(v1.EtcdMemberSpec{}).Recovered, nil)

	// kubeadm has joined the node to the new cluster, and the journal is from the old cluster.
	n.journal.Member.ClusterID = "a"
	hears(epochOf(3, n.clusterID, "a"))
	expect(t, "the epoch of a node that has joined later", n.currentEpoch().Epoch, 3)

	n.report(v1.EtcdMemberSpec{Released: true})
	hears(epochOf(9, "c", n.clusterID))
	n.connectToOthers()
	_, err := stopCall.Do(t.Context(), n.Client(), n.Address, stopOrder{By: "n2", Replaces: []string{n.clusterID}})
	expectText(t, fmt.Sprint(err), "does not manage")
}

func TestAListedNodeWaitsForItsOwnRestore(t *testing.T) {
	w := newNetwork(t)
	restored, listed := w.addNode(), w.addNode()
	e := restored.newEpoch(v1.RecoveryReport{ClusterID: restored.clusterID, Replaced: []string{listed.clusterID}}, []v1.Peer{restored.self, listed.self}, nil)
	listed.connectToOthers()
	listed.await("an answer to the announcement", func() bool { return len(restored.announce(t.Context(), e, nodesOf([]v1.Peer{listed.self}))) == 0 })

	listed.reportUntil(v1.EtcdMemberSpec{}, func(s v1.EtcdMemberStatus) bool {
		return strings.Contains(s.Error, "run the same restore on this node")
	})
	expect(t, "the manifests", listed.files(), []string{stopFile})
	expect(t, "the data's cluster", listed.dataCluster(), listed.clusterID)
	expect(t, "the manifest that the restore finds", string(listed.readManifestsOrStopped().etcd.Content), listed.original)
	expect(t, "it may recover", listed.replacedBy() == nil, false)
	expectText(t, fmt.Sprint(listed.resumeNode(t.Context(), "")), "stays stopped")

	// The new cluster has removed the listed member.
	restored.must(restored.saveEpoch(e))
	restored.connectToOthers()
	listed.expectRejoining(restored)
}

func TestAStopLastsUntilItsOwnerUndoesIt(t *testing.T) {
	w := newNetwork(t)
	n := w.addNode()
	n.connectToOthers()
	stop := func(order stopOrder) error {
		_, err := stopCall.Do(t.Context(), n.Client(), n.Address, order)
		return err
	}
	resume := func(by string) { must.Have(resumeCall.Do(t.Context(), n.Client(), n.Address, resumeOrder{By: by}))(t) }

	expectText(t, fmt.Sprint(stop(stopOrder{By: "n2", Replaces: []string{"c0"}})), "does not replace")
	n.must(stop(stopOrder{By: "n2", Replaces: []string{"c0"}, Starts: n.clusterID}))
	expect(t, "the cluster", n.clusterAt(n.self.ClientURL), n.clusterID)

	n.must(stop(stopOrder{By: "n2", Replaces: []string{n.clusterID}}))
	expect(t, "the data is in use", must.Have(n.dataInUse())(t), false)
	n.must(stop(stopOrder{By: "n3", Replaces: []string{n.clusterID}}))
	resume("n2")
	n.boot(n.Options)
	expectText(t, n.report(v1.EtcdMemberSpec{}).Error, "a recovery on n3 has stopped etcd")
	expect(t, "the manifests", n.files(), []string{stopFile})

	// Another tool puts the manifest back.
	n.write(n.manifestPath(etcdFile), n.original)
	n.awaitServing()
	n.report(v1.EtcdMemberSpec{})
	expect(t, "etcd listens", listens(n.self.ClientURL), false)

	resume("n3")
	n.awaitServing()
	expect(t, "the manifests afterwards", n.files(), []string{etcdFile, apiServerFile})
	expect(t, "the API server's manifest", n.manifest(apiServerFile), n.apiServerBefore)
	expect(t, "the fault", n.report(v1.EtcdMemberSpec{}).Error, "")
}

func TestATickFinishesAnInterruptedStopAndStart(t *testing.T) {
	w := newNetwork(t)
	n := w.addNode()
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	standby := func() {
		a := newAgent(n.Options, nil)
		defer a.close()
		n.must(a.standIn(t.Context()))
	}

	expectText(t, fmt.Sprint(n.stopNode(interrupted, "n1")), "interrupted")
	expectText(t, n.manifest(etcdFile), manifest.NoImage)
	standby()
	expect(t, "the manifests", n.files(), []string{stopFile})
	expect(t, "etcd listens", listens(n.self.ClientURL), false)

	// The kubelet starts no new pod for a changed manifest.
	next := strings.Replace(n.original, "--election-timeout=500", "--election-timeout=600", 1)
	expect(t, "the start was interrupted", errors.Is(n.startNode(interrupted, []byte(next), []byte(n.apiServerBefore)), context.Canceled), true)
	standby()
	n.awaitServing()
	expect(t, "the manifests afterwards", n.files(), []string{etcdFile, apiServerFile})
	pinned := n.manifest(etcdFile)
	expectText(t, pinned, "uid: first", "name: etcd-pinned", "--election-timeout=600")

	n.must(n.startNode(t.Context(), []byte(next), nil))
	standby()
	expect(t, "the manifest after a repeat", n.manifest(etcdFile), pinned)
	n.write(n.manifestPath(etcdFile), strings.Replace(pinned, "=600", "=700", 1))
	standby()
	expect(t, "an edited manifest stays pinned", strings.Contains(n.manifest(etcdFile), "uid:"), false)
	expectText(t, n.manifest(etcdFile), "name: etcd\n", "--election-timeout=700")
}

func TestACrashLoopingAPIServerStartsWithNoBackOff(t *testing.T) {
	for _, test := range []struct {
		name        string
		deletesPods bool
		restarts    int
		want        string
	}{
		{"it has never crashed", true, 0, ""},
		{"the kubelet deletes pods", true, 1, "etcdplan.dev/started-at"},
		{"the node has just booted", false, fewRestarts, ""},
		{"the node has long had no quorum", false, fewRestarts + 1, "name: kube-apiserver-pinned"},
	} {
		n := &liveNode{host: newHost(t)}
		n.useEndpoints(n.unusedURL())
		n.write(filepath.Join(n.PodLogsDir, "kube-system_kube-apiserver-n1_uid", manifest.APIServer, fmt.Sprint(test.restarts, ".log")), "")
		pod := stoppedPod{Program: manifest.APIServer, File: apiServerFile, Content: []byte(n.apiServerBefore)}
		n.must(n.planStart(&pod, pod.parse(), test.deletesPods))
		expectText(t, string(pod.Content), test.want)
		expect(t, "the manifest is unchanged if "+test.name, string(pod.Content) == n.apiServerBefore, test.want == "")
	}
}

func TestAFenceIsFinishedAfterAKillAtEachWrite(t *testing.T) {
	w := newNetwork(t)
	recovered, old := w.addNode(), w.addNode()
	told := greeting{Epoch: recovered.hasRecovered(1, old.clusterID)}
	old.useEndpoints(old.self.ClientURL)
	old.must(old.learnEpoch(t.Context(), told))
	stopped := must.Have(old.loadStopNote())(t)
	journal, member := must.Have(os.ReadFile(old.journal.path))(t), filepath.Join(old.DataDir, "member")
	old.expectRejoining(recovered)
	aside := must.Have(filepath.Glob(filepath.Join(old.DataDir, "before-restore-*")))(t)[0]

	// These undo the fence's writes, last first. A kill leaves the node as some first few of them do.
	undo := []func() error{
		func() error {
			return errors.Join(os.Remove(old.manifestPath(apiServerFile)), old.saveStopNote(stopped))
		},
		func() error { return os.Remove(old.manifestPath(rejoinFile)) },
		func() error { return os.WriteFile(old.journal.path, journal, private) },
		func() error { return os.Rename(aside, member) },
		func() error { return os.Remove(old.epochPath()) },
	}
	for kill := range undo {
		for _, step := range undo[:kill+1] {
			old.must(step())
		}
		old.journal.Incarnation = ""
		old.expectRejoining(recovered)
		expect(t, "the former manifest", string(old.journal.Former.Content), old.original)
		aside = must.Have(filepath.Glob(filepath.Join(old.DataDir, "before-restore-*")))(t)[0]
	}
}

func TestANodeWithNoMemberRestartsItsAPIServer(t *testing.T) {
	w := newNetwork(t)
	recovered, old, spare := w.addNode(), w.addNode(), w.addNode()
	spare.must(spare.stopNode(t.Context(), ""))
	spare.must(errors.Join(os.Remove(spare.manifestPath(stopFile)), os.RemoveAll(filepath.Join(spare.DataDir, "member")), os.Remove(spare.rosterPath())))
	spare.useEndpoints(old.self.ClientURL)
	expect(t, "the spare's state", spare.report(v1.EtcdMemberSpec{}).State, v1.StateAbsent)
	old.connectToOthers()
	spare.connectToOthers()
	old.await("the spare's call", func() bool { return len(old.loadRoster().Callers) > 0 && spare.loadRoster().ClusterID == old.clusterID })

	recovered.hasRecovered(1, old.clusterID, old)
	recovered.connectToOthers()
	spare.reportUntil(v1.EtcdMemberSpec{}, func(v1.EtcdMemberStatus) bool {
		return strings.Contains(spare.manifest(apiServerFile), "--etcd-servers="+recovered.self.ClientURL+"\n")
	})
}

func TestAMemberWhosePortIsClosedIsReported(t *testing.T) {
	w := newNetwork(t)
	n, closed := w.addNode(), w.addNode()
	n.must(n.changeRoster(func(known *roster) { known.Members = append(known.Members, closed.self) }))
	g := newGreeter(n.Options)
	unreachedAfter := func(age time.Duration) []string {
		for range 2 {
			g.round(t.Context())
			g.greetings.Wait()
			last := g.contacts[closed.Address]
			if last.greetedAt = (time.Time{}); !last.silentSince.IsZero() {
				last.silentSince = last.silentSince.Add(-age)
			}
			g.contacts[closed.Address] = last
		}
		return g.unreached()
	}
	expect(t, "at first", unreachedAfter(0), nil)
	expect(t, "later", unreachedAfter(silentFor), []string{closed.self.Name})
	closed.connectToOthers()
	expect(t, "once the port is open", unreachedAfter(silentFor), nil)
}
