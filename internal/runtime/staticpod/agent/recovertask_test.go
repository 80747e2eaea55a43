package agent

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// order returns a spec whose instruction is a task of the recovery r1, for the host as it is now.
func (h *host) order(sequence int64, task v1.Task) v1.EtcdMemberSpec {
	now := h.report(v1.EtcdMemberSpec{})
	return v1.EtcdMemberSpec{BackupLocation: "s3://backups/etcd", Instruction: &v1.Instruction{
		Sequence: sequence, Task: task, Incarnation: now.Incarnation, Config: now.Config,
		Recovery: &v1.RecoveryTask{ID: "r1", Replaces: now.ClusterID, From: v1.FromBackup, HighestRevision: 90},
	}}
}

func (h *host) answer(spec v1.EtcdMemberSpec) v1.EtcdMemberStatus {
	h.t.Helper()
	return h.reportUntil(spec, func(s v1.EtcdMemberStatus) bool { return s.Sequence == spec.Instruction.Sequence })
}

// export leaves what the Job leaves.
func (h *host) export(database, description string) {
	h.write(h.spoolPath("r1")+".db", string(must.Have(os.ReadFile(database))(h.t)))
	h.write(h.spoolPath("r1")+".json", description)
}

func (h *host) expectNothingPrepared() {
	h.t.Helper()
	expect(h.t, "prepared data", must.Have(filepath.Glob(filepath.Join(h.DataDir, ".*")))(h.t), nil)
	expect(h.t, "exported files", must.Have(filepath.Glob(h.spoolPath("r1")+"*"))(h.t), nil)
}

func TestPrepareWaitsForTheExportAndCanBeWithdrawn(t *testing.T) {
	h := newMemberHost(t)
	spec, data := h.order(1, v1.TaskPrepare), h.dataFiles()
	expect(t, "the answered instruction", h.report(spec).Sequence, 0)

	h.export(h.databaseAt(70), `{"clusterID": "c1", "revision": 70, "highestRevision": 3000000000}`)
	status := h.answer(spec)
	expect(t, "the outcome", []any{status.Outcome, status.Detail}, []any{v1.OutcomeDone, ""})
	expect(t, "the prepared data", []any{status.Prepared.ID, status.Prepared.Revision}, []any{"r1", int64(70)})
	expect(t, "the new cluster's revision", h.loadPrepared().Sequence, 4_000_000_070)
	expect(t, "the manifest", h.manifest(etcdFile), h.original)

	h.boot(h.Options)
	expect(t, "the prepared data after a reboot", h.report(spec).Prepared, status.Prepared)
	spec.Instruction.Task = v1.TaskNone
	h.write(filepath.Join(h.sendingDir(), "replayed.db"), "")
	expect(t, "the prepared data after the withdrawal", h.report(spec).Prepared, nil)
	h.expectNothingPrepared()
	expect(t, "the data", h.dataFiles(), data)
}

func TestPrepareRefusesWithTheCause(t *testing.T) {
	for want, spoil := range map[string]func(*host, *v1.RecoveryTask){
		"the bucket is gone": func(h *host, _ *v1.RecoveryTask) {
			h.write(h.spoolPath("r1")+".json", `{"error": "the bucket is gone"}`)
		},
		"newer than 3.6.5":  func(h *host, _ *v1.RecoveryTask) { h.export(h.snapshotBy("3.7.0"), "{}") },
		"is not one of the": func(h *host, task *v1.RecoveryTask) { task.Snapshot = h.snapshotBy("3.6.0") },
	} {
		t.Run(want, func(t *testing.T) {
			h := newMemberHost(t)
			spec := h.order(1, v1.TaskPrepare)
			spoil(h, spec.Instruction.Recovery)
			status := h.answer(spec)
			expect(t, "the outcome", status.Outcome, v1.OutcomeRefused)
			expectText(t, status.Detail, want)
			h.expectNothingPrepared()
		})
	}
}

