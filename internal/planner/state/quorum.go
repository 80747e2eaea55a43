package state

import (
	"cmp"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// Quorum returns how many of this many voters make a majority.
func Quorum(voters int) int { return voters/2 + 1 }

// SpareVotes returns how many more voters may fail, or -1 without a quorum.
func SpareVotes(healthy, voters int) int { return max(healthy-Quorum(voters), -1) }

// QuorumLost explains why no quorum can be confirmed.
func (s *State) QuorumLost() gate.Result {
	// Voters that reject the probe may be a quorum, and no other voter could tell.
	if rejecting := s.Voters.Where(func(m *Member) bool { return m.RejectsProbe }); !s.HasQuorum && len(rejecting) >= Quorum(len(s.Voters)) {
		if denied := s.UserHasRoot(); !denied.IsOpen() {
			return denied
		}
		return gate.Closed(v1.ReasonAccessDenied, "%s. The cluster may well be serving its clients, so restore nothing; fix the certificates", rejecting.Problems())
	}
	silent := s.Voters.Where(func(m *Member) bool { return m.Status == nil || m.DataLost })
	return gate.Closed(v1.ReasonQuorumLost, "there is no quorum: %s. etcdplan removes and recreates nothing by itself. Bring back a majority of the members, or %s",
		cmp.Or(silent.Problems(), "the members answer, but none can confirm a quorum"), s.howToRecover())
}

// UserHasRoot is closed while etcd's authentication keeps the controller from comparing data and from changing members.
func (s *State) UserHasRoot() gate.Result {
	var clientURLs []string
	for _, m := range s.Members {
		if !m.OtherCluster {
			clientURLs = append(clientURLs, m.ClientURL)
		}
	}
	if s.ClusterID == "" {
		for host := range s.Hosts {
			clientURLs = append(clientURLs, host.ClientURL)
		}
	}
	agents := ""
	if user := s.Observed.RunnerUser; user != "" {
		agents = ", as must the agents' user, " + user
	}
	for _, clientURL := range clientURLs {
		if denied := s.Observed.Statuses[clientURL].AuthError; denied != "" {
			return gate.Closed(v1.ReasonAccessDenied, "%s%s. Until then, etcdplan can neither change nor repair members", denied, agents)
		}
	}
	return gate.Open()
}

// QuorumAtRisk returns the result for a step that lacks votes. The arguments say what the step
// needs, and QuorumAtRisk adds which members are missing, and what to do.
func (s *State) QuorumAtRisk(format string, args ...any) gate.Result {
	need := fmt.Sprintf(format, args...)
	switch down := s.Voters.Unhealthy(); {
	case len(down) == 0 && len(s.Learners) > 0 && s.Plan.Members >= 3 && !s.ExternalMembership():
		return gate.Closed(v1.ReasonQuorumAtRisk, "%s; the learner %s must first be promoted, or else etcdplan removes it at %s",
			need, s.Learners[0], gate.Time(s.JoinDeadline(s.Learners[0])))
	case len(down) == 0:
		return gate.Closed(v1.ReasonQuorumAtRisk, "%s; this takes at least 3 members, so raise spec.scaling.members, or accept an outage with spec.scaling.strategy: Unsafe", need)
	case down.All(s.IsSoaking):
		return s.SoakOver()
	default:
		return gate.Closed(v1.ReasonQuorumAtRisk, "%s; %s. %s", down.Problems(), need, s.Advice(down[0]))
	}
}

// Advice says what will happen to an unhealthy member, and what a person can do about it.
func (s *State) Advice(m *Member) string {
	switch {
	case m.RejectsProbe && s.Observed.Statuses[m.ClientURL].AuthError != "":
		return "etcdplan does not replace a member only because it rejects the controller's user"
	case s.HasCredentialProblem(m):
		return fmt.Sprintf("Fix the certificates of %s; etcdplan does not replace a member only because of a TLS failure", m)
	case len(s.Voters.Healthy()) < Quorum(len(s.Voters)-1):
		return "Too few members are healthy to replace one safely. Do not restart any member. Run `etcdctl snapshot save` now, while etcd still serves"
	case s.ExternalMembership():
		return fmt.Sprintf("Bring %s back, or replace it through the controller that manages the members", m)
	case !s.IsStaying(m):
		return fmt.Sprintf("Unless %s recovers, etcdplan removes it first", m)
	case m.DataLost && m.DataLostSince != nil && s.Plan.Policy != v1.ReplaceManual:
		return fmt.Sprintf("If its disk has yet to mount, mount it; otherwise etcdplan replaces %s at %s", m, gate.Time(m.DataLostSince.Add(s.diskWait())))
	case m.DataLost || m.OtherCluster || s.HasDiverged(m):
		return fmt.Sprintf("To replace %s, %s", m, m.HowToReplace())
	case s.isReplacedByTimer(m) && s.flapsOften(m):
		return fmt.Sprintf("Fix %s, or etcdplan replaces it if it still fails at %s", m, gate.Time(m.Lapse.Since.Add(s.Plan.UnhealthyFor)))
	case s.isReplacedByTimer(m) && m.UnhealthySince != nil:
		return fmt.Sprintf("Bring %s back, or etcdplan replaces it at %s", m, gate.Time(m.UnhealthySince.Add(s.Plan.UnhealthyFor)))
	case m.Healthy():
		return fmt.Sprintf("Fix %s, or replace it: %s", m, m.HowToReplace())
	default:
		return fmt.Sprintf("Bring %s back, or replace it: %s", m, m.HowToReplace())
	}
}

// TooFewToRestart reports whether the cluster needs another voter before it can tolerate a restart.
func (s *State) TooFewToRestart() bool { return !s.Plan.Unsafe() && len(s.Voters) < 3 }
