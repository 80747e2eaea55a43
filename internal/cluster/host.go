package cluster

import v1 "github.com/etcdplan/etcdplan/api/v1alpha1"

// Host is a place that can run one member: a node, a pod with its volume, or a process with its
// directory. Each host has an EtcdMember of the same name, and a runner that carries out instructions.
type Host struct {
	Name               string
	PeerURL, ClientURL string
	// Leaving means that the host is being deleted or is no longer selected. Its member is to be replaced.
	Leaving bool
	// Former means that the host is leaving, and is listed only because it may still have a member or data.
	Former bool
	// Reporting means that the host's runner is up. If it is false, Status may be out of date.
	Reporting bool
	// Zone is the host's failure domain.
	Zone string
	Node Node

	Spec   v1.EtcdMemberSpec
	Status v1.EtcdMemberStatus
}

// Node is the state of a host's Kubernetes node. It is the zero value if the host has no Node.
type Node struct {
	Ready, Cordoned bool
	// Guarded means that the node has a guard pod, and GuardReady that the pod is ready.
	Guarded, GuardReady bool
}

// Removed reports whether the host is leaving and its runner no longer reports.
func (h *Host) Removed() bool { return h.Leaving && !h.Reporting }

// HasReported reports whether the runner has ever written the host's status.
func (h *Host) HasReported() bool { return h.Status.State != "" }

// IsEmpty reports whether the host has neither a member nor data.
func (h *Host) IsEmpty() bool {
	return h.Status.State == v1.StateAbsent && h.Status.Data == v1.DataNone
}

// RestartTimedOut reports whether the runner's own deadline for its latest restart has passed.
func (h *Host) RestartTimedOut() bool {
	return h.Status.Outcome == v1.OutcomeFellBack || h.Status.Outcome == v1.OutcomeTimedOut
}

// HasPendingInstruction reports whether the runner may still act on its instruction.
func (h *Host) HasPendingInstruction() bool {
	return h.Spec.Instruction != nil && h.Spec.Instruction.Sequence > h.Status.Sequence
}

// IsSetTo reports whether the host is configured with config.
func (h *Host) IsSetTo(config v1.MemberConfig) bool {
	return h.Status.Config != nil && h.Status.Config.Revision == config.Revision
}

// APIServerDown reports whether the host has an API server that is not known to be ready.
func (h *Host) APIServerDown() bool {
	return h.Status.APIServer != nil && (!h.Reporting || !h.Status.APIServer.Ready)
}

// APIServerUp reports whether the host has an API server that is known to be ready.
func (h *Host) APIServerUp() bool { return h.Status.APIServer != nil && !h.APIServerDown() }

// LegacyManifest returns the other tool's manifest that the host could go back to, or nil.
// The host may be nil.
func (h *Host) LegacyManifest() *v1.SetAsideManifest {
	if h == nil || h.Status.Manifest == nil {
		return nil
	}
	return h.Status.Manifest.SetAside
}

// CanRun is false if config stands for a legacy manifest that this host does not have.
func (h *Host) CanRun(config v1.MemberConfig) bool {
	legacy := h.LegacyManifest()
	return !config.Legacy || (legacy != nil && legacy.Config.Revision == config.Revision)
}