func TestRecoverIsRefusedIfItsDataIsGone(t *testing.T) {
	h := newMemberHost(t)
	h.export(h.databaseAt(70), "{}")
	h.answer(h.order(1, v1.TaskPrepare))
	h.must(os.RemoveAll(filepath.Join(h.DataDir, preparedDir, "data")))

	status := h.answer(h.order(2, v1.TaskRecover))
	expect(t, "the answer", []any{status.Outcome, status.Detail}, []any{v1.OutcomeRefused, errPreparedIsGone.Error()})
	expect(t, "the manifest", h.manifest(etcdFile), h.original)
	h.expectNothingPrepared()
}

// takeRecoverAndDie has the agent killed just after it has taken the task Recover.
func (n *liveNode) takeRecoverAndDie() *v1.PreparedData {
	t := n.t
	spec := n.order(1, v1.TaskPrepare)
	spec.Snapshot = &v1.SnapshotRequest{ID: "s1", ClusterID: n.clusterID, Keep: 1}
	spec.Instruction.Recovery.Snapshot = n.answerTo(v1.EtcdMemberSpec{Snapshot: spec.Snapshot}).Snapshots[0].Location
	prepared := n.answer(spec).Prepared

	killed, kill := context.WithCancel(t.Context())
	kill()
	expectText(t, driver{agent: n.agent}.Recover(killed, n.order(2, v1.TaskRecover).Instruction).Error(), "in progress")
	n.await("the agent's end", func() bool { return !n.recovering.busy.Load() })
	expect(t, "the cluster", n.clusterAt(n.self.ClientURL), n.clusterID)
	return prepared
}

func TestTheTaskRecoverLeavesALaterRecoveryAlone(t *testing.T) {
	w := newNetwork(t)
	n, later := w.addNode(), w.addNode()
	n.takeRecoverAndDie()
	later.hasRecovered(1, n.clusterID)
	later.connectToOthers()
	n.must(n.noteCaller(nodeOf(later.self)))

	n.resumeRecovery(t.Context())
	n.await("the task's end", func() bool { return !n.recovering.busy.Load() })
	if later.clusterAt(later.self.ClientURL) != later.clusterID || n.dataCluster() != n.clusterID {
		t.Fatal("the task has replaced a cluster that its order does not name")
	}
	n.connectToOthers()
	n.await("the stop", func() bool { return n.replacedBy() != nil })
	n.expectRejoining(later)
}

func TestTheTaskRecoverIsGivenUpAfterALongAbsence(t *testing.T) {
	n := newNetwork(t).addNode()
	spec := n.order(2, v1.TaskRecover)
	n.takeRecoverAndDie()
	note := must.Have(n.loadRestoreNote())(t)
	note.OrderedAt = note.OrderedAt.Add(-orderLasts)
	n.must(n.saveRestoreNote(note))

	status := n.answer(spec)
	expect(t, "the outcome", status.Outcome, v1.OutcomeRefused)
	expectText(t, status.Detail, "may have gone on")
	expect(t, "the cluster", n.clusterAt(n.self.ClientURL), n.clusterID)
}

func TestTheStandbyFinishesTheTaskRecover(t *testing.T) {
	n := newNetwork(t).addNode()
	prepared := n.takeRecoverAndDie()

	standby := newAgent(n.Options, nil)
	defer standby.close()
	n.await("the new cluster", func() bool {
		n.must(standby.standIn(t.Context()))
		return !standby.recovering.busy.Load() && standby.journal.Member.ClusterID == prepared.ClusterID
	})
	n.boot(n.Options)
	status := n.report(v1.EtcdMemberSpec{})
	expect(t, "the recovery", []any{status.Recovered.ClusterID, status.Recovered.Replaced, status.Recovered.HighestRevision}, []any{prepared.ClusterID, []string{n.clusterID}, int64(90)})
	expect(t, "the API server's manifest", n.manifest(apiServerFile), n.apiServerBefore)
	expect(t, "the data and its backup directory", len(n.dataFiles()), 2)
	n.expectNothingPrepared()
}
