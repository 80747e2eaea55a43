package planner

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// report words the decision for people. Its text stays the same while nothing changes.
func (s *pass) report() {
	headline := s.headline()
	s.decision.Reason, s.decision.Message = headline.reason, headline.message

	status := v1.EtcdLifecyclePlanStatus{
		Phase:          cmp.Or(s.phase, s.restingPhase()),
		ClusterID:      s.journal.ClusterID,
		Version:        lowestVersion(s.members).String(),
		ClusterVersion: s.route.agreed.Series(),
		Healthy:        fmt.Sprintf("%d/%d", len(s.soundVoters().without(s.isFlapping)), s.plan.Members),
		Gates:          s.gateStatuses(),
		NextStep:       s.next,
		Conditions:     s.clusterConditions(),
	}
	s.decision.Warnings = s.warnings()
	for _, warning := range s.decision.Warnings {
		status.Warnings = append(status.Warnings, warning.Message)
	}
	switch {
	case s.plan.Released && s.decision.Ready():
		status.Phase = v1.PhaseReleased
	case s.isStopped():
		status.Phase = v1.PhaseStopped
	case s.journal.ClusterID == "" && s.journal.Step == nil:
		status.Phase = v1.PhasePending
	}
	if s.leader != nil {
		status.Leader = s.leader.name()
	}
	if s.journal.Snapshot != nil {
		status.Snapshot = s.journal.Snapshot.Location
	}
	for _, m := range s.members {
		status.Members = append(status.Members, s.memberStatus(m))
	}
	s.decision.Status, s.decision.Figures = status, s.figures()
}

func (s *pass) headline() verdict {
	step := s.journal.Step
	if stall := s.stall(); !stall.isOpen() {
		return stall
	}
	switch {
	case step != nil && s.wait.isOpen():
		return pending("step %d: %s", s.journal.Sequence, step.Summary)
	case step != nil && s.plan.Suspend && !s.wait.isPending():
		return closed(s.wait.reason, "%s. No repair begins until you unset spec.suspend", s.wait.message)
	case step != nil || needsPerson(s.wait.reason) || s.wait.reason == v1.ReasonBootstrapUnavailable:
		return s.wait
	case s.plan.Suspend && s.next != nil:
		return closed(v1.ReasonSuspended, "the plan is suspended, with %s as its next step; unset spec.suspend to go on", s.next.Action)
	}
	if s.plan.Stopped && s.next == nil {
		return cmp.Or(s.wait, closed(v1.ReasonReconciled, "the cluster is stopped, and its volumes are kept"))
	}
	if s.plan.Released && s.next == nil && s.wait.isOpen() {
		return closed(v1.ReasonReconciled, "the cluster is released, and runs on by itself")
	}
	if v := gravest(s.wait, s.othersAtWork()); !v.isOpen() {
		return v
	}
	if s.next != nil {
		return pending("%s is next", s.next.Action)
	}
	return closed(v1.ReasonReconciled, "%s on %s, all healthy", count(len(s.voters), "member"), s.plan.Version)
}

// stall is what needs a person, whatever repairs may go on meanwhile.
func (s *pass) stall() verdict {
	failure := s.journal.Failure
	const retry = "correct the change, or request a reconcile, to try again"
	switch {
	case !s.route.refusal.isOpen():
		return s.route.refusal
	case s.plan.Stopped:
		return open
	case s.wentBack():
		return s.rewound()
	case s.failedAs(v1.ReasonHalted) && s.journal.Baseline != nil && !s.baselineCanRun():
		return closed(v1.ReasonHalted, "%s. The cluster is past the point of no return, so nothing is rolled back; mend or replace the member%s",
			failure.Message, s.snapshotHint())
	case s.failedAs(v1.ReasonHalted):
		return closed(v1.ReasonHalted, "%s. Everything is left as it is; %s%s", failure.Message, retry, s.snapshotHint())
	case failure != nil && s.phase != v1.PhaseRollingBack && len(s.behind(s.journal.Baseline)) == 0:
		return closed(v1.ReasonRolledBack, "%s. Every member is back on %s; %s", failure.Message, s.journal.Baseline.Version, retry)
	}

	if s.plan.Released && s.next == nil {
		return open
	}
	if m := s.firstForeign(); m != nil && s.isStaying(m) {
		return closed(v1.ReasonForeignCluster,
			"the etcd at the address of %s belongs to another cluster, and is left alone; list %s in replacement.members to set its data aside",
			m.name(), m.ID)
	}
	if suspects := s.voters.where(s.isSuspect); len(suspects) > 0 && suspects.all(s.isStaying) {
		return s.diverged()
	}
	return s.userHasRoot()
}

