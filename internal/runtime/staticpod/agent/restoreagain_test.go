package agent

import (
	"fmt"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func TestARestoreStopsNoPeerThatHasAnotherQuorum(t *testing.T) {
	w := newNetwork(t)
	n, working := w.addNode(), w.addNode()
	n.must(n.stopNode(t.Context(), n.Node))
	working.connectToOthers()

	_, err := n.restore(Recovery{Snapshot: n.databaseAt(70), Peers: map[string]string{n.self.Name: n.self.PeerURL, working.self.Name: working.self.PeerURL}})
	expectText(t, fmt.Sprint(err), "has a quorum", "add --force")
	expect(t, "the peer's cluster", working.clusterAt(working.self.ClientURL), working.clusterID)
}

func TestAListedNodeStartsAgainOnceItsOwnRestoreHasWon(t *testing.T) {
	n := newNetwork(t).addNode()
	founders, peer := []v1.Peer{n.self, {Name: "peer", PeerURL: "https://127.0.0.1:1"}}, newHost(t)
	first := n.newEpoch(v1.RecoveryReport{ClusterID: n.clusterID, Replaced: []string{"c0"}}, founders, nil)
	n.must(n.saveEpoch(first))

	// The peer is given another snapshot by mistake, and then the right one. A third node has heard only the first epoch.
	mistaken := peer.newEpoch(v1.RecoveryReport{ClusterID: "mistaken"}, founders, nil, first)
	n.must(n.learnEpoch(t.Context(), greeting{Epoch: mistaken}))
	expectText(t, n.report(v1.EtcdMemberSpec{}).Error, "run the same restore on this node")
	corrected := peer.newEpoch(v1.RecoveryReport{ClusterID: n.clusterID}, founders, nil, mistaken, first)
	n.must(n.learnEpoch(t.Context(), greeting{Epoch: corrected}))

	expect(t, "the fault", n.report(v1.EtcdMemberSpec{}).Error, "")
	n.awaitServing()
	expect(t, "the manifests", n.files(), []string{etcdFile, apiServerFile})
}
