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

// addLearner adds a learner to etcd's member list, and then has a runner start it.
type addLearner struct{}

// AddLearner returns the step that adds a learner on a host, which is nil if none is free.
func AddLearner(s *state.State, intent *Intent, host *cluster.Host) Step {
	st := Step{Intent: intent, Action: addLearner{}, Phase: s.JoinPhase(), Host: host, Config: s.ConfigForJoin()}
	st.Summary = fmt.Sprintf("add %s as a learner", st.HostName())
	return st
}

var joinTask = task{v1.TaskJoin, func(s *state.State, host *cluster.Host, in *v1.Instruction) {
	m := s.Members.On(host)
	in.MemberID, in.PeerURL, in.Config, in.Peers = m.ID, m.PeerURL, s.Journal.Step.Config, s.PeersOf(m)
}}

func (addLearner) Name() v1.Action { return v1.ActionAddLearner }

func (addLearner) Disruption() Disruption { return AddsMember }

func (addLearner) Impact(_ *state.State, st Step, shown v1.Step) v1.Step {
	if shown.Member = st.HostName(); st.Config != nil {
		shown.Version = st.Config.Version
	}
	return shown
}

// Quorum requires the quorum of the larger cluster from the present voters, as far as they can
// supply it. The new member is counted on only once it has answered as a learner.
func (addLearner) Quorum(s *state.State, st Step, votes Votes) gate.Result {
	if need := votersToGrow(votes); votes.Healthy < max(need, state.Quorum(votes.Voters)) {
		return s.QuorumAtRisk("adding a member needs %d healthy voting members, and the cluster has %d", need, votes.Healthy)
	}
	if votes.Healthy < votes.Voters && s.Members.On(st.Host) == nil && !addsBesideADeadVoter(s.Leader) {
		return s.QuorumAtRisk("etcd %s adds no member while another member is down", s.Leader.Version())
	}
	return gate.Open()
}

func votersToGrow(votes Votes) int { return min(votes.Voters, state.Quorum(votes.Voters+1)) }

// addsBesideADeadVoter reports whether the leader accepts a new member while a voter is down.
// etcd does from 3.5.30 and 3.6.11.
func addsBesideADeadVoter(leader *state.Member) bool {
	if leader == nil {
		return true
	}
	v := leader.Version()
	return v.Patch >= map[int]int{5: 30, 6: 11}[v.Minor]
}

// Endpoints is open, because no client uses a learner.
func (addLearner) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a addLearner) Start(w *journal.Writer, st Step) gate.Result {
	if learner := w.Members.On(st.Host); learner != nil {
		// An earlier call added the learner, and its claim was lost.
		learner.Unplanned = false
		return instruct(w, joinTask)
	}
	return a.Call(w, st)
}

func (addLearner) Call(w *journal.Writer, st Step) gate.Result {
	return send(w, st, callVia(w.State), cluster.Call{PeerURL: st.Host.PeerURL})
}

// Poll is done once the learner has started. A backoff stays until the learner is promoted, so that
// a join that keeps failing is retried less and less often.
func (addLearner) Poll(w *journal.Writer, in InProgress) Progress {
	started := Progress{Outcome: Done, KeepsBackoff: true}
	switch learner := w.Members.On(in.Host); {
	case learner == nil:
		return doneIf(false)
	case !learner.Learner:
		// The journal was restored from before the promotion.
		return started
	case !answered(w.State, in.Host):
		progress := awaitAnswer(w, in.Host, joinTask, true, v1.ReasonHostError)
		if removal, due := RemoveLearner(w.State, learner); due {
			progress.SupersedeBy = &removal
		}
		return progress
	}
	if progress, ended := notCarriedOut(w, in.Host, v1.ReasonHostError); ended {
		return progress
	}
	return started
}
