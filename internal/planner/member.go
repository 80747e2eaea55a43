package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// member joins what etcd, the journal and a runner say about one member.
type member struct {
	v1.KnownMember

	// host is nil for a member at an address that is not ours.
	host *Host
	// config is nil unless the runner vouches for this very member.
	config *v1.MemberConfig
	// answer is nil if the member is silent or foreign.
	answer *Answer
	// foreign means that the etcd at its address is not this member of this cluster.
	foreign bool
	// recovered means that it answers, and the journal still has it down.
	recovered bool

	silence string
	// refuses means that its silence is down to a certificate, or to etcd's authentication.
	refuses  bool
	dataLost bool
}

func (m *member) name() string {
	if m.Name == "" && m.host != nil {
		return m.host.Name
	}
	return cmp.Or(m.Name, m.ID)
}

// healthy voters answer, themselves, with a quorum behind them.
func (m *member) healthy() bool {
	return !m.Learner && m.answer != nil && m.answer.Quorate && !m.dataLost
}

// version is what etcd reports, or failing that, what it is set to run.
func (m *member) version() version.Version {
	switch {
	case m.answer != nil:
		return m.answer.Version
	case m.config != nil:
		return versionOf(m.config)
	default:
		return version.Version{}
	}
}

// dataMinor is what its runner last read from its database, or 0.
func (m *member) dataMinor() int { return version.Of(m.host.Status.DataVersion).Minor }

func (m *member) revision() string {
	if m.config == nil {
		return ""
	}
	return m.config.Revision
}

// runs takes etcd's word for the version over the runner's. A legacy manifest belongs to its
// host, so a member that has none to go back to has nothing to do.
func (m *member) runs(config *v1.MemberConfig) bool {
	if config != nil && config.Legacy && m.config != nil && m.revision() != config.Revision {
		return !canRun(m.host, *config)
	}
	return config != nil && m.revision() == config.Revision && m.version() == versionOf(config)
}

// flags include those that were adopted with a manifest.
func (m *member) flags() map[string]string {
	if manifest := m.host.Status.Manifest; manifest != nil {
		return manifest.Flags
	}
	return m.config.Flags
}

func (m *member) crashLooping() bool {
	return m.config != nil && m.answer == nil && m.host.Status.CrashLooping
}

// trouble completes a sentence about an unhealthy member.
func (m *member) trouble() string {
	switch {
	case m.foreign:
		return "answers for another cluster"
	case m.dataLost:
		return "has lost its data"
	case m.answer != nil && m.Learner:
		return "is a learner"
	case m.answer != nil && m.answer.ReadError != "":
		return fmt.Sprintf("answers, but cannot confirm a quorum (%s)", m.answer.ReadError)
	case m.answer != nil:
		return "answers, but cannot confirm a quorum"
	case m.refuses:
		return m.silence
	case m.config != nil && m.host.Status.Error != "":
		return fmt.Sprintf("cannot run (%s)", m.host.Status.Error)
	case m.config != nil && m.host.Status.Pod.Stopped:
		return "is stopped"
	case m.config != nil && m.host.Status.Waiting != "":
		return fmt.Sprintf("cannot start (%s)", m.host.Status.Waiting)
	case m.crashLooping():
		return fmt.Sprintf("keeps exiting (%s)", m.host.Status.LastExit)
	default:
		return cmp.Or(m.silence, "does not answer")
	}
}

type members []*member

func (ms members) where(keep func(*member) bool) members {
	return slices.DeleteFunc(slices.Clone(ms), func(m *member) bool { return !keep(m) })
}

func (ms members) without(drop func(*member) bool) members {
	return slices.DeleteFunc(slices.Clone(ms), drop)
}

func (ms members) except(one *member) members {
	return ms.without(func(m *member) bool { return m == one })
}

// first is nil if none fits.
func (ms members) first(fits func(*member) bool) *member {
	if i := slices.IndexFunc(ms, fits); i >= 0 {
		return ms[i]
	}
	return nil
}

func (ms members) all(fits func(*member) bool) bool { return len(ms.without(fits)) == 0 }

// best is the first of the members that meet the earliest preferences, or nil.
func (ms members) best(preferences ...func(*member) bool) *member {
	for _, preferred := range preferences {
		if fitting := ms.where(preferred); len(fitting) > 0 {
			ms = fitting
		}
	}
	if len(ms) == 0 {
		return nil
	}
	return ms[0]
}

func (ms members) reversed() members {
	ms = slices.Clone(ms)
	slices.Reverse(ms)
	return ms
}

func (ms members) byID(id string) *member {
	return ms.first(func(m *member) bool { return m.ID == id })
}

func (ms members) on(host *Host) *member {
	return ms.first(func(m *member) bool { return host != nil && m.host == host })
}

func (ms members) healthy() members { return ms.where((*member).healthy) }

func (ms members) answering() members {
	return ms.where(func(m *member) bool { return m.answer != nil })
}

func (ms members) describe(separator string, each func(*member) string) string {
	var parts []string
	for _, m := range ms {
		parts = append(parts, each(m))
	}
	return strings.Join(parts, separator)
}

// troubles names each unhealthy member, and what is wrong with it.
func (ms members) troubles() string {
	return ms.without((*member).healthy).describe(", ", func(m *member) string { return m.name() + " " + m.trouble() })
}

func quorum(voters int) int { return voters/2 + 1 }

// spare is how many more voters may fail, or -1 without a quorum.
func spare(healthy, voters int) int { return max(healthy-quorum(voters), -1) }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
