package planner

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// clusterConditions returns the conditions that describe the cluster, whatever the plan is doing.
func clusterConditions(s *state.State) []metav1.Condition {
	voters, healthy := len(s.Voters), len(s.GoodVoters().Without(s.IsFlapping))
	tally, spare := fmt.Sprintf("%d of %s healthy", healthy, gate.Count(voters, "voting member")), state.SpareVotes(healthy, voters)

	available, tolerant := gate.Open(), gate.Open()
	switch {
	case s.ClusterID == "":
		available = gate.Closed(v1.ReasonBootstrapping, "there is no cluster yet")
		tolerant = available
	case s.IsStopped():
		available = gate.Closed(v1.ReasonStopped, "spec.managementState is Stopped")
		tolerant = available
	case !s.HasQuorum:
		available = s.QuorumLost()
		tolerant = gate.Closed(available.Reason, "%s", tally)
	case spare < 1:
		tolerant = gate.Closed(v1.ReasonNoSpareVote, "%s; one more failure loses the quorum", tally)
	}

	stable := s.OneConfig()
	if s.PausedID != "" {
		stable = gate.Closed(v1.ReasonRevisionUnstable, "%s is restarting", s.Journal.Step.Member)
	} else if len(s.Learners) > 0 {
		stable = gate.Closed(v1.ReasonRevisionUnstable, "%s is joining", s.Learners[0])
	}

	bootstrapped := s.Bootstrapped()
	if bootstrapped.IsOpen() && !s.Journal.Bootstrapped {
		bootstrapped = gate.Closed(v1.ReasonBootstrapping, "the step in progress must end first")
	}

	return []metav1.Condition{
		condition(v1.AvailableCondition, available, v1.ReasonQuorumHeld, tally),
		condition(v1.FaultTolerantCondition, tolerant, v1.ReasonSpareVote, "the cluster can lose "+gate.Count(spare, "voting member")),
		condition(v1.RevisionStableCondition, stable, v1.ReasonRevisionStable, "every live member runs the same configuration"),
		condition(v1.BootstrappedCondition, bootstrapped, v1.ReasonBootstrapped, "the cluster has reached the minimum number of voting members for its strategy"),
	}
}

// condition is True, with the given reason and message, if the result is open. Otherwise it has the result's reason and message.
func condition(conditionType string, result gate.Result, reason, message string) metav1.Condition {
	if result.IsOpen() {
		return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: message}
	}
	status := metav1.ConditionFalse
	if result.Reason == v1.ReasonAccessDenied {
		status = metav1.ConditionUnknown
	}
	return metav1.Condition{Type: conditionType, Status: status, Reason: result.Reason, Message: result.Message}
}
