package journal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// Writer changes the journal inside its State, and collects what must happen once that journal is stored.
type Writer struct {
	*state.State

	// Events are to be recorded once the journal is stored.
	Events []cluster.Event
	// Instruction is for the host of the step in progress.
	Instruction *v1.Instruction
	// Call is for etcd, for the step in progress.
	Call *cluster.Call
	// NeedsCurrentPlan means that the step in progress goes on to a stage that a later edit of the plan must prevent.
	NeedsCurrentPlan bool
	// HighestRevision is the highest key-value revision seen so far, this observation included.
	HighestRevision *v1.RevisionMark
}

// NewWriter returns a Writer on a copy of the observed journal. The members are not identified yet.
func NewWriter(p plan.Plan, observed cluster.Observation, now time.Time) *Writer {
	s := &state.State{Plan: p, Observed: observed, Journal: observed.Journal.DeepCopy(), Now: now}
	s.KeepRaisedQuota()
	return &Writer{State: s}
}

// Event adds a Warning Event.
func (w *Writer) Event(reason, format string, args ...any) {
	w.Events = append(w.Events, cluster.Event{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// UpdatePath computes the upgrade path from the journal as it is now. It turns a rollback that the
// members' data rules out into a halt.
func (w *Writer) UpdatePath() {
	w.ReadRotation()
	w.Path = w.ObserveVersions()
	if w.FailedAs(v1.ReasonRolledBack) && !w.BaselineCanRun() {
		w.Journal.Failure.Reason = v1.ReasonHalted
	}
	w.Path = w.CompletePath()
}

// RecordMembers stores the current member list, with each member's timers.
func (w *Writer) RecordMembers() {
	if w.Journal.ClusterID == "" {
		return
	}
	w.Journal.MembersUnconfirmed = !w.HasQuorum && w.MembersComeFromHosts()
	w.Journal.Members = nil
	for _, m := range w.Members {
		w.Journal.Members = append(w.Journal.Members, m.KnownMember)
	}
}

// MarkTaken notes that the runner has accepted the step. rollout.memberTimeout starts again from
// then, so that a slow stop does not use it up.
func (w *Writer) MarkTaken() {
	if w.Journal.Step.TakenAt == nil {
		w.Journal.Step.TakenAt = w.Timestamp()
	}
}

// AdoptCluster records the observed cluster as the plan's.
func (w *Writer) AdoptCluster() {
	w.markTemporary()
	w.recordCluster()
}

// AdoptMember records a voter that someone else added as a planned one.
func (w *Writer) AdoptMember(m *state.Member) {
	m.Unplanned = false
	w.recordCluster()
}

func (w *Writer) recordCluster() {
	w.Journal.ClusterID = w.ClusterID
	w.Journal.Runtime = cmp.Or(w.Journal.Runtime, w.Plan.Runtime)
}

// markTemporary marks the members that no runner knows as temporary, if one of them is at bootstrap.join.
func (w *Writer) markTemporary() {
	atJoinEndpoint := func(m *state.Member) bool {
		return slices.ContainsFunc(w.JoinEndpoints(), func(clientURL string) bool { return w.Observed.Statuses[clientURL].MemberID == m.ID })
	}
	unknown := w.Members.Where(func(m *state.Member) bool { return m.Config == nil && (m.Host == nil || atJoinEndpoint(m)) })
	for _, m := range unknown {
		m.Temporary = unknown.Any(atJoinEndpoint)
	}
}

// RestrictPeers adds a flag to the plan's flags, so that the peer port admits only the members' own
// certificates. The flag is then checked, rolled out and rolled back like any other.
//
// etcd requires the same name of the peers that it calls. So the flag waits until no member of a
// cluster that was migrated from is left. Once one member has the flag, it is never taken away.
func (w *Writer) RestrictPeers() {
	name := w.Observed.PeerName
	isOutsider := func(m *state.Member) bool { return m.Host == nil || m.Temporary }
	hasFlag := func(m *state.Member) bool { return m.Config != nil && m.Config.Flags[etcdflags.PeerName] == name }
	mayHaveOutsiders := len(w.JoinEndpoints()) > 0 || w.Members.Any(isOutsider)
	if name == "" || (mayHaveOutsiders && !w.Members.Any(hasFlag)) {
		return
	}
	flags := map[string]string{etcdflags.PeerName: name}
	maps.Copy(flags, w.Plan.Flags)
	w.Plan.Flags = flags
}