func (s *pass) snapshotHint() string {
	if s.journal.Snapshot == nil {
		return ""
	}
	return ". The latest snapshot is " + s.journal.Snapshot.Location
}

func (s *pass) restingPhase() v1.Phase {
	switch {
	case s.route.settling && s.quorate || s.route.downgrading():
		return v1.PhaseUpgrading
	case s.failedAs(v1.ReasonHalted) && s.journal.Baseline != nil:
		if s.voters.all(func(m *member) bool { return m.version() == versionOf(s.journal.Baseline) }) {
			return v1.PhaseReconfiguring
		}
		return v1.PhaseUpgrading
	default:
		return v1.PhaseSteady
	}
}

// gateStatuses shows a refusal at the gate that it closes, although no step has come to it.
func (s *pass) gateStatuses() []v1.GateStatus {
	refusal := s.route.refusal
	gate := v1.GateVersion
	switch refusal.reason {
	case "", v1.ReasonInvalidPlan:
		return s.gates
	case v1.ReasonInvalidFlags:
		gate = v1.GateImage
	}
	others := slices.DeleteFunc(s.gates, func(g v1.GateStatus) bool { return g.Name == gate })
	return append(others, v1.GateStatus{Name: gate, Reason: refusal.reason, Message: refusal.message})
}

func (s *pass) memberStatus(m *member) v1.MemberStatus {
	status := v1.MemberStatus{
		Name: m.name(), ID: m.ID, Version: m.version().String(), Revision: m.revision(), ClientURL: m.ClientURL,
		Healthy: m.healthy() && !s.hasBadData(m) && !s.isFlapping(m), Learner: m.Learner, Leader: m == s.leader,
	}
	switch {
	case !m.healthy():
		status.Message = m.trouble()
	case s.hasBadData(m):
		status.Message = "has data that differs from the others'"
	case s.isFlapping(m):
		status.Message = "keeps failing"
	}
	return status
}

func (s *pass) clusterConditions() []metav1.Condition {
	voters, healthy := len(s.voters), len(s.soundVoters().without(s.isFlapping))
	tally := fmt.Sprintf("%d of %s healthy", healthy, count(voters, "voter"))

	available, tolerant := open, open
	switch {
	case s.clusterID == "":
		available = closed(v1.ReasonBootstrapping, "there is no cluster yet")
		tolerant = available
	case s.isStopped():
		available = closed(v1.ReasonStopped, "spec.managementState is Stopped")
		tolerant = available
	case !s.quorate:
		available = s.quorumLost()
		tolerant = closed(available.reason, "%s", tally)
	case spare(healthy, voters) < 1:
		tolerant = closed(v1.ReasonNoSpareVote, "%s; one more failure loses the quorum", tally)
	}

	stable := s.oneRevision()
	if step := s.journal.Step; step != nil && step.Action == v1.ActionRestart && !isSwitch(step) {
		stable = closed(v1.ReasonRevisionUnstable, "%s is restarting", step.Member)
	} else if len(s.learners) > 0 {
		stable = closed(v1.ReasonRevisionUnstable, "%s is joining", s.learners[0].name())
	}

	bootstrapped := s.bootstrapped()
	if bootstrapped.isOpen() && !s.journal.Bootstrapped {
		bootstrapped = closed(v1.ReasonBootstrapping, "the step in flight must end first")
	}

	return []metav1.Condition{
		condition(v1.AvailableCondition, available, v1.ReasonQuorumHeld, tally),
		condition(v1.FaultTolerantCondition, tolerant, v1.ReasonSpareVote, fmt.Sprintf("the cluster can lose %s", count(spare(healthy, voters), "voter"))),
		condition(v1.RevisionStableCondition, stable, v1.ReasonRevisionStable, "every live member runs the same revision"),
		condition(v1.BootstrappedCondition, bootstrapped, v1.ReasonBootstrapped, "the strategy's minimum of voters has been reached"),
	}
}

// condition is true, with the given reason and message, unless there is an objection.
func condition(conditionType string, objection verdict, reason, message string) metav1.Condition {
	if objection.isOpen() {
		return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: message}
	}
	status := metav1.ConditionFalse
	if objection.reason == v1.ReasonAccessDenied {
		status = metav1.ConditionUnknown
	}
	return metav1.Condition{Type: conditionType, Status: status, Reason: objection.reason, Message: objection.message}
}
