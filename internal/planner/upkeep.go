package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// machinesWaitForPlan lets a plan that is only being applied anew find its Machines still held.
const machinesWaitForPlan = time.Minute

// Upkeep is Next for a cluster whose plan has been gone for a while. It takes no step, and changes
// no instruction. It keeps the guards and the budget true, and lets a Machine go once the quorum
// can do without its member. Message says what a person should know.
func Upkeep(plan Plan, seen Cluster, goneFor time.Duration, now time.Time) (decision Decision) {
	defer func() { pinned(decision) }()
	// Whoever adds and removes members now, it is not us.
	plan.External = true
	s := &pass{plan: plan, seen: seen, now: now, journal: seen.Journal.DeepCopy()}
	s.decision = Decision{Journal: seen.Journal, Arrangement: &Arrangement{}, Reason: v1.ReasonPlanDeleted,
		Message: "the plan is deleted, so no member is repaired or replaced; apply it again, or delete the EtcdJournal"}
	if seen.Obstacle != nil && seen.Obstacle.Reason != v1.ReasonProgressing {
		s.decision.Message += ". " + seen.Obstacle.Message
	} else if seen.Fault != nil {
		s.decision.Message += ". " + seen.Fault.Message
	}
	if seen.Obstacle == nil {
		s.identifyMembers()
		s.runHealthClocks()
		s.decision.Figures = s.figures()
	}

	switch {
	case seen.CanDrain:
		s.keepNodes(goneFor)
	case s.quorate && s.seen.InPods:
		s.decision.Arrangement.Budget = &Budget{MinAvailable: s.budget().MinAvailable, Upkeep: true}
	}
	return s.decision
}

func (s *pass) keepNodes(goneFor time.Duration) {
	arrangement := s.decision.Arrangement
	if s.seen.MembershipOwner == "" {
		arrangement.HandBack = &HandBack{}
	}
	if s.seen.MachineFault != "" {
		s.decision.Message += ". " + s.machinesKnown().message
	}
	if s.plan.Released {
		arrangement.Guards, arrangement.Holds = &Guards{}, s.holds()
		for _, machine := range s.seen.Machines {
			// Without a journal, nobody has released a Machine that was waiting for the quorum's sake.
			if machine.Deleting && s.journal.ClusterID == "" {
				delete(arrangement.Holds, machine.Name)
			}
		}
		return
	}

	// The manager's certificate is asked for through these.
	s.decision.Members = map[string]v1.EtcdMemberSpec{}
	for _, host := range s.seen.Hosts {
		s.decision.Members[host.Name] = host.Spec
		if !host.Former && (host.Leaving || host.Node.Cordoned) {
			arrangement.Shunned = append(arrangement.Shunned, host.Name)
		}
	}
	if !s.quorate {
		return
	}
	s.recordMembers()
	s.decision.Journal.Members = s.journal.Members
	s.forgetFormerHosts()
	arrangement.Guards = s.guards()
	if goneFor >= machinesWaitForPlan && s.seen.MachineFault == "" {
		arrangement.Holds = s.letMachinesGo()
	}
}

// letMachinesGo lifts the hooks of deleted Machines, as long as the voters that stay are a quorum. Their
// members stay listed. The power-off is judged again after the drain.
func (s *pass) letMachinesGo() map[string]Hold {
	deleted := slices.DeleteFunc(slices.Clone(s.seen.Machines), func(machine Machine) bool { return !machine.Deleting })
	// Those that are furthest on their way come first.
	hooks := map[Hold]int{{PowerOff: true}: 1, {Drain: true}: 2, heldFast: 2}
	slices.SortStableFunc(deleted, func(a, b Machine) int { return cmp.Compare(hooks[a.Hold], hooks[b.Hold]) })

	holds, staying := map[string]Hold{}, s.soundVoters().where(s.isSteady)
	for _, machine := range deleted {
		host := s.host(machine.Host)
		m := s.members.on(host)
		switch {
		case machine.Hold == Hold{} || s.hasNoMember(host):
			holds[machine.Name] = Hold{}
		case m != nil && len(staying.except(m)) >= quorum(len(s.voters)):
			holds[machine.Name] = Hold{PowerOff: machine.Hold.PowerOff && s.awaitsDrain(host)}
		default:
			s.decision.Message += fmt.Sprintf(". The Machine %s waits, since its loss could cost the quorum; the plan would replace its member first", machine.Name)
			continue
		}
		staying = staying.except(m)
	}
	return holds
}
