package controllers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/forecast"
)

// addProgress adds the remaining steps to the decision's status, and records the Event of a step that has begun. It
// runs only once the decision has been carried out, so that no step waits for a forecast.
func (p *pass) addProgress(ctx context.Context) {
	if err := forecast.Complete(&p.decision, &p.Input, p.object, time.Now()); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "could not foresee the remaining steps")
	}
	if p.claimed {
		action := string(p.decision.Journal.Step.Action)
		p.r.Recorder.Eventf(p.object, p.journal, corev1.EventTypeNormal, action, action, "%s", forecast.Announcement(p.decision))
	}
}
