package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// interruptRestore runs a restore until a phase begins.
func (h *host) interruptRestore(wanted Recovery, phase string) {
	ctx, interrupt := context.WithCancel(h.t.Context())
	defer interrupt()
	wanted.Progress = func(begun string) {
		if strings.HasPrefix(begun, phase) {
			interrupt()
		}
	}
	if _, err := Restore(ctx, h.Options, wanted); err == nil {
		h.t.Fatal("the restore has finished")
	}
	expectText(h.t, h.report(v1.EtcdMemberSpec{}).Error, "has not finished")
}

func TestALaterRecoveryEndsAnInterruptedRestore(t *testing.T) {
	for _, phase := range []string{"Stopping", "Starting"} {
		t.Run(phase, func(t *testing.T) {
			w := newNetwork(t)
			n, later := w.addNode(), w.addNode()
			n.interruptRestore(Recovery{Snapshot: n.databaseAt(70), Force: true}, phase)

			n.must(n.learnEpoch(t.Context(), greeting{Epoch: later.hasRecovered(1<<40, n.clusterID)}))
			expectText(t, n.report(v1.EtcdMemberSpec{}).Error, "has replaced this node's cluster")
			expect(t, "the data's cluster", n.dataCluster(), "")
			expect(t, "it keeps other nodes from recovering", n.surveyReply().Recovering, false)
		})
	}
}

func TestAFenceLeavesAnInterruptedRestoreThatCanStillFinish(t *testing.T) {
	n := newNetwork(t).addNode()
	wanted := Recovery{Snapshot: n.databaseAt(70)}
	n.must(n.learnEpoch(t.Context(), greeting{Epoch: epochOf(1, "lost", n.clusterID)}))
	n.interruptRestore(wanted, "Stopping")

	// A peer has run the same restore.
	shared := must.Have(n.loadRestoreNote())(t).Report.ClusterID
	n.must(n.learnEpoch(t.Context(), greeting{Epoch: epochOf(2, shared, "lost", n.clusterID)}))
	expectText(t, n.report(v1.EtcdMemberSpec{}).Error, "has not finished")
}

func TestAResetEndsAnInterruptedRestore(t *testing.T) {
	h := newMemberHost(t)
	h.interruptRestore(Recovery{Snapshot: h.databaseAt(70)}, "Stopping")

	// `kubeadm reset` leaves the state directory, and `kubeadm join` makes a new member.
	h.must(errors.Join(os.RemoveAll(h.ManifestsDir), os.RemoveAll(filepath.Join(h.DataDir, "member"))))
	h.write(h.manifestPath(etcdFile), h.original)
	h.writeData("3.6.0")
	expect(t, "the fault", h.report(v1.EtcdMemberSpec{}).Error, "")
	expect(t, "it keeps other nodes from recovering", h.surveyReply().Recovering, false)
}

func TestAnInterruptedRestoreIsUndoneIfTheClusterHasAQuorum(t *testing.T) {
	w := newNetwork(t)
	n, working := w.addNode(), w.addNode()
	wanted := Recovery{Snapshot: n.databaseAt(70), Force: true}
	n.interruptRestore(wanted, "Stopping")
	// The epoch relates the two nodes, as one cluster would.
	n.must(n.saveEpoch(epochOf(2, n.clusterID, working.clusterID)))
	n.must(n.noteCaller(nodeOf(working.self)))
	working.connectToOthers()

	wanted.Force = false
	_, err := n.restore(wanted)
	expectText(t, fmt.Sprint(err), "has a quorum", "have been started again")
	n.awaitServing()
	expect(t, "the fault", n.report(v1.EtcdMemberSpec{}).Error, "")
}

func TestAFailedRestoreOnAFencedNodeStartsTheOthersAgain(t *testing.T) {
	w := newNetwork(t)
	n, working := w.addNode(), w.addNode()
	n.must(n.learnEpoch(t.Context(), greeting{Epoch: working.hasRecovered(1, n.clusterID)}))
	working.connectToOthers()

	_, err := Restore(t.Context(), n.Options, Recovery{Snapshot: n.databaseAt(70), Force: true, Progress: func(phase string) {
		if strings.HasPrefix(phase, "Moving") {
			expect(t, "the other node's etcd listens", listens(working.self.ClientURL), false)
			n.must(os.RemoveAll(filepath.Join(n.DataDir, restoringDir)))
		}
	}})
	expectText(t, fmt.Sprint(err), "have been started again")
	working.awaitServing()
	expect(t, "the fenced etcd listens", listens(n.self.ClientURL), false)
	expect(t, "it keeps other nodes from recovering", n.surveyReply().Recovering, false)
}

func TestARepeatedRecoveryStartsNoReplacedMember(t *testing.T) {
	w := newNetwork(t)
	n, later := w.addNode(), w.addNode()
	n.must(errors.Join(n.saveRestoreNote(&restoreNote{Recovers: true}), n.stopNode(t.Context(), n.self.Name), n.noteCaller(nodeOf(later.self))))
	later.hasRecovered(1, n.clusterID)
	later.connectToOthers()
	later.awaitServing()

	command := n.Options
	command.Node = n.self.Name
	_, err := Recover(t.Context(), command, Recovery{}, nil)
	expectText(t, fmt.Sprint(err), "has a quorum")
	expect(t, "the manifests", n.files(), []string{stopFile})
}
