package journal

import (
	"cmp"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// RebuildIfStale starts a new journal if a host has seen a later step than the journal has. The
// journal was then deleted, or restored from a backup. Its step must not be replayed, and whatever
// waited for a person must keep waiting.
func (w *Writer) RebuildIfStale() {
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
		w.Event(v1.ReasonJournalRebuilt, "the EtcdJournal is at step %d, but an EtcdMember has seen step %d; rebuilding the EtcdJournal from the EtcdMembers", old.Sequence, latest)
		*w.Journal = v1.EtcdJournalSpec{Sequence: latest, Runtime: old.Runtime, Bootstrapped: old.Bootstrapped, Backup: lastingBackupRecord(old.Backup)}
	} else if old.Sequence > 0 {
		return
	}
	switch {
	case reported-instructed > state.RestoreGap:
		w.Journal.Recovery = &v1.Recovery{RequestedAt: w.Plan.Attempt.RequestedAt}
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

// UpdateRestoreHold ends the hold on rollouts that follows a restore, once a person has asked for
// the rollout, or has reverted the plan.
func (w *Writer) UpdateRestoreHold() {
	recovery, final := w.Journal.Recovery, w.Path.Final()
	switch {
	case recovery == nil:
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
