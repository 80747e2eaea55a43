package journal

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// StartSoak makes a member stay healthy for rollout.soak before the rollout continues.
func (w *Writer) StartSoak(m *state.Member) {
	w.Journal.Probation = &v1.Probation{MemberID: m.ID, Exits: m.Host.Status.Exits}
}

// UpdateSoak ends a soak, or fails the rollout. If the member becomes unhealthy, its soak starts
// again. If that still happens rollout.memberTimeout after the first time, the rollout fails.
func (w *Writer) UpdateSoak() {
	soak := w.Journal.Probation
	if soak == nil {
		return
	}
	m := w.Voters.ByID(soak.MemberID)
	if m == nil || !w.soakMatters(m) {
		w.Journal.Probation = nil
		return
	}

	if m.Healthy() && m.Host.Status.Exits == soak.Exits {
		if soak.HealthySince == nil {
			soak.HealthySince = w.Timestamp()
		}
		if w.Elapsed(soak.HealthySince, w.Plan.Soak) {
			w.Journal.Probation = nil
		}
		return
	}

	soak.HealthySince, soak.Exits = nil, m.Host.Status.Exits
	switch {
	case soak.FirstLapse == nil:
		soak.FirstLapse = w.Timestamp()
	case !w.Elapsed(soak.FirstLapse, w.Plan.MemberTimeout):
	case m.Host.Reporting:
		w.FailRollout(m, fmt.Sprintf("%s did not stay healthy on %s%s", m, w.DescribeConfig(m.Config), gate.Aside(m.Host.Status.LastExit)))
	default:
		// A dead host says nothing about the configuration.
		w.Journal.Probation = nil
	}
}

// soakMatters is false once the member is on its way out, the rollout is given up, the cluster is
// stopped, or no member is left to restart and no certificate to replace.
func (w *Writer) soakMatters(m *state.Member) bool {
	if m.Config == nil || m.DataLost || (w.Plan.Replaces(m.ID) && !m.Healthy()) || m.Host.Removed() {
		return false
	}
	final := w.Path.Final()
	if final != nil && w.Journal.Failure == nil && (len(w.Unsecured()) > 0 || (w.RotationGoesOn() && !w.IsStopped())) {
		return true
	}
	if final == nil || w.IsBaseline(final) || w.IsBaseline(m.Config) || w.IsStopped() {
		return false
	}
	return !w.Voters.All(func(m *state.Member) bool { return m.Healthy() && m.Runs(final) })
}
