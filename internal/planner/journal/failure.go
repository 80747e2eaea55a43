package journal

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const firstBackoff, maxBackoff = 5 * time.Second, 10 * time.Minute

// FailRollout records that a rollout has failed at m, which is nil for a cluster's first member.
// UpdatePath turns the rollback into a halt if the members' data rules a rollback out.
func (w *Writer) FailRollout(m *state.Member, cause string) {
	reason := v1.ReasonRolledBack
	if w.Plan.OnFailure == v1.FailureHalt || w.Journal.Baseline == nil {
		reason = v1.ReasonHalted
	}
	w.Journal.Failure = &v1.Failure{Reason: reason, Message: cause, OnFailure: w.Plan.OnFailure, Attempt: w.Plan.Attempt}
	w.identifyRollout(w.Journal.Failure)
	if m != nil {
		w.Journal.Failure.MemberID = m.ID
	}
	w.Journal.Probation = nil
	w.Event(v1.ReasonMemberFailed, "%s", cause)
}

// identifyRollout stores which rollout has failed, so that an unrelated edit does not retry it.
func (w *Writer) identifyRollout(failure *v1.Failure) {
	if failure.From = w.Plan.Version.String(); w.Journal.Baseline != nil {
		failure.From = w.Journal.Baseline.Version
	}
	failure.Rollout, failure.Listed = w.Plan.RolloutDigest(failure.From), w.Plan.Replace
}

// ClearFailuresOnRetry forgets a failed rollout, and a backoff, if a person has asked for another try.
func (w *Writer) ClearFailuresOnRetry() {
	if backoff := w.Journal.Setback; backoff != nil && w.Plan.ChangedSince(backoff.Attempt) {
		w.Journal.Setback = nil
	}
	failure := w.Journal.Failure
	if failure == nil {
		return
	}
	if failure.Rollout == "" && (w.Plan.Attempt.Spec == failure.Spec || !w.IsBaseline(new(w.Plan.Config(w.Plan.Version)))) {
		// A journal from the first release does not say which rollout has failed.
		w.identifyRollout(failure)
	}
	if !w.retryRequested(failure) {
		if failure.OnFailure == v1.FailureHalt && w.Plan.OnFailure == v1.FailureRollback {
			// UpdatePath halts again if the members' data rules a rollback out.
			failure.Reason = v1.ReasonRolledBack
		}
		failure.OnFailure = w.Plan.OnFailure
		// Once a person has withdrawn a request to replace a member, making it again counts as a new request.
		failure.Listed = slices.DeleteFunc(failure.Listed, func(id string) bool { return !w.Plan.Replaces(id) })
		return
	}
	w.Journal.Failure = nil
	if m := w.Voters.ByID(failure.MemberID); m != nil && m.Config != nil && !m.Healthy() && w.IsStaying(m) && !w.IsBaseline(m.Config) {
		// The member is still down on the configuration that failed, so it gets one more memberTimeout.
		w.StartSoak(m)
	}
}

// retryRequested reports whether a person has done something about this particular failure.
func (w *Writer) retryRequested(failure *v1.Failure) bool {
	if failure.MemberID == "" {
		// The first member never started. Any field may be the cause, and no data is at stake.
		return w.Plan.ChangedSince(failure.Attempt)
	}
	// A halted plan replaces no member, so a request to replace any member must end the halt.
	newlyReplaced := w.Members.Any(func(m *state.Member) bool {
		isNew := w.Plan.Replaces(m.ID) && !slices.Contains(failure.Listed, m.ID)
		return isNew && (m.ID == failure.MemberID || failure.Reason == v1.ReasonHalted)
	})
	return newlyReplaced || w.Plan.RolloutDigest(failure.From) != failure.Rollout || w.Plan.RequestedSince(failure.RequestedAt)
}

// BackOff records a failure that did no harm, and when to try the action again. The wait doubles with each failure.
func (w *Writer) BackOff(action v1.Action, host, reason, message string) {
	tries := int32(1)
	if earlier := w.Journal.Setback; earlier != nil && earlier.Action == action {
		tries += earlier.Count
	}
	wait := min(firstBackoff<<min(tries-1, 10), maxBackoff)
	w.Journal.Setback = &v1.Setback{
		Action: action, Host: host, Reason: reason, Message: message, Count: tries,
		RetryAt: metav1.NewMicroTime(w.Timestamp().Add(wait)), Attempt: w.Plan.Attempt,
	}
	w.Event(reason, "%s", message)
}

// ClearBackoff forgets the failures of an action that has now succeeded.
func (w *Writer) ClearBackoff(action v1.Action) {
	if backoff := w.Journal.Setback; backoff != nil && backoff.Action == action {
		w.Journal.Setback = nil
	}
}
