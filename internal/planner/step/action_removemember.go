package step

import (
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// removeMember removes a member from etcd's member list, and then has its runner stop it.
type removeMember struct {
	// shrinks means that the member is not to be replaced, so the cluster's recorded size drops.
	shrinks bool
	// joinFailed means that the member is a learner that ran out of time.
	joinFailed bool
}

func (a removeMember) step(intent *Intent, phase v1.Phase, m *state.Member, why string) Step {
	return Step{Intent: intent, Action: a, Phase: phase, Member: m, Host: m.Host, Summary: fmt.Sprintf("remove %s (%s), %s", m, m.ID, why)}
}

// RemoveFailedVoter returns the step that removes a voter which is down, or has bad data.
func RemoveFailedVoter(s *state.State, m *state.Member) Step {
	intent := RemoveFailed
	if m.Healthy() && s.HasBadData(m) {
		intent = RemoveCorrupt
	}
	return removeMember{}.step(intent, v1.PhaseReplacing, m, s.WhyReplace(m))
}

// RemoveSurplusVoter returns the step that removes a voter which has a replacement, or needs none.
func RemoveSurplusVoter(s *state.State, m *state.Member) Step {
	switch action := (removeMember{shrinks: true}); {
	case m.Temporary:
		return action.step(ScaleDown, v1.PhaseBootstrapping, m, s.WhyReplace(m))
	case s.IsStaying(m):
		return action.step(ScaleDown, v1.PhaseScaling, m, "to shrink to "+gate.Count(s.Plan.Members, "voting member"))
	default:
		return action.step(ScaleDown, v1.PhaseReplacing, m, s.WhyReplace(m))
	}
}

// RemoveLearner returns the step that removes a learner, and whether there is a reason to take that step.
func RemoveLearner(s *state.State, learner *state.Member) (st Step, due bool) {
	action, phase, why := removeMember{}, v1.PhaseReplacing, ""
	switch {
	case s.ExternalMembership():
		return Step{}, false
	case s.Elapsed(learner.LearnerSince, s.Plan.JoinTimeout):
		action.joinFailed, phase, why = true, s.JoinPhase(), fmt.Sprintf("which has not joined within %s", s.Plan.JoinTimeout)
	case !s.IsStaying(learner):
		why = s.WhyReplace(learner)
	case s.StuckOnOldTemplate(learner):
		phase, why = s.JoinPhase(), "a learner that cannot start on the previous pod template"
	case learner.HostLeaving():
		why = "a learner whose " + s.Observed.LeavingPhrase
	case !learner.Unplanned && learner.Host != nil && !s.NeedsVoter() && s.MachinesReadable().IsOpen():
		phase, why = v1.PhaseScaling, "a learner that the plan no longer needs"
	default:
		return Step{}, false
	}
	return action.step(DropLearner, phase, learner, why), true
}

func (removeMember) Name() v1.Action { return v1.ActionRemoveMember }

func (removeMember) Disruption() Disruption { return RemovesMember }

func (removeMember) Impact(s *state.State, st Step, shown v1.Step) v1.Step {
	if !st.Member.Learner {
		shown.Voters--
		shown.Tolerates = min(shown.Tolerates, int32(state.SpareVotes(len(s.Voters.Except(st.Member).Healthy()), int(shown.Voters))))
	}
	shown.Irreversible = s.IsLastOnOldMinor(st.Member)
	return shown
}

// Quorum requires the remaining voters to be a quorum of the smaller cluster.
func (removeMember) Quorum(s *state.State, st Step, votes Votes) gate.Result {
	if need := state.Quorum(votes.Voters - 1); !st.Member.Learner && votes.Others < need {
		return s.QuorumAtRisk("removing %s would leave %s, and a quorum needs %d", st.Member, gate.Count(votes.Others, "healthy voting member"), need)
	}
	return gate.Open()
}

// Endpoints requires that no API server or kubelet still needs the member. For a member that has
// failed, it requires only that one API server keeps working.
func (removeMember) Endpoints(s *state.State, st Step, balancerPause time.Duration) gate.Result {
	m := st.Member
	if s.HasFailed(m) {
		return oneAPIServerSurvives(s, m)
	}
	if stale := s.NextAPIServerToUpdate(); stale != nil {
		return gate.Closed(v1.ReasonEndpointsInUse, "the API server on %s must first restart with the remaining members as its endpoints", stale.Name)
	}
	if staying := s.APIServers(); len(staying) > 0 && len(state.ReadyAPIServers(staying...)) == 0 {
		return gate.Closed(v1.ReasonEndpointsInUse, "no API server on the remaining nodes is known to be ready; bring up the API server on %s first, or remove that node", staying[0].Name)
	}

	result := gate.MostSevere(s.OtherAPIServersDoWithout(m), oneAPIServerSurvives(s, m))
	if m.HostLeaving() && m.Host.APIServerUp() {
		// The leaving API server must last until load balancers have the API servers that stay.
		staying := state.ReadyAPIServers(s.APIServersNeeded([]*cluster.Host{m.Host})...)
		result = gate.MostSevere(result, backInBalancers(s, staying, balancerPause))
	}
	if result.IsOpen() && s.MachineDrainsBeforeRemoval(m) && s.DrainHasBegun(m) {
		return s.AwaitDrain(m.Host, m)
	}
	return result
}

// oneAPIServerSurvives is the least that a removal must leave, because the controller cannot work
// without an API server. An API server on a leaving host lasts only while that host has a member.
func oneAPIServerSurvives(s *state.State, m *state.Member) gate.Result {
	var dependent *cluster.Host
	for host := range s.Hosts {
		switch {
		case !host.APIServerUp():
		case !s.DependsOn(host, m) && (!host.Leaving || s.Members.Except(m).On(host) != nil):
			return gate.Open()
		default:
			dependent = host
		}
	}
	if dependent == nil || !m.Healthy() {
		return gate.Open()
	}
	fix := "first make another API server ready that does not depend on this member"
	switch {
	case len(s.APIServers()) == 0:
		fix = s.Observed.AddHostHint
	case !s.Plan.AllMembers:
		fix = "bring up another API server, or set spec.staticPods.apiServerEndpoints: AllMembers"
	}
	return gate.Closed(v1.ReasonEndpointsInUse,
		"every working API server, such as the one on %s, is on a node that is being removed, or reaches etcd only through %s; %s", dependent.Name, m, fix)
}

func (a removeMember) Start(w *journal.Writer, st Step) gate.Result {
	result := a.Call(w, st)
	if a.shrinks {
		w.Journal.Size = w.Journal.Step.Voters
	}
	if a.joinFailed {
		cause := "did not catch up"
		if st.Member.Status == nil {
			cause = st.Member.Problem()
		}
		w.BackOff(v1.ActionAddLearner, st.HostName(), v1.ReasonJoinFailed,
			fmt.Sprintf("%s did not join within %s: it %s. Check its network and its disk, or raise spec.scaling.joinTimeout", st.Member, w.Plan.JoinTimeout, cause))
	}
	return result
}

func (removeMember) Call(w *journal.Writer, st Step) gate.Result {
	return send(w, st, callVia(w.State), cluster.Call{})
}

func (removeMember) Poll(w *journal.Writer, in InProgress) Progress {
	if in.Member != nil {
		return doneIf(false)
	}
	return stopMember{}.Poll(w, in)
}
