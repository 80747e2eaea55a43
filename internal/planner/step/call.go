package step

import (
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// Caller is an action that is carried out by one call to etcd.
type Caller interface {
	Action
	// Call sets the Writer's Call, or returns what the call waits for. It runs when the step starts, and for each retry.
	Call(w *journal.Writer, st Step) gate.Result
}

// callVia returns the healthy voter that gets a call, or nil. It prefers the leader, whose
// connections to its peers are the oldest, and so pass etcd's own health check soonest.
func callVia(s *state.State) *state.Member {
	return s.Voters.Healthy().Best(func(m *state.Member) bool { return m == s.Leader })
}

// send sets the Writer's Call, unless there is no member to send it to, or the call must wait.
func send(w *journal.Writer, st Step, via *state.Member, call cluster.Call) gate.Result {
	if via == nil {
		return gate.Open()
	}
	// A recovery must reach the journal first. Otherwise a second failure would leave the journal
	// unchanged, and a controller that stalls now could still send its call afterwards.
	if m := w.Members.First(func(m *state.Member) bool { return m.JustRecovered }); m != nil {
		return gate.Pending("making sure that %s has recovered", m)
	}
	if st.Action.Disruption() == RemovesMember {
		if out := outOfService(w.State, st.Member); !out.IsOpen() {
			return out
		}
	}
	call.Action, call.Via, call.MemberID = st.Action.Name(), via.ClientURL, st.memberID()
	w.Call = &call
	return gate.Open()
}

// outOfService is pending until the member has left the client Service. A removal ends a member
// with no warning to its clients.
func outOfService(s *state.State, m *state.Member) gate.Result {
	switch {
	case m.Status == nil || !state.InService(m):
		return gate.Open()
	case s.ShouldServe(m):
		return gate.Pending("%s is not removed until another member's pod is ready, and is in the client Service", m)
	default:
		return gate.Pending("taking %s out of the client Service", m)
	}
}
