package state

import (
	"cmp"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// Member joins what etcd, the journal and a runner say about one member.
type Member struct {
	v1.KnownMember

	// Host is nil if no host has the member's address.
	Host *cluster.Host
	// Config is nil unless the host's runner reports this member's ID.
	Config *v1.MemberConfig
	// Status is nil if the member does not answer, or if OtherCluster is true.
	Status *cluster.EndpointStatus
	// OtherCluster means that the etcd at the member's address belongs to another cluster.
	OtherCluster bool
	// JustRecovered means that the member answers, while the stored journal still has it as unhealthy.
	JustRecovered bool

	// ProbeError says why Status is nil.
	ProbeError string
	// RejectsProbe means that the cause is a certificate, or etcd's authentication.
	RejectsProbe bool
	DataLost     bool
}

// String returns the name by which people know the member.
func (m *Member) String() string {
	if m.Name == "" && m.Host != nil {
		return m.Host.Name
	}
	return cmp.Or(m.Name, m.ID)
}

// Healthy reports whether the member is a voter that has itself confirmed a quorum.
func (m *Member) Healthy() bool {
	return !m.Learner && m.Status != nil && m.Status.HasQuorum && !m.DataLost
}

// Version returns the version that etcd reports. If etcd does not answer, it returns the configured version.
func (m *Member) Version() version.Version {
	switch {
	case m.Status != nil:
		return m.Status.Version
	case m.Config != nil:
		return VersionOf(m.Config)
	default:
		return version.Version{}
	}
}

// DataMinor returns the minor version that the runner last read from the member's database, or 0.
func (m *Member) DataMinor() int { return version.Of(m.Host.Status.DataVersion).Minor }

// ConfigHash returns the hash of the member's configuration, or "" if that is unknown.
func (m *Member) ConfigHash() string {
	if m.Config == nil {
		return ""
	}
	return m.Config.Revision
}

// Runs reports whether the member runs config. It trusts etcd for the version, not the runner.
// A legacy manifest belongs to one host, so a member that has none to go back to counts as running it.
func (m *Member) Runs(config *v1.MemberConfig) bool {
	if config == nil {
		return false
	}
	if config.Legacy && m.Config != nil && m.ConfigHash() != config.Revision {
		return !m.Host.CanRun(*config)
	}
	return m.ConfigHash() == config.Revision && m.Version() == VersionOf(config)
}

// Flags returns the member's flags, including those that were adopted with its manifest.
func (m *Member) Flags() map[string]string {
	if manifest := m.Host.Status.Manifest; manifest != nil {
		return manifest.Flags
	}
	return m.Config.Flags
}

// CrashLooping reports whether the member's etcd keeps exiting.
func (m *Member) CrashLooping() bool {
	return m.Config != nil && m.Status == nil && m.Host.Status.CrashLooping
}

// HostLeaving reports whether the member has a host that is being deleted, or is no longer selected.
func (m *Member) HostLeaving() bool { return m.Host != nil && m.Host.Leaving }

// Problem says why the member is not healthy. It completes a sentence that begins with the member's name.
func (m *Member) Problem() string {
	switch {
	case m.OtherCluster:
		return "answers for another cluster"
	case m.DataLost:
		return "has lost its data"
	case m.Status != nil && m.Learner:
		return "is a learner"
	case m.Status != nil && m.Status.ReadError != "":
		return fmt.Sprintf("answers, but cannot confirm a quorum (%s)", m.Status.ReadError)
	case m.Status != nil:
		return "answers, but cannot confirm a quorum"
	case m.RejectsProbe:
		return m.ProbeError
	case m.Config != nil && m.Host.Status.Error != "":
		return fmt.Sprintf("cannot run (%s)", m.Host.Status.Error)
	case m.Config != nil && m.Host.Status.Pod.Stopped:
		return "is stopped"
	case m.Config != nil && m.Host.Status.Waiting != "":
		return fmt.Sprintf("cannot start (%s)", m.Host.Status.Waiting)
	case m.CrashLooping():
		return fmt.Sprintf("keeps exiting (%s)", m.Host.Status.LastExit)
	default:
		return cmp.Or(m.ProbeError, "does not answer")
	}
}

// HowToReplace tells a person how to ask for the member's replacement.
func (m *Member) HowToReplace() string {
	return fmt.Sprintf("run `etcdplan replace %s`, or add %s to spec.replacement.members", m, m.ID)
}

// howToReplaceAny is HowToReplace for a member that the person must choose.
const howToReplaceAny = "run `etcdplan replace NAME`, or add the member's ID to spec.replacement.members"

// IsTemporary reports whether the member belongs to the cluster that is being migrated from.
func IsTemporary(m *Member) bool { return m.Temporary }

// IsUnplanned reports whether someone other than etcdplan added the member.
func IsUnplanned(m *Member) bool { return m.Unplanned }

// IsConfigured reports whether a runner reports the member's configuration.
func IsConfigured(m *Member) bool { return m.Config != nil }

// VersionOf returns the version of etcd in a configuration.
func VersionOf(config *v1.MemberConfig) version.Version { return version.Of(config.Version) }

// MinorOf returns the minor version of etcd in a configuration.
func MinorOf(config *v1.MemberConfig) int { return VersionOf(config).Minor }
