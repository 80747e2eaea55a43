package planner_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// joinWithoutEtcd gives the API server what kubeadm's configuration last held.
func joinWithoutEtcd(c *model.Cluster, h *model.Host) {
	h.BecomeNode()
	h.AddAPIServer()
	if running := c.Arrangement.Running; running != nil && running.APIServerEndpoints != nil {
		h.Truth.APIServer.Endpoints = running.APIServerEndpoints
	} else {
		h.Truth.APIServer.Endpoints = c.Endpoints
	}
}

func joinWithEtcd(c *model.Cluster, h *model.Host) {
	h.BecomeNode()
	h.AddAPIServer()
	c.StartMember(h, c.AddMember(h.PeerURL, false), c.Journal.Baseline)
}

func deleteNode(h *model.Host) {
	h.Leaving, h.Former, h.RunnerUp, h.Node = true, true, false, planner.Node{}
}

func addMachine(c *model.Cluster, h *model.Host) {
	c.Machines = append(c.Machines, planner.Machine{Name: "machine-" + h.Name, Host: h.Name})
}

func deleteMachine(c *model.Cluster, h *model.Host) {
	if i := slices.IndexFunc(c.Machines, func(m planner.Machine) bool { return m.Host == h.Name }); i >= 0 {
		c.Machines[i].Deleting, h.Leaving = true, true
	}
}

// evictGuard follows the rules of the eviction API, under the policy IfHealthyBudget.
func evictGuard(c *model.Cluster, h *model.Host) bool {
	others := slices.DeleteFunc(slices.Clone(c.Hosts), func(other *model.Host) bool { return other == h || !other.Node.GuardReady })
	if h.Node.Guarded && len(others) < c.MinAvailable {
		return false
	}
	h.Node.Guarded, h.Node.GuardReady = false, false
	return true
}

// runMachines takes each Machine that is being deleted one move further. Like OpenShift's
// controller, it drains one node at a time. A drain needs the kubelet, unless the node is dead.
func (s *story) runMachines() {
	c := s.cluster
	draining := slices.ContainsFunc(c.Machines, func(m planner.Machine) bool { return m.Deleting && !m.Hold.Drain && s.host(m.Host).Node.Cordoned })
	var remaining []planner.Machine
	for _, machine := range c.Machines {
		switch h := s.host(machine.Host); {
		case !machine.Deleting || machine.Hold.Drain:
		case !h.Node.Cordoned && !machine.Drained:
			h.Node.Cordoned, draining = !draining, true
		case !machine.Drained:
			kubeletWorks := !h.Node.Ready || h.Truth.APIServer == nil || c.APIServerUp(h)
			if machine.Drained = kubeletWorks && len(h.Unevictable) == 0 && evictGuard(c, h); machine.Drained {
				s.printf("~ %s is drained", h.Name)
			}
		case !machine.Hold.PowerOff:
			s.printf("~ %s is powered off", h.Name)
			deleteNode(h)
			h.Hung = true
			continue
		}
		remaining = append(remaining, machine)
	}
	c.Machines = remaining
}

func (s *story) printProtection() {
	c := s.cluster
	c.React()
	var guards, holds []string
	for _, h := range c.Hosts {
		if h.Node.GuardReady {
			guards = append(guards, h.Name)
		} else if h.Node.Guarded {
			guards = append(guards, h.Name+"(unready)")
		}
	}
	for _, machine := range c.Machines {
		if machine.Hold.Drain {
			holds = append(holds, machine.Host)
		} else if machine.Hold.PowerOff {
			holds = append(holds, machine.Host+"(may-drain)")
		}
	}
	line := fmt.Sprintf("minAvailable=%d guards=%v", c.MinAvailable, guards)
	if len(c.Machines) > 0 {
		line += fmt.Sprintf(" held=%v", holds)
	}
	if len(c.Arrangement.Shunned) > 0 {
		line += " shunned=" + strings.Join(c.Arrangement.Shunned, ",")
	}
	s.printf("%s", line)
}
