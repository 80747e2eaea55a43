package step

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// The Revision gate keeps two changes from overlapping, whoever began them. It looks only at live
// members, because a dead member would otherwise block its own removal.

// noRestartInProgress waits for every runner to end its restart. That also waits for a runner's
// local rollback to be disarmed, which must happen before the point of no return.
func noRestartInProgress(s *state.State, st Step) gate.Result {
	for _, m := range s.Members {
		dead := m.Host == nil || (!m.Host.Reporting && m.Status == nil)
		if dead || (m == st.Member && !m.Healthy()) {
			continue
		}
		switch {
		case !m.Host.Status.Restarting && !m.Host.HasPendingInstruction():
		case m.Healthy() && m.Host.Reporting:
			return gate.Pending("waiting for %s to confirm that the restart is over", s.Observed.RunnerName(m.Host.Name))
		default:
			return gate.Closed(v1.ReasonRevisionUnstable, "a restart of %s is in progress; %s must confirm that the restart is over", m, s.Observed.RunnerName(m.Host.Name))
		}
	}
	return gate.Open()
}

func noLearner(s *state.State, _ Step) gate.Result {
	switch {
	case len(s.Learners) == 0:
		return gate.Open()
	case s.ExternalMembership():
		return gate.Closed(v1.ReasonRevisionUnstable, "%s is joining; the controller that manages the members must promote or remove it", s.Learners[0])
	default:
		return gate.Closed(v1.ReasonRevisionUnstable, "%s is joining; it must first be promoted, or else etcdplan removes it at %s",
			s.Learners[0], gate.Time(s.JoinDeadline(s.Learners[0])))
	}
}

func oneConfig(s *state.State, _ Step) gate.Result { return s.OneConfig() }

func soakOver(s *state.State, _ Step) gate.Result { return s.SoakOver() }
