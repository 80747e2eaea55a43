package planner

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// Next decides what to do about the plan, given one observation of its cluster.
func Next(p plan.Plan, observed cluster.Observation, now time.Time) cluster.Decision {
	// If the runtime creates the cluster itself, as a rehearsal does, no other controller manages its members.
	p.External = p.External && !observed.CanCreate
	w := journal.NewWriter(p, observed, now)
	if observed.ObserveError != nil {
		if w.Journal.ClusterID != "" {
			// An order's time runs meanwhile, or the order would act whenever the cluster can be observed again.
			w.ReadOrder(w.Journal.ClusterID)
		}
		return standStill(w.State)
	}

	w.RebuildIfStale()
	identify(w)
	w.ReadOrder(w.ClusterID)
	w.RestrictPeers()
	w.CompactByDefault()
	w.ReportAgentsCures()
	w.WatchRevision()
	w.ClearFailuresOnRetry()
	w.UpdateHealthTimers()
	w.RecordHashes()
	w.UpdatePath()

	t := &turn{Writer: w, wait: gate.Open()}
	if holdsStep := t.judgeOrder(); w.Journal.Step != nil && !holdsStep {
		t.pollStep()
	}
	if w.Journal.Step == nil {
		w.UpdateSoak()
		w.RecordProgress()
		w.UpdatePath()
		w.UpdateRestoreHold()
		w.TrackCure()
		t.judgeOrder() // an edit may have ended one recovery, and ordered another
		t.startNextStep(w.WatchData())
	}
	w.RecordMembers()
	t.endCordon()
	backups := t.planBackups()

	decision := cluster.Decision{
		Hashing: w.Hashing, Journal: *w.Journal, Claimed: t.claimed, Members: t.memberSpecs(), Call: w.Call,
		Endpoints: w.LiveEndpoints(), DesiredState: desiredState(w.State), HighestRevision: w.HighestRevision,
		PollOften: w.RecentlyRecovered() || t.pollOften, Events: w.Events, Warnings: warnings(w.State), Metrics: metrics(w.State),
	}
	decision.NeedsCurrentPlan = w.NeedsCurrentPlan
	forgetFormerHosts(w.State, &decision)
	planUsage(w.State, &decision)
	t.report(&decision)
	t.reportChange(&decision)
	backups.addTo(&decision)
	return decision
}

// identify works out the cluster's members, and which of them the step in progress has stopped.
func identify(w *journal.Writer) {
	w.IgnoreReplacedNodes()
	w.Membership = w.IdentifyMembers()
	w.PausedID = step.PausedBy(w.Journal.Step)
}

// standStill is the decision when nothing could be observed. It leaves the step and every instruction as they are.
func standStill(s *state.State) cluster.Decision {
	cause := s.Observed.ObserveError
	decision := cluster.Decision{
		Journal: *s.Journal, Members: unchangedSpecs(s), HighestRevision: s.Observed.HighestRevision, Reason: cause.Reason, Message: cause.Message,
		Usage:  s.Observed.Usage,
		Status: v1.EtcdLifecyclePlanStatus{Phase: v1.PhasePending, ClusterID: s.Journal.ClusterID, Backup: recordedBackups(s.Journal)},
	}
	if s.Journal.ClusterID != "" {
		for _, name := range []string{v1.AvailableCondition, v1.FaultTolerantCondition, v1.RevisionStableCondition, v1.BackedUpCondition} {
			decision.Status.Conditions = append(decision.Status.Conditions,
				metav1.Condition{Type: name, Status: metav1.ConditionUnknown, Reason: cause.Reason, Message: "etcdplan cannot observe the cluster"})
		}
	}
	return decision
}
