package model

import (
	"slices"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// JoinWithoutEtcd makes the host a node with no member. Its API server gets the endpoints from kubeadm-config.
func (c *Cluster) JoinWithoutEtcd(h *Host) {
	h.BecomeNode()
	h.AddAPIServer()
	if running := c.DesiredState.Kubeadm; running != nil && running.APIServerEndpoints != nil {
		h.Actual.APIServer.Endpoints = running.APIServerEndpoints
	} else {
		h.Actual.APIServer.Endpoints = c.Endpoints
	}
}

// JoinWithEtcd makes the host a node with a voter, as kubeadm does.
func (c *Cluster) JoinWithEtcd(h *Host) {
	h.BecomeNode()
	h.AddAPIServer()
	// The member trusts the CAs in the files that kubeadm has copied.
	config := c.Journal.Baseline
	if c.copyCAs(h); h.Actual.Certificates != nil && config.TrustedCAs != h.leftInFile {
		fields := *config
		fields.TrustedCAs = h.leftInFile
		config = new(plan.Rehash(fields))
	}
	c.StartMember(h, c.AddMember(h.PeerURL, false), config)
}

// DeleteNode deletes the host's Node. That stops the host's runner, but its etcd keeps running.
func (h *Host) DeleteNode() {
	h.Leaving, h.Former, h.Reporting, h.Node = true, true, false, cluster.Node{}
}

// AddMachine gives the host a Machine, with no hooks.
func (c *Cluster) AddMachine(h *Host) {
	c.Machines = append(c.Machines, cluster.Machine{Name: "machine-" + h.Name, Host: h.Name})
}

// MachineOf returns the host's Machine, or nil.
func (c *Cluster) MachineOf(h *Host) *cluster.Machine {
	if i := slices.IndexFunc(c.Machines, func(m cluster.Machine) bool { return m.Host == h.Name }); i >= 0 {
		return &c.Machines[i]
	}
	return nil
}

// DeleteMachine marks the host's Machine as being deleted. RunMachines carries the deletion out.
func (c *Cluster) DeleteMachine(h *Host) {
	if machine := c.MachineOf(h); machine != nil {
		machine.Deleting, h.Leaving = true, true
	}
}

// EvictGuard evicts the host's guard, and reports whether the PodDisruptionBudget allowed that. It follows the
// eviction API under the policy IfHealthyBudget.
func (c *Cluster) EvictGuard(h *Host) bool {
	others := slices.DeleteFunc(slices.Clone(c.Hosts), func(other *Host) bool { return other == h || !other.Node.GuardReady })
	if h.Node.Guarded && len(others) < c.MinAvailable {
		return false
	}
	h.Node.Guarded, h.Node.GuardReady = false, false
	return true
}

// RunMachines advances the deletion of each Machine by one stage, and describes each stage that has ended. Like
// OpenShift's controller, it drains one node at a time. A drain needs the kubelet, unless the node is dead.
func (c *Cluster) RunMachines() (events []string) {
	draining := slices.ContainsFunc(c.Machines, func(m cluster.Machine) bool { return m.Deleting && !m.Hooks.PreDrain && c.Host(m.Host).Node.Cordoned })
	var remaining []cluster.Machine
	for _, machine := range c.Machines {
		switch h := c.Host(machine.Host); {
		case !machine.Deleting || machine.Hooks.PreDrain:
		case !h.Node.Cordoned && !machine.Drained:
			h.Node.Cordoned, draining = !draining, true
		case !machine.Drained:
			kubeletWorks := !h.Node.Ready || h.Actual.APIServer == nil || c.APIServerUp(h)
			if machine.Drained = kubeletWorks && len(h.Unevictable) == 0 && c.EvictGuard(h); machine.Drained {
				events = append(events, h.Name+" is drained")
			}
		case !machine.Hooks.PreTerminate:
			events = append(events, h.Name+" is powered off")
			h.DeleteNode()
			h.Hung = true
			continue
		}
		remaining = append(remaining, machine)
	}
	c.Machines = remaining
	return events
}

// Host returns the host of that name, or nil.
func (c *Cluster) Host(name string) *Host {
	return c.firstHost(func(h *Host) bool { return h.Name == name })
}

func (c *Cluster) firstHost(matches func(*Host) bool) *Host {
	if i := slices.IndexFunc(c.Hosts, matches); i >= 0 {
		return c.Hosts[i]
	}
	return nil
}
