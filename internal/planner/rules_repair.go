package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// removeFailedMembers removes each voter that is to be replaced, and is down or has bad data.
func removeFailedMembers(s *state.State) (steps []step.Step, final bool) {
	for _, m := range s.Voters.Without(s.IsStaying).Where(s.HasFailed) {
		steps = append(steps, step.RemoveFailedVoter(s, m))
	}
	return steps, false
}

// repairConfigs restarts each member that its configuration has brought down.
func repairConfigs(s *state.State) (steps []step.Step, final bool) {
	for _, repair := range s.ConfigRepairs() {
		phase, summary := v1.PhaseReconfiguring, "repair %s by restarting it on %s"
		if s.IsBaseline(repair.Config) {
			phase, summary = v1.PhaseRollingBack, "roll %s back to %s"
		}
		target := repair.Config.Version + gate.Aside(state.ChangedSettings(repair.Member, repair.Config))
		steps = append(steps, step.Restart(step.RepairConfig, phase, repair.Member, repair.Config, summary, repair.Member, target))
	}
	return steps, false
}

// finishJoin promotes or removes a learner. A learner that someone else added is left to them until scaling.joinTimeout.
func finishJoin(s *state.State) ([]step.Step, bool) {
	if s.ExternalMembership() {
		return nil, false
	}
	for _, learner := range s.Learners {
		if removal, due := step.RemoveLearner(s, learner); due {
			return only(removal), false
		}
		unstarted := learner.Name == "" && learner.Host != nil && learner.Host.IsEmpty() && !learner.Host.Status.Restarting
		mayBeInstallers := learner.Unplanned && s.Observed.InstallerAddsMembers
		switch {
		case unstarted && s.NeedsVoter() && !mayBeInstallers:
			// A call added the learner, and then both its reply and its claim were lost.
			return only(step.AddLearner(s, step.RestoreSize, learner.Host)), false
		case learner.Config != nil && !learner.Unplanned:
			return only(step.Promote(s, learner)), false
		}
	}
	return nil, false
}

// cleanUpHosts stops a member that etcd no longer lists, as when its host was down during its removal.
func cleanUpHosts(s *state.State) ([]step.Step, bool) {
	if s.ExternalMembership() || !s.HasQuorum {
		return nil, false
	}
	for host := range s.Hosts {
		// A member that has really been removed cannot confirm a quorum.
		if status := s.StatusAt(host.ClientURL); status != nil && status.HasQuorum {
			continue
		}
		// If someone else is adding a member here, the runner's report may still be about the previous member.
		if listed := s.Members.On(host); listed != nil && listed.Unplanned {
			continue
		}
		id := host.Status.MemberID
		if host.Reporting && id != "" && host.Status.ClusterID == s.ClusterID && s.Members.ByID(id) == nil {
			return only(step.StopRemovedMember(host)), false
		}
	}
	return nil, false
}

// adoptVoters takes in a voter that someone else added, once the plan has room for it.
func adoptVoters(s *state.State) ([]step.Step, bool) {
	beingInstalled := func(m *state.Member) bool {
		if m.Host == nil {
			return s.Observed.InstallerAddsMembers
		}
		return m.Host.IsEmpty() && m.Status == nil
	}
	m := s.Voters.Where(state.IsUnplanned).Without(beingInstalled).First(s.IsStaying)
	if m == nil || !s.NoUnplannedMember().IsOpen() {
		return nil, false
	}
	return only(step.AdoptVoter(m)), false
}

// clearAlarms disarms an alarm whose cause is gone, or raises a member's quota to end NOSPACE.
func clearAlarms(s *state.State) ([]step.Step, bool) {
	if len(s.ResolvedAlarms()) > 0 {
		return only(step.DisarmAlarm()), false
	}
	// If the cluster cannot tolerate a restart, restoreSize adds the third voter first, and says what that waits for.
	if !s.PlanFixesNoSpace() || (s.TooFewToRestart() && !s.ExternalMembership()) {
		return nil, false
	}
	tooSmall := func(m *state.Member) bool { return m.Config != nil && m.Quota() < s.PlannedQuota() }
	m := s.Voters.Healthy().Where(tooSmall).Best(s.IsFollower)
	if m == nil {
		return nil, false
	}
	return only(step.Restart(step.RaiseQuota, v1.PhaseReconfiguring, m, s.WithPlannedQuota(m.Config), "restart %s with a larger quota, to fix NOSPACE", m)), false
}

// restoreSize brings the cluster back to the size that it has had. After a recovery, that is the plan's size.
func restoreSize(s *state.State) ([]step.Step, bool) {
	size, intent := int(s.Journal.Size), step.RestoreSize
	if s.IsRegrowing() {
		size, intent = s.Plan.Members, step.Regrow
	}
	if !s.Plan.Unsafe() && (s.RolloutUnderWay() || s.PlanFixesNoSpace() || s.CuresNoSpace()) {
		// A rollout that began under Unsafe, and the fix for NOSPACE, both need three voters, and both block planned growth.
		size = max(size, 3)
	}
	if s.ExternalMembership() || len(s.Learners) > 0 || len(s.Voters) >= min(size, s.Plan.Members) {
		return nil, false
	}
	switch host := s.FreeHost(); {
	case host != nil || !s.Observed.InstallerAddsMembers || !s.Path.Downgrading():
		return only(step.AddLearner(s, intent, host)), false
	case s.TooFewToRestart():
		return only(step.CancelDowngrade(s.JoinPhase(), "because kubeadm cannot join a node during a downgrade")), false
	default:
		// Asking for a node is of no use until the downgrade is over.
		return nil, false
	}
}
