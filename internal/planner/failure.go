package planner

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	firstRetryPause = 5 * time.Second
	lastRetryPause  = 10 * time.Minute
)

// fail records that a rollout has failed at m. The route turns a rollback that the data
// rules out into a halt.
func (s *pass) fail(m *member, cause string) {
	reason := v1.ReasonRolledBack
	if s.plan.OnFailure == v1.FailureHalt || s.journal.Baseline == nil {
		reason = v1.ReasonHalted
	}
	s.journal.Failure = &v1.Failure{Reason: reason, Message: cause, OnFailure: s.plan.OnFailure, Attempt: s.plan.attempt}
	s.identifyRollout(s.journal.Failure)
	if m != nil {
		s.journal.Failure.MemberID = m.ID
	}
	s.journal.Probation = nil
	s.notice(v1.ReasonMemberFailed, "%s", cause)
}

func (s *pass) identifyRollout(failure *v1.Failure) {
	if failure.From = s.plan.Version.String(); s.journal.Baseline != nil {
		failure.From = s.journal.Baseline.Version
	}
	failure.Rollout, failure.Listed = s.plan.rolloutFrom(failure.From), s.plan.listed
}

func (s *pass) failedAs(reason string) bool {
	return s.journal.Failure != nil && s.journal.Failure.Reason == reason
}

// asksToRetry reports whether a person has done something about this very failure.
func (s *pass) asksToRetry(failure *v1.Failure) bool {
	if failure.MemberID == "" {
		// The first member never started, so any field may be the cause, and nothing is at stake.
		return s.plan.supersedes(failure.Attempt)
	}
	// A halted plan replaces nobody, so listing any member must end the halt.
	listed := s.members.first(func(m *member) bool {
		return s.isListed(m.ID) && !slices.Contains(failure.Listed, m.ID) && (m.ID == failure.MemberID || failure.Reason == v1.ReasonHalted)
	})
	return listed != nil || s.plan.rolloutFrom(failure.From) != failure.Rollout || s.plan.requestedSince(failure.RequestedAt)
}

// forgetEarlierAttempts gives a plan a fresh start, if a person has asked for one.
func (s *pass) forgetEarlierAttempts() {
	if setback := s.journal.Setback; setback != nil && s.plan.supersedes(setback.Attempt) {
		s.journal.Setback = nil
	}
	failure := s.journal.Failure
	if failure == nil {
		return
	}
	if failure.Rollout == "" && (s.plan.attempt.Spec == failure.Spec || !s.atBaseline(new(s.plan.Config(s.plan.Version)))) {
		// The first release did not store which rollout had failed.
		s.identifyRollout(failure)
	}
	if !s.asksToRetry(failure) {
		if failure.OnFailure == v1.FailureHalt && s.plan.OnFailure == v1.FailureRollback {
			// The route halts again where the data rules a rollback out.
			failure.Reason = v1.ReasonRolledBack
		}
		failure.OnFailure = s.plan.OnFailure
		return
	}
	s.journal.Failure = nil
	if m := s.voters.byID(failure.MemberID); m != nil && m.config != nil && !m.healthy() && s.isStaying(m) && !s.atBaseline(m.config) {
		// It is still down on what failed, so it gets one more memberTimeout.
		s.startProbation(m)
	}
}

func (s *pass) onProbation(m *member) bool {
	return s.journal.Probation != nil && s.journal.Probation.MemberID == m.ID
}

func (s *pass) startProbation(m *member) {
	s.journal.Probation = &v1.Probation{MemberID: m.ID, Exits: m.host.Status.Exits}
}

