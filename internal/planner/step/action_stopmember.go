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

// retireTimeout is how long a member of a replaced cluster may keep the new cluster from growing.
const retireTimeout = 30 * time.Second

// stopMember has a runner stop a member that etcd no longer lists, and move its data to a backup directory.
type stopMember struct{}

// StopRemovedMember returns the step that stops the removed member on a host.
func StopRemovedMember(host *cluster.Host) Step {
	return Step{Intent: CleanUpHost, Action: stopMember{}, Phase: v1.PhaseReplacing, Host: host,
		Summary: fmt.Sprintf("stop the removed member %s on %s, and keep its data as a backup", host.Status.MemberID, host.Name)}
}

// RetireReplacedMember returns the step that sets aside the data of a member whose cluster was replaced.
func RetireReplacedMember(host *cluster.Host) Step {
	return Step{Intent: CleanUpHost, Action: stopMember{}, Phase: v1.PhaseRecovering, Host: host,
		Summary: fmt.Sprintf("set aside the data of %s, which belongs to the replaced cluster %s", host.Name, host.Status.ClusterID)}
}

var decommissionTask = task{v1.TaskRetire, func(s *state.State, host *cluster.Host, in *v1.Instruction) {
	in.MemberID = host.Status.MemberID
	if replaced := host.Status.ClusterID; s.IsReplaced(replaced) {
		in.ClusterID, in.Recovery = replaced, &v1.RecoveryTask{ID: s.Journal.Recovered.ClusterID, Replaces: replaced}
	}
	if s.Plan.Replaces(s.Journal.Step.MemberID) {
		// A person has named this member, so its data is moved even if it now belongs to another cluster.
		in.ClusterID = host.Status.ClusterID
	}
}}

func (stopMember) Name() v1.Action { return v1.ActionStopMember }

func (stopMember) Disruption() Disruption { return KeepsMembers }

func (stopMember) Impact(_ *state.State, st Step, shown v1.Step) v1.Step {
	shown.Member = st.HostName()
	return shown
}

// Quorum is open, because a removed member has no vote.
func (stopMember) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because a removed member serves no client.
func (stopMember) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (stopMember) Start(w *journal.Writer, _ Step) gate.Result { return instruct(w, decommissionTask) }

// Poll does not wait for a host that is down. The member is already out of the cluster, and another
// StopMember follows when the host comes back.
func (stopMember) Poll(w *journal.Writer, in InProgress) Progress {
	host := in.Host
	if host == nil || !host.Reporting {
		return done()
	}
	replaced := w.IsReplaced(host.Status.ClusterID)
	hasRemovedMember := replaced || (host.Status.MemberID != "" && w.Members.ByID(host.Status.MemberID) == nil)
	switch {
	case host.HasReported() && !hasRemovedMember && !host.HasPendingInstruction():
		return done()
	case !answered(w.State, host) && replaced && w.Elapsed(&in.StartedAt, retireTimeout):
		w.BackOff(v1.ActionStopMember, host.Name, v1.ReasonHostError, host.Name+" has not set its old data aside yet"+gate.Aside(host.Status.Waiting))
		return failed()
	case !answered(w.State, host):
		return awaitAnswer(w, host, decommissionTask, true, v1.ReasonHostError)
	case host.Status.Outcome == v1.OutcomeRefused:
		w.BackOff(v1.ActionStopMember, host.Name, v1.ReasonHostError, host.Name+": "+host.Status.Detail)
		return failed()
	default:
		return done()
	}
}
