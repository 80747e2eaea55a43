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

// patience decides when a stage is over.
type patience struct {
	timeout time.Duration
	// longestWait is what the plan's own timeouts allow for. Only a fault outlasts it.
	longestWait time.Duration

	lastLook      time.Time
	message       string
	messageSince  time.Time
	closedReason  string
	closedFor     time.Duration
	distinctSteps int
}

func newPatience(timeout time.Duration, plan plan.Plan, now time.Time) *patience {
	return &patience{
		timeout: timeout, longestWait: timeout + max(plan.JoinTimeout, plan.MemberTimeout+plan.Soak) + time.Minute,
		lastLook: now, messageSince: now,
	}
}

// judge returns no outcome while the stage goes on. A gate that opens only for the same
// step to fail again counts as closed all along.
func (p *patience) judge(plan *v1.EtcdLifecyclePlan, steps []v1.Step, now time.Time) Outcome {
	sinceLastLook := now.Sub(p.lastLook)
	p.lastLook = now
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
			p.closedFor += sinceLastLook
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
