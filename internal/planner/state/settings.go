package state

import (
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// maxNamedFlags keeps the description of a large edit to one line.
const maxNamedFlags = 6

// DescribeConfig names a configuration by its version, and by what else differs from the baseline, as in
// "3.6.17 (set the flag log-level)".
func (s *State) DescribeConfig(config *v1.MemberConfig) string {
	onBaseline := &Member{Config: s.Journal.Baseline, Host: &cluster.Host{}}
	return config.Version + gate.Aside(ChangedSettings(onBaseline, config))
}

// ChangedSettings says what a restart on config changes for a member, apart from its version, as in "set the flag
// log-level". It returns "" if nothing else changes. It leaves the flags' values out, because they may be secret.
func ChangedSettings(m *Member, config *v1.MemberConfig) string {
	switch from := m.Config; {
	case from == nil || from.Revision == config.Revision:
		return ""
	case config.Legacy:
		return "go back to the other tool's manifest"
	case from.Legacy:
		return "take over from another tool's manifest"
	}

	// Includes knows a flag under each of its spellings, so an upgrade alone changes no flag.
	var set, removed []string
	for name, value := range config.Flags {
		if flag := map[string]string{name: value}; !etcdflags.Includes(m.Config.Flags, flag) && !etcdflags.Includes(m.Flags(), flag) {
			set = append(set, name)
		}
	}
	for name, value := range m.Config.Flags {
		switch _, kept := config.Flags[name]; {
		case etcdflags.Includes(config.Flags, map[string]string{name: value}):
		case kept:
			set = append(set, name)
		default:
			removed = append(removed, name)
		}
	}

	changes := slices.Concat(nameFlags("set", set), nameFlags("remove", removed))
	if m.Config.Image != config.Image && m.Config.Version == config.Version {
		changes = append(changes, "change the image")
	}
	if m.Config.Template != config.Template {
		changes = append(changes, "change the pod template")
	}
	if m.Config.TrustedCAs != config.TrustedCAs {
		changes = append(changes, TrustChange(m.Host, config.TrustedCAs))
	}
	return strings.Join(changes, "; ")
}

// TrustChange says what changes for a program on the host that restarts with these CAs.
func TrustChange(host *cluster.Host, trustedCAs string) string {
	switch cas := host.Status.Certificates; {
	case trustedCAs != "" && cas != nil && cas.Previous != "":
		return "trust the previous CA again"
	case trustedCAs != "":
		return "trust the new CA too"
	case cas != nil && cas.Next != nil:
		return "stop trusting the new CA"
	default:
		return "stop trusting the previous CA"
	}
}

// nameFlags returns one phrase, or none if there are no names.
func nameFlags(verb string, names []string) []string {
	slices.Sort(names)
	switch names = slices.Compact(names); len(names) {
	case 0:
		return nil
	case 1:
		return []string{fmt.Sprintf("%s the flag %s", verb, names[0])}
	default:
		return []string{fmt.Sprintf("%s the flags %s", verb, gate.List(names, maxNamedFlags))}
	}
}
