package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// Action holds everything that is known about one kind of change. It has no default methods, so an
// action that leaves a rule out does not compile.
type Action interface {
	// Name is the action's name in the API.
	Name() v1.Action
	// Disruption tells the shared checks what the action does to the members.
	Disruption() Disruption
	// Impact corrects shown, which describes the cluster as it is, to the cluster during the step.
	Impact(s *state.State, st Step, shown v1.Step) v1.Step
	// Quorum is the action's part of the Quorum gate.
	Quorum(s *state.State, st Step, votes Votes) gate.Result
	// Endpoints is the action's part of the Endpoints gate. An API server that came back less than
	// balancerPause ago does not count as ready.
	Endpoints(s *state.State, st Step, balancerPause time.Duration) gate.Result
	// Start runs once, after the step is claimed. It sets the Writer's Instruction or Call, and
	// returns what the step waits for.
	Start(w *journal.Writer, st Step) gate.Result
	// Poll reads from the observation how far the claimed step has come. A step ends when it is
	// complete, or when whoever could still act on it has confirmed that they will not.
	Poll(w *journal.Writer, in InProgress) Progress
}

// Disruption is what an action does to the members. The zero value is invalid, and closes the gates.
type Disruption int

const (
	// OnlyPrepares changes no member and no data, so the latest comparison of the data stays valid.
	OnlyPrepares Disruption = iota + 1
	// KeepsMembers stops no member.
	KeepsMembers
	// AddsMember adds a member, which etcd does not allow during a downgrade.
	AddsMember
	// PausesMember stops the step's member for a while. Leadership moves off the member first, and
	// its silence is no failure until rollout.memberTimeout has passed.
	PausesMember
	// RemovesMember removes the step's member, with its copy of the data. Leadership moves off the member first.
	RemovesMember
	// AffectsAllMembers stops or starts the whole cluster.
	AffectsAllMembers
)

// memberActions are the actions by which ActionOf finds the code for a claim.
var memberActions = []Action{
	adopt{}, createCluster{}, addLearner{}, promote{}, removeMember{}, stopMember{}, moveLeader{}, restart{},
	restartAPIServer{}, drain{}, snapshot{}, enableDowngrade{}, cancelDowngrade{}, disarmAlarm{}, recoverCluster{}, compact{}, defragment{},
	rotateCA{},
}

// ActionOf returns the action of a claim, or nil if only a newer controller knows it.
func ActionOf(claim *v1.Claim) Action {
	if state.IsClusterWide(claim) {
		if claim.Action == v1.ActionStopMember {
			return stopCluster{}
		}
		return startCluster{}
	}
	for _, action := range memberActions {
		if action.Name() == claim.Action {
			return action
		}
	}
	return nil
}

// PausedBy returns the ID of the member that a claim stops for a while, or "". The claim may be nil.
func PausedBy(claim *v1.Claim) string {
	if claim == nil {
		return ""
	}
	if action := ActionOf(claim); action == nil || action.Disruption() != PausesMember {
		return ""
	}
	return claim.MemberID
}
