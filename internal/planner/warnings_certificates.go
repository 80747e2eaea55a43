package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// aboutCAs says what the end of the previous CA cuts off, and names the nodes that a rotation has not reached.
func (w *warner) aboutCAs() {
	if w.Plan.Released {
		return
	}
	if status := w.CAStatus(); status != nil && status.Previous != "" {
		w.warn(v1.ReasonPreviousCATrusted, "etcd still trusts its previous CA. spec.certificates.trustPreviousCA: false cuts off %s", plan.CutOffBy(w.Plan))
	}
	for host := range w.Hosts {
		switch {
		case host.Status.Certificates == nil:
		case host.Leaving:
			if w.Rotation.Switched && !w.Rotation.Over && host.Reporting && host.Status.APIServer != nil && w.Members.On(host) == nil && !w.HasReached(host, v1.CAIssue) {
				w.warn(v1.ReasonOutdatedCA, "%s is leaving, and gets no certificates of the new CA, so the end of the previous CA cuts off its API server", host.Name)
			}
		case w.HasOtherCA(host):
			w.warn(v1.ReasonOutdatedCA, "%s has another CA for etcd than the members; %s", host.Name, state.HowToCatchUp)
		case w.Rotation.Switched && !host.Reporting && !w.HasReached(host, v1.CAIssue):
			w.warn(v1.ReasonOutdatedCA, "%s still has certificates of the previous CA, and gets new ones once %s reports again", host.Name, w.Observed.RunnerName(host.Name))
		}
	}
}
