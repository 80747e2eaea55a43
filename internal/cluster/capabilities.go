package cluster

// Capabilities tell the planner what a runtime can do, so that the planner never asks which
// runtime it has. The zero value can do nothing.
type Capabilities struct {
	// CanCreate means that the runtime can bootstrap a new cluster. Otherwise it only adopts one.
	CanCreate bool
	// CanDrain means that hosts are nodes, which can be drained and can run guard pods.
	CanDrain bool
	// InstallerAddsMembers means that a new host may bring its own member, as with `kubeadm join`.
	InstallerAddsMembers bool
	// SnapshotsStayOnHosts means that a runner saves snapshots on its host's disk, and gets no
	// credentials for the bucket. The controller uploads the file.
	SnapshotsStayOnHosts bool
	// RunnerUsesBuckets means that a runner itself uploads to a bucket, and restores from one.
	RunnerUsesBuckets bool
	// HasClientService means that clients reach the members through a Service.
	HasClientService bool
	// HasDisruptionBudget means that members can be evicted, so a PodDisruptionBudget must protect them.
	HasDisruptionBudget bool
	// SchedulesMembers means that Kubernetes places a member, and starts it again, with no instruction.
	SchedulesMembers bool
	// DeletesVolumes means that a leaving host loses its data as soon as its etcd stops.
	DeletesVolumes bool

	// HasAgents means that each runner is an agent on a node. Otherwise the runners are a part of the controller.
	HasAgents bool
	// StoresPlan means that the API server keeps the plan in this etcd, so nobody can edit the plan while etcd rejects writes.
	StoresPlan bool

	// AddHostHint tells a person how to add a host.
	AddHostHint string
	// FixHostHint, if set, tells a person what to do about an error that a host reports.
	FixHostHint string
	// FixRunnerHint tells a person what to do about a runner that does not report.
	FixRunnerHint string
	// LeavingPhrase says what makes a host leave. It completes "a member whose ...".
	LeavingPhrase string
	// KeptDataPhrase says where a recovery leaves an old member's data. It completes "the data stays ...".
	KeptDataPhrase string
	// RunnerUser is the etcd user that the runners connect as, if it differs from the controller's.
	RunnerUser string
}

// The capabilities of each runtime. The model uses them too, so a preview follows the same rules.
var (
	StaticPodCapabilities = Capabilities{
		CanDrain:             true,
		InstallerAddsMembers: true,
		SnapshotsStayOnHosts: true,
		HasAgents:            true,
		StoresPlan:           true,
		AddHostHint:          "add a node with `kubeadm join --control-plane`",
		FixHostHint:          "fix that fault on the node",
		FixRunnerHint:        "check the node's etcdplan-agent pod",
		LeavingPhrase:        "node is being deleted or deselected",
		KeptDataPhrase:       "on its node, in a directory named before-restore-*",
		RunnerUser:           "kube-etcd-healthcheck-client",
	}
	PodCapabilities = Capabilities{
		CanCreate:           true,
		RunnerUsesBuckets:   true,
		HasClientService:    true,
		HasDisruptionBudget: true,
		SchedulesMembers:    true,
		DeletesVolumes:      true,
		AddHostHint:         "check the controller's log",
		FixRunnerHint:       "check the controller's log",
		LeavingPhrase:       "PVC is being deleted",
		KeptDataPhrase:      "on its PVC",
	}
	ProcessCapabilities = Capabilities{
		CanCreate:      true,
		AddHostHint:    "add a node",
		FixHostHint:    "fix that fault",
		KeptDataPhrase: "in its member's directory",
		FixRunnerHint:  "check the controller's log",
		LeavingPhrase:  "node is being deleted or deselected",
	}
)

// RunnerName returns the name by which a message calls a host's runner.
func (c Capabilities) RunnerName(host string) string {
	if c.HasAgents {
		return "the agent on " + host
	}
	return host
}
