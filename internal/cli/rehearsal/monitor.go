package rehearsal

import (
	"slices"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// stageMonitor decides when a stage is over, and with which outcome.
type stageMonitor struct {
	timeout time.Duration
	// longestWait is the longest wait that the plan's own timeouts allow. Only a fault makes a wait last longer.
	longestWait time.Duration

	lastCheck     time.Time
	message       string
	messageSince  time.Time
	closedReason  string
	closedFor     time.Duration
	distinctSteps int
}

func newStageMonitor(timeout time.Duration, plan plan.Plan, now time.Time) *stageMonitor {
	return &stageMonitor{
		timeout: timeout, longestWait: timeout + max(plan.JoinTimeout, plan.MemberTimeout+plan.Soak) + time.Minute,
		lastCheck: now, messageSince: now,
	}
}

// outcome returns how the stage has ended, or "" while the stage continues. If a gate opens only for the same step to
// fail again, the time for which the gate has been closed keeps adding up.
func (p *stageMonitor) outcome(plan *v1.EtcdLifecyclePlan, steps []v1.Step, now time.Time) Outcome {
	sinceLastCheck := now.Sub(p.lastCheck)
	p.lastCheck = now
	ready := conditions.Get(plan, meta.ReadyCondition)
	requestedAt, _ := meta.ReconcileAnnotationValue(plan.Annotations)
	current := ready != nil && plan.Status.ObservedGeneration == plan.Generation &&
		(requestedAt == "" || requestedAt == plan.Status.LastHandledReconcileAt)

	switch {
	case !current:
	case ready.Status == metav1.ConditionTrue:
		return Ready
	case conditions.IsStalled(plan):
		return Stalled
	case ready.Reason != v1.ReasonProgressing:
		if distinct := countDistinct(steps); ready.Reason != p.closedReason || distinct != p.distinctSteps {
			p.closedReason, p.distinctSteps, p.closedFor = ready.Reason, distinct, 0
		} else {
			p.closedFor += sinceLastCheck
		}
		if p.messageSince = now; p.closedFor >= p.timeout {
			return Timeout
		}
	case ready.Message != p.message:
		p.message, p.messageSince = ready.Message, now
	}
	if now.Sub(p.messageSince) > p.longestWait {
		return Timeout
	}
	return ""
}

func countDistinct(steps []v1.Step) int {
	count := 0
	for i, step := range steps {
		if !slices.Contains(steps[:i], step) {
			count++
		}
	}
	return count
}