// watchProbation ends a soak, or fails the member. A lapse starts the soak again; the
// member has memberTimeout from its first lapse to stop having them.
func (s *pass) watchProbation() {
	probation := s.journal.Probation
	if probation == nil {
		return
	}
	m := s.voters.byID(probation.MemberID)
	if m == nil || m.config == nil || m.dataLost || s.isListed(m.ID) && !m.healthy() || m.host.Gone() || !s.soakMatters(m) {
		s.journal.Probation = nil
		return
	}

	if m.healthy() && m.host.Status.Exits == probation.Exits {
		if probation.HealthySince == nil {
			probation.HealthySince = s.stamp()
		}
		if s.elapsed(probation.HealthySince, s.plan.Soak) {
			s.journal.Probation = nil
		}
		return
	}

	probation.HealthySince, probation.Exits = nil, m.host.Status.Exits
	switch {
	case probation.FirstLapse == nil:
		probation.FirstLapse = s.stamp()
	case !s.elapsed(probation.FirstLapse, s.plan.MemberTimeout):
	case m.host.RunnerUp:
		s.fail(m, fmt.Sprintf("%s did not stay healthy on %s%s", m.name(), describe(m.config), lastExit(m.host)))
	default:
		// A dead host says nothing about the revision.
		s.journal.Probation = nil
	}
}

// soakMatters is false once the rollout is given up, the cluster is stopped, or nobody is left to restart.
func (s *pass) soakMatters(m *member) bool {
	final := s.route.final()
	if final != nil && s.journal.Failure == nil && len(s.unsecured()) > 0 {
		return true
	}
	if final == nil || s.atBaseline(final) || s.atBaseline(m.config) || s.isStopped() {
		return false
	}
	return !s.voters.all(func(m *member) bool { return m.healthy() && m.runs(final) })
}

func (s *pass) soaking() verdict {
	m := s.voters.first(s.onProbation)
	if m == nil {
		return open
	}
	name, probation := m.name(), s.journal.Probation
	if probation.HealthySince == nil && probation.FirstLapse == nil {
		return pending("%s is soaking", name)
	}
	if probation.HealthySince == nil {
		return pending("%s has not stayed healthy; it must settle by %s", name, clock(probation.FirstLapse.Add(s.plan.MemberTimeout)))
	}
	return pending("%s is soaking until %s", name, clock(probation.HealthySince.Add(s.plan.Soak)))
}

// setBack records a failure that did no harm, and when to try again.
func (s *pass) setBack(action v1.Action, host, reason, message string) {
	tries := int32(1)
	if earlier := s.journal.Setback; earlier != nil && earlier.Action == action {
		tries += earlier.Count
	}
	pause := min(firstRetryPause<<min(tries-1, 10), lastRetryPause)
	s.journal.Setback = &v1.Setback{
		Action: action, Host: host, Reason: reason, Message: message, Count: tries,
		RetryAt: metav1.NewMicroTime(s.stamp().Add(pause)), Attempt: s.plan.attempt,
	}
	s.notice(reason, "%s", message)
}

func (s *pass) pausedAfterSetback(action v1.Action) verdict {
	setback := s.journal.Setback
	if setback == nil || setback.Action != action || !s.now.Before(setback.RetryAt.Time) {
		return open
	}
	return closed(setback.Reason, "%s; trying again at %s", setback.Message, clock(setback.RetryAt.Time))
}

func (s *pass) hadSetback(action v1.Action, host *Host) bool {
	setback := s.journal.Setback
	return setback != nil && setback.Action == action && setback.Host == host.Name
}

func (s *pass) clearSetback(action v1.Action) {
	if setback := s.journal.Setback; setback != nil && setback.Action == action {
		s.journal.Setback = nil
	}
}

func lastExit(host *Host) string {
	if host.Status.LastExit == "" {
		return ""
	}
	return " (" + host.Status.LastExit + ")"
}

func describe(config *v1.MemberConfig) string {
	return fmt.Sprintf("%s, revision %s", config.Version, config.Revision)
}

// clock gives a deadline, which unlike a countdown keeps a message the same.
func clock(t time.Time) string { return t.UTC().Format(time.RFC3339) }
