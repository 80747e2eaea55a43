package step

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// Step is one change that the planner would like to make.
type Step struct {
	Intent *Intent
	Action Action
	Phase  v1.Phase
	// Summary completes "etcdplan will ...".
	Summary string

	// Member, Host and Config are nil if the action has none.
	Member *state.Member
	Host   *cluster.Host
	Config *v1.MemberConfig
	// Endpoints are the new endpoints for the host's API server.
	Endpoints []string
	// TrustedCAs is set if the host's API server restarts to read these CAs.
	TrustedCAs *string

	// Retry means that the step is judged while a call to etcd is in progress, and may be sent again.
	Retry bool
	// earlierGateClosed is set by Evaluate, so that a check can put off costly work.
	earlierGateClosed bool
}

// HostName returns the name of the step's host, or "".
func (st Step) HostName() string {
	if st.Host == nil {
		return ""
	}
	return st.Host.Name
}

func (st Step) memberID() string {
	if st.Member == nil {
		return ""
	}
	return st.Member.ID
}

// Matches reports whether the claim in the journal is for this step.
func (st Step) Matches(claim *v1.Claim) bool {
	return st.Action.Name() == claim.Action && st.memberID() == claim.MemberID && st.HostName() == claim.Host
}

// changesVersion reports whether the step's configuration has another version than its member
// runs. It is true of a configuration for the whole cluster.
func (st Step) changesVersion() bool {
	return st.Config != nil && (st.Member == nil || st.Member.Version() != state.VersionOf(st.Config))
}

// stopsMember reports whether the step takes its member's vote away, for a while or for good.
func (st Step) stopsMember() bool {
	disruption := st.Action.Disruption()
	return disruption == PausesMember || disruption == RemovesMember
}

// Describe returns the step as the status and `etcdplan diff` show it.
func (st Step) Describe(s *state.State) v1.Step {
	voters := len(s.Voters)
	shown := v1.Step{Action: st.Action.Name(), Voters: int32(voters), Tolerates: int32(state.SpareVotes(len(s.Voters.Healthy()), voters))}
	if shown.Description = st.description(); st.Member != nil {
		shown.Member, shown.Version = st.Member.String(), st.Member.Version().String()
	}
	return st.Action.Impact(s, st, shown)
}

// Prepared returns the step that must come just before this one, or else the step itself. Its gates must be open.
func (st Step) Prepared(s *state.State) Step {
	switch {
	case st.Action.Disruption() == AddsMember && s.Path.Downgrading():
		return CancelDowngrade(st.Phase, "because no member can join during a downgrade")
	case needsSnapshot(s, st):
		return snapshotBefore(s, st)
	case needsDrain(s, st):
		return drainBefore(s, st)
	case st.stopsMember() && st.Member == s.Leader && st.Member.Status != nil:
		if to := transferee(s, st); to != nil {
			return moveLeaderBefore(st, to)
		}
	}
	return st
}

// Claim stores the step in the journal as the step in progress, and starts it. It returns what the step waits for.
func (st Step) Claim(w *journal.Writer) gate.Result {
	w.Journal.Sequence++
	w.Journal.Step = &v1.Claim{
		Step: st.Describe(w.State), Phase: st.Phase, Summary: st.Summary, StartedAt: *w.Timestamp(),
		Host: st.HostName(), MemberID: st.memberID(), Config: st.Config, Endpoints: st.Endpoints, TrustedCAs: st.TrustedCAs,
	}
	w.PausedID = PausedBy(w.Journal.Step)
	if comparison := w.Journal.Comparison; comparison != nil && st.Action.Disruption() != OnlyPrepares {
		comparison.Outdated = true
	}
	w.RecordHighestRevision()
	if st.Intent.endsRestoreHold {
		w.Journal.Recovery = nil
	}
	return st.Action.Start(w, st)
}
