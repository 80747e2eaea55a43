package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// machinesWaitForPlan keeps the Machines' hooks for a while, in case the plan is only being created again.
const machinesWaitForPlan = time.Minute

// WithoutPlan is Next for a cluster whose plan was deleted goneFor ago. It takes no step, and changes
// no instruction. It keeps the guards and the PodDisruptionBudget correct, and lets a Machine be
// deleted once the quorum can do without its member. The decision's Message says what a person should know.
func WithoutPlan(p plan.Plan, observed cluster.Observation, goneFor time.Duration, now time.Time) cluster.Decision {
	// If anyone adds and removes members now, it is not etcdplan.
	p.External = true
	w := journal.NewWriter(p, observed, now)
	decision := cluster.Decision{Journal: observed.Journal, DesiredState: &cluster.DesiredState{}, Reason: v1.ReasonPlanDeleted,
		Message: "the plan is deleted, so etcdplan repairs and replaces no member; apply the plan again, or delete the EtcdJournal"}
	if observed.ObserveError != nil && observed.ObserveError.Reason != v1.ReasonProgressing {
		decision.Message += ". " + observed.ObserveError.Message
	} else if observed.Degraded != nil {
		decision.Message += ". " + observed.Degraded.Message
	}
	if observed.ObserveError == nil {
		identify(w)
		w.UpdateHealthTimers()
		decision.PollOften, decision.Metrics = w.RecentlyRecovered(), metrics(w.State)
	}

	switch {
	case observed.CanDrain:
		keepNodesProtected(w, goneFor, &decision)
	case w.HasQuorum && observed.HasDisruptionBudget:
		decision.DesiredState.Budget = &cluster.DisruptionBudget{MinAvailable: disruptionBudget(w.State).MinAvailable, UpdateOnly: true}
	}
	if observed.ObserveError == nil {
		withdrawOrder(w, &decision)
	}
	return decision
}

// withdrawOrder ends a recovery that has changed no data yet. Otherwise its members would stay stopped, and the order
// would act whenever the plan came back. The refusal is stored before any fence goes, so the step never goes on.
func withdrawOrder(w *journal.Writer, decision *cluster.Decision) {
	order, recovery := w.Journal.Order, w.Recovery()
	if order == nil || order.Ignored || (recovery != nil && recovery.Stage != v1.StagePrepare && recovery.Stage != v1.StageFence) {
		return
	}
	for host := range w.Hosts {
		if in := host.Spec.Instruction; host.Status.Sequence > w.Journal.Sequence || (in != nil && in.Sequence > w.Journal.Sequence) {
			// The journal is old, and the new cluster may have started since.
			return
		}
	}
	if order.Refusal == "" {
		w.RefuseOrder("the plan was deleted before the new cluster had started")
	}
	if decision.Journal.Order = order; recovery == nil {
		return
	}
	decision.Message += ". The recovery is withdrawn, and any member that it has stopped starts again"
	for host := range w.Hosts {
		if spec := host.Spec; spec.Fence != nil && spec.Fence.ClusterID == recovery.Task.Replaces {
			if decision.Members == nil {
				decision.Members = map[string]v1.EtcdMemberSpec{}
			}
			spec.Fence = nil
			decision.Members[host.Name] = spec
		}
	}
}

func keepNodesProtected(w *journal.Writer, goneFor time.Duration, decision *cluster.Decision) {
	s, desired := w.State, decision.DesiredState
	if s.Observed.MembershipOwner == "" {
		desired.KubeadmRevert = &cluster.KubeadmRevert{}
	}
	if readable := s.MachinesReadable(); !readable.IsOpen() {
		decision.Message += ". " + readable.Message
	}
	if s.Plan.Released {
		desired.Guards, desired.Hooks = &cluster.Guards{}, hooks(s)
		for _, machine := range s.Observed.Machines {
			// Without a journal, no person has agreed to release a Machine whose deletion waits for the quorum's sake.
			if machine.Deleting && s.Journal.ClusterID == "" {
				delete(desired.Hooks, machine.Name)
			}
		}
		return
	}

	// The EtcdMembers are still written, because the controller requests its certificate through them.
	decision.Members, desired.AvoidNodes = unchangedSpecs(s), nodesToAvoid(s)
	if !s.HasQuorum {
		return
	}
	w.RecordMembers()
	decision.Journal.Members, decision.Journal.MembersUnconfirmed = s.Journal.Members, s.Journal.MembersUnconfirmed
	forgetFormerHosts(s, decision)
	desired.Guards = guards(s)
	if goneFor >= machinesWaitForPlan && s.Observed.MachineError == "" {
		var blocked []string
		desired.Hooks, blocked = releaseMachines(s)
		for _, name := range blocked {
			decision.Message += fmt.Sprintf(". The deletion of the Machine %s waits, because losing its member could cost the quorum; with the plan, etcdplan would replace that member first", name)
		}
	}
}

// releaseMachines removes the hooks of deleted Machines, as long as the remaining voters are a quorum,
// and names the Machines that must wait. The members stay in etcd's member list. The power-off is
// judged again after the drain.
func releaseMachines(s *state.State) (wanted map[string]cluster.LifecycleHooks, blocked []string) {
	deleted := slices.DeleteFunc(slices.Clone(s.Observed.Machines), func(machine cluster.Machine) bool { return !machine.Deleting })
	// The Machines whose deletion has come furthest go first.
	stagesLeft := map[cluster.LifecycleHooks]int{{PreTerminate: true}: 1, {PreDrain: true}: 2, state.AllHooks: 2}
	slices.SortStableFunc(deleted, func(a, b cluster.Machine) int { return cmp.Compare(stagesLeft[a.Hooks], stagesLeft[b.Hooks]) })

	wanted = map[string]cluster.LifecycleHooks{}
	remaining := s.GoodVoters().Where(s.IsSteady)
	for _, machine := range deleted {
		host := s.Host(machine.Host)
		m := s.Members.On(host)
		switch {
		case machine.Hooks == cluster.LifecycleHooks{} || s.HasNoMember(host):
			wanted[machine.Name] = cluster.LifecycleHooks{}
		case m != nil && len(remaining.Except(m)) >= state.Quorum(len(s.Voters)):
			wanted[machine.Name] = cluster.LifecycleHooks{PreTerminate: machine.Hooks.PreTerminate && s.AwaitsDrain(host)}
		default:
			blocked = append(blocked, machine.Name)
			continue
		}
		remaining = remaining.Except(m)
	}
	return wanted, blocked
}
