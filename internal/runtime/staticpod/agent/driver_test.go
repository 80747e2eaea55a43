package agent

import (
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// instruct runs one tick with a task for the host's member, and returns the sequence that has been answered.
func (h *host) instruct(sequence int64, task v1.Task) int64 {
	return h.report(v1.EtcdMemberSpec{Instruction: &v1.Instruction{
		Sequence: sequence, Task: task, Incarnation: h.journal.Incarnation, ClusterID: "c1", MemberID: "a1",
	}}).Sequence
}

func TestAStepDelaysTheAnswers(t *testing.T) {
	h := newHost(t)
	h.beginRestart(config("3.7.4"))
	expect(t, "the sequence before the manifest is written", h.journal.Sequence, 0)
	expect(t, "the sequence after an early withdrawal", h.instruct(1, v1.TaskNone), 0)
	expect(t, "the sequence once the manifest is written", h.waitOut().Sequence, 1)
	expect(t, "the sequence while a snapshot waits for the step", h.instruct(2, v1.TaskSnapshot), 1)
	expect(t, "the sequence after a withdrawal", h.instruct(2, v1.TaskNone), 2)
	expect(t, "the outcome", h.journal.Outcome, v1.OutcomeWithdrawn)
}

func TestOnlyADecommissionRunsOnAFaultyHost(t *testing.T) {
	h := newHost(t)
	h.write(h.manifestPath("etcd.yaml.backup"), h.original)
	h.instruct(1, v1.TaskSnapshot)
	expect(t, "the snapshot's outcome", h.journal.Outcome, v1.OutcomeRefused)
	expectText(t, h.journal.Detail, "etcd.yaml.backup")
	h.instruct(2, v1.TaskRetire)
	expect(t, "the decommission's outcome", h.journal.Outcome, v1.OutcomeDone)
}

func TestADecommissionOvertakesAStep(t *testing.T) {
	h := newHost(t)
	h.beginRestart(config("3.7.4"))
	expect(t, "the sequence", h.instruct(2, v1.TaskRetire), 2)
	expect(t, "the outcome", h.journal.Outcome, v1.OutcomeDone)
	expect(t, "a step is in progress", h.journal.Step != nil, false)
}
