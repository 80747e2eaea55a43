// Package planner chooses the next safe step for an etcd cluster.
//
// It has no I/O and no clock: equal inputs give equal decisions. A decision holds only
// for the observation behind it, and the caller owes it this order:
//
//  1. Read the journal, and only then the plan, the hosts and etcd.
//  2. If the decision asks for other endpoints than those published, see to that, drop the
//     decision, and ask again. Do the same once the hashes that it asks for are there.
//  3. Write the decision's journal by compare-and-swap. If that fails, drop the rest.
//  4. Write the members' specs, make the call if there is one, and see to the arrangement.
//
// The caller may die between any two of these. The next decision carries on.
package planner

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Decision is what to record, what to do and what to report.
type Decision struct {
	// Hashing, if set, is what the planner waits for. The rest of the decision holds meanwhile.
	Hashing *Hashing

	Journal v1.EtcdJournalSpec
	// Claimed is true if Journal.Step is new.
	Claimed bool
	// Members holds the spec of each host's EtcdMember.
	Members map[string]v1.EtcdMemberSpec
	// Forget names the hosts whose EtcdMembers are of no more use. They are not in Members.
	Forget []string
	// Call is what to ask of etcd for the step in flight.
	Call *Call
	// Endpoints are the voters' client URLs, sorted; nil while no quorum confirms them.
	Endpoints []string
	// Arrangement is what the surroundings should be like. It is nil behind an obstacle.
	Arrangement *Arrangement
	// Highest is for the next observation, whether or not this decision is carried out.
	Highest *v1.RevisionMark
	// Watchful asks for frequent observations, since a voter that has failed is proving itself.
	Watchful bool
	// Notices are worth an Event, once Journal is written.
	Notices []Notice
	// Warnings are those of Status, with their reasons.
	Warnings []Notice

	// Reason and Message are those of the Ready condition.
	Reason, Message string
	// Status is complete but for the conditions that follow from Reason.
	Status  v1.EtcdLifecyclePlanStatus
	Figures *Figures
}

// Call is a request to etcd. Repeating one is harmless.
type Call struct {
	Action v1.Action
	// Via is the client URL of the member to ask.
	Via string
	// MemberID is the member to promote, remove or make leader.
	MemberID string
	// PeerURL is the new learner's.
	PeerURL string
	// Series is the minor to downgrade to, as in 3.6.
	Series string
	// Alarms are those to disarm.
	Alarms []Alarm
}

// Notice is something that went wrong, or was given up.
type Notice struct{ Reason, Message string }

// Ready reports whether the plan is met.
func (d Decision) Ready() bool { return d.Reason == v1.ReasonReconciled }

// Stalled reports whether only a person can move the plan on.
func (d Decision) Stalled() bool { return needsPerson(d.Reason) }

// pass is the working state of one call to Next.
type pass struct {
	plan    Plan
	seen    Cluster
	now     time.Time
	journal *v1.EtcdJournalSpec

	membership
	route route

	// next is the step in flight or waiting; gates are its verdicts; wait is what holds it.
	next  *v1.Step
	phase v1.Phase
	gates []v1.GateStatus
	wait  verdict
	// nextHost is the host of the step that waits.
	nextHost string

	// checks are the configurations that each host should try out. Nil keeps them as they are.
	checks map[string][]v1.MemberConfig
	// instruction is for the host of the step in flight.
	instruction *v1.Instruction

	decision Decision
}

// Next decides what to do about the plan, given one observation of its cluster.
func Next(plan Plan, seen Cluster, now time.Time) (decision Decision) {
	pinnedInput(plan, seen, now)
	defer func() { pinned(decision) }()
	// Where the runtime makes the cluster itself, as in a rehearsal, no other controller would.
	plan.External = plan.External && !seen.CanCreate
	s := &pass{plan: plan, seen: seen, now: now, journal: seen.Journal.DeepCopy()}
	if seen.Obstacle != nil {
		return s.standStill()
	}

	s.rebuildStaleJournal()
	s.identifyMembers()
	s.restrictPeers()
	s.watchRevision()
	s.forgetEarlierAttempts()
	s.runHealthClocks()
	s.takeHashes()
	s.findRoute()

	if s.journal.Step != nil {
		s.followStep()
	}
	if s.journal.Step == nil {
		s.watchProbation()
		s.recordProgress()
		s.findRoute()
		s.followRecovery()
		s.takeNextStep(s.watchData())
	}

	s.recordMembers()
	s.endCordon()
	s.decision.Arrangement = s.arrangement()
	s.decision.Journal = *s.journal
	s.decision.Members = s.memberSpecs()
	s.forgetFormerHosts()
	s.decision.Endpoints = s.liveEndpoints()
	s.report()
	return s.decision
}

// standStill leaves the journal and every instruction as they are.
func (s *pass) standStill() Decision {
	specs := make(map[string]v1.EtcdMemberSpec, len(s.seen.Hosts))
	for _, host := range s.seen.Hosts {
		specs[host.Name] = host.Spec
	}
	obstacle := s.seen.Obstacle
	decision := Decision{Journal: *s.journal, Members: specs, Highest: s.seen.Highest, Reason: obstacle.Reason, Message: obstacle.Message}
	decision.Status = v1.EtcdLifecyclePlanStatus{Phase: v1.PhasePending, ClusterID: s.journal.ClusterID}
	if s.journal.ClusterID != "" {
		for _, name := range []string{v1.AvailableCondition, v1.FaultTolerantCondition, v1.RevisionStableCondition} {
			decision.Status.Conditions = append(decision.Status.Conditions,
				metav1.Condition{Type: name, Status: metav1.ConditionUnknown, Reason: obstacle.Reason, Message: "etcd cannot be asked"})
		}
	}
	return decision
}

func (s *pass) notice(reason, format string, args ...any) {
	s.decision.Notices = append(s.decision.Notices, Notice{reason, fmt.Sprintf(format, args...)})
}

// stamp is now, as precise as the journal keeps it.
func (s *pass) stamp() *metav1.MicroTime {
	return new(metav1.NewMicroTime(s.now.Truncate(time.Microsecond)))
}

// elapsed reports whether a clock that started at since has run for d.
func (s *pass) elapsed(since *metav1.MicroTime, d time.Duration) bool {
	return since != nil && !s.now.Before(since.Add(d))
}
