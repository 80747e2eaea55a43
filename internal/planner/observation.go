package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// Cluster is one observation. It is raw: who counts, and for what, is the planner's call.
type Cluster struct {
	Journal v1.EtcdJournalSpec
	// Hosts come in order of preference. They include former ones, until those are forgotten.
	Hosts []Host
	// Answers holds what each client URL said: the hosts', and any other member's.
	Answers map[string]Answer
	// Hashes is nil unless a decision has asked for them, and they have just come.
	Hashes *Hashes
	// CachedHashes, by client URL, are those that members have kept from their latest compaction.
	CachedHashes map[string]Hash
	// Highest is that of the latest decision on an earlier observation, if the manager remembers one.
	Highest *v1.RevisionMark
	// Endpoints are the client URLs that are published now, sorted.
	Endpoints []string
	Surroundings
}

// Surroundings are what a runtime says of itself, beyond its hosts.
type Surroundings struct {
	// Obstacle, if set, is why nothing else could be observed. Nothing is decided then.
	Obstacle *Notice
	// Fault, if set, holds planned changes, and keeps the plan from being Ready. Repairs go on.
	Fault *Notice
	// InPods is true where members really are pods, behind a Service, and not stand-ins for them.
	InPods bool
	// CanCreate is false for a runtime that only adopts.
	CanCreate bool
	// WindowsOpen counts every maintenance window as open, for a preview or a rehearsal.
	WindowsOpen bool
	// CanJoin is false where bootstrap.join must be ignored, as in a rehearsal.
	CanJoin bool
	// SourceFault is why the credentials for bootstrap.join cannot be had.
	SourceFault string
	// PeerFault is why the members at bootstrap.join and ours could not reach each other.
	PeerFault string
	// SnapshotUse is nil unless a cluster of this name has run while its plan had a bootstrap.snapshot.
	SnapshotUse *SnapshotUse
	// PeerName, if set, is the common name of every member's certificates, and of no client's.
	PeerName string
	// CanDrain is true where hosts are nodes.
	CanDrain bool
	// Drain is how far the latest drain has come.
	Drain DrainProgress
	// Upload is how far the latest upload from a node has come.
	Upload UploadProgress

	// Machines are those of the hosts, and any other that has our hooks.
	Machines []Machine
	// MachineFault is why Machines may be incomplete.
	MachineFault string
	// MembershipOwner names another controller that adds and removes members, if one is known.
	MembershipOwner string
	// Kubeadm is the release that kubeadm-config names, if there is one.
	Kubeadm version.Kubeadm
}

// DrainProgress is the state of one Drain step.
type DrainProgress struct {
	Sequence int64
	Over     bool
	// Staying names what is still in the way, each with its cause.
	Staying []string
}

// UploadProgress is the state of one Snapshot step's upload. At most one of its texts is set.
type UploadProgress struct {
	Sequence                   int64
	Location, Waiting, Failure string
}

// Host is a place for one member, with its EtcdMember.
type Host struct {
	Name               string
	PeerURL, ClientURL string
	// Leaving hosts are not eligible, and their members are to be replaced.
	Leaving bool
	// Former hosts are leaving, and listed only for what they may still have.
	Former bool
	// RunnerUp is false when Status may be out of date.
	RunnerUp bool
	// Zone is its failure domain.
	Zone string
	Node Node

	Spec   v1.EtcdMemberSpec
	Status v1.EtcdMemberStatus
}

// Node is the zero value for a host that is none, or no longer one.
type Node struct {
	Ready, Cordoned     bool
	Guarded, GuardReady bool
}

// Answer is what one etcd says of itself.
type Answer struct {
	// Silence, such as "does not answer", is set in place of everything below.
	Silence string
	// TLSFailure marks a silence that says nothing about the member's health.
	TLSFailure bool
	// Denied names the user that etcd's own authentication refuses, and what that user needs. Some
	// versions still answer the rest. With a silence, it too says nothing about the member's health.
	Denied string

	ClusterID, MemberID string
	Learner             bool
	// Quorate means that it completed a linearizable read, and so that Members is current.
	Quorate bool
	// ReadError is why it did not, if etcd has said why.
	ReadError string
	// Members is its own member list. A learner gives none.
	Members []v1.Peer

	Leader             string
	Term               uint64
	Committed, Applied uint64
	// Revision is the key-value revision. If Quorate, it was read after the linearizable read.
	Revision int64
	DBSize   int64
	Alarms   []Alarm

	Version, ClusterVersion, StorageVersion version.Version
	// DowngradeTo is known while a downgrade is enabled.
	DowngradeTo version.Version
}

// The kinds of alarm.
const (
	AlarmNoSpace = "NOSPACE"
	AlarmCorrupt = "CORRUPT"
)

// Alarm is one that etcd has raised.
type Alarm struct{ Kind, MemberID string }

// Hash is a member's hash of its keys and values. Two are comparable only at the same
// revision and compaction.
type Hash struct {
	Revision, Compaction int64
	Sum                  uint32
}

// Gone hosts are leaving, and no longer report.
func (h *Host) Gone() bool { return h.Leaving && !h.RunnerUp }

func (h *Host) reported() bool { return h.Status.State != "" }

// blank hosts have neither a member nor data.
func (h *Host) blank() bool {
	return h.Status.State == v1.StateAbsent && h.Status.Data == v1.DataNone
}

// gaveUp reports whether the runner's own deadline for its last restart has passed.
func (h *Host) gaveUp() bool {
	return h.Status.Outcome == v1.OutcomeFellBack || h.Status.Outcome == v1.OutcomeTimedOut
}

// setAside is the legacy manifest that the host could go back to, or nil.
func (h *Host) setAside() *v1.SetAsideManifest {
	if h == nil || h.Status.Manifest == nil {
		return nil
	}
	return h.Status.Manifest.SetAside
}

// owesAnswer reports whether the runner may yet act on its instruction.
func (h *Host) owesAnswer() bool {
	return h.Spec.Instruction != nil && h.Spec.Instruction.Sequence > h.Status.Sequence
}

func (s *pass) host(name string) *Host {
	for i := range s.seen.Hosts {
		if s.seen.Hosts[i].Name == name {
			return &s.seen.Hosts[i]
		}
	}
	return nil
}

// answerAt is nil unless an etcd answered there.
func (s *pass) answerAt(clientURL string) *Answer {
	if answer, asked := s.seen.Answers[clientURL]; asked && answer.Silence == "" {
		return &answer
	}
	return nil
}
