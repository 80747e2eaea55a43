package journal

import (
	"cmp"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// RebuildIfStale starts a new journal if the observed one is behind the hosts, or is about a replaced cluster.
func (w *Writer) RebuildIfStale() {
	former := w.Journal.ClusterID
	w.rebuildIfBehind()
	w.noteRecovery(former)
}

// startOver empties the journal, apart from what is true of the plan whichever cluster it has.
func (w *Writer) startOver(sequence int64) {
	old := *w.Journal
	*w.Journal = v1.EtcdJournalSpec{
		Sequence: sequence, Runtime: old.Runtime, Bootstrapped: old.Bootstrapped, Backup: lastingBackupRecord(old.Backup), Recovered: old.Recovered,
		StepDurations: old.StepDurations,
	}
}

// rebuildIfBehind starts a new journal if a host has seen a later step than the journal has. The
// journal was then deleted, or restored from a backup. Its step must not be replayed, and whatever
// waited for a person must keep waiting.
func (w *Writer) rebuildIfBehind() {
	old := *w.Journal
	reported, instructed := int64(0), old.Sequence
	var copied *v1.Stall
	for host := range w.Hosts {
		reported, copied = max(reported, host.Status.Sequence), cmp.Or(copied, host.Spec.Stall)
		if host.Spec.Instruction != nil {
			instructed = max(instructed, host.Spec.Instruction.Sequence)
		}
	}
	stall := cmp.Or(copied, Stall(w.Journal)).DeepCopy()
	if latest := max(reported, instructed); latest > old.Sequence {
		w.Event(v1.ReasonJournalRebuilt, "an EtcdMember has seen a later step than the EtcdJournal, as after a restore; rebuilding the EtcdJournal from the EtcdMembers")
		w.startOver(latest)
	} else if old.Sequence > 0 {
		return
	}
	switch w.Journal.Recovered = w.copiedRecovery(); {
	case reported-instructed > state.RestoreGap:
		w.holdRollouts()
	case stall != nil:
		w.Journal.Failure, w.Journal.Baseline = stall.Failure, stall.Baseline
		w.Journal.Recovery, w.Journal.Rewind = stall.Recovery, stall.Rewind
	}
}

// Stall returns a copy of the parts of a journal that wait for a person, or nil if there are none.
// Each EtcdMember keeps this copy, so that it survives the loss of the journal.
func Stall(journal *v1.EtcdJournalSpec) *v1.Stall {
	stall := v1.Stall{Failure: journal.Failure, Recovery: journal.Recovery, Rewind: journal.Rewind}
	if stall == (v1.Stall{}) {
		return nil
	}
	if stall.Failure != nil {
		stall.Baseline = journal.Baseline
	}
	return stall.DeepCopy()
}

func (w *Writer) holdRollouts() {
	w.Journal.Recovery = &v1.Recovery{RequestedAt: w.Plan.Attempt.RequestedAt, Spec: w.Plan.Attempt.Spec}
}

// UpdateRestoreHold ends the hold on rollouts that follows a restore, once a person has asked for
// the rollout, or has reverted the plan.
func (w *Writer) UpdateRestoreHold() {
	recovery, final := w.Journal.Recovery, w.Path.Final()
	if recovery == nil {
		return
	}
	if recovery.Spec != "" && recovery.Spec != w.Plan.Attempt.Spec && !recovery.Holding {
		// Git may be applying its head again, with an annotation that was committed before the restore.
		recovery.RequestedAt = w.Plan.Attempt.RequestedAt
	}
	switch recovery.Spec = w.Plan.Attempt.Spec; {
	case w.Plan.RequestedSince(recovery.RequestedAt):
		w.Journal.Recovery = nil
	case w.Journal.ClusterID == "" || final == nil || len(w.Behind(final)) > 0:
	case recovery.Holding:
		w.Journal.Recovery = nil
	default:
		// The restored plan may be older than the commit that the restore undid, and Flux may yet apply that commit again.
		recovery.Matched = true
	}
}
