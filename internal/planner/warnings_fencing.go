package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// aboutFencing warns of the nodes that a recovery could not stop. Nothing else would show that before a disaster.
func (w *warner) aboutFencing() {
	if w.Plan.Released {
		return
	}
	for host := range w.Hosts {
		if missing := host.Status.NoStandby; host.Reporting && missing != nil && missing.Error != "" {
			w.warn(v1.ReasonCannotFence, "%s: %s, so a recovery could not stop that node after a reboot; fix that fault on the node", host.Name, missing.Error)
		}
	}
	for _, m := range w.Voters.Healthy() {
		var callers []*cluster.Host
		for host := range w.Hosts {
			if host.Reporting && slices.Contains(host.Status.UnreachedAgents, m.Name) {
				callers = append(callers, host)
			}
		}
		if len(callers) > 0 && m.Host != nil && m.Host.Reporting {
			w.warn(v1.ReasonCannotFence, "the agent on %s cannot be reached from %s, so a recovery could not stop that node; "+
				"open the agents' port, by default 9481, between the control-plane nodes", m.Host.Name, state.HostNames(callers))
		}
	}
}
