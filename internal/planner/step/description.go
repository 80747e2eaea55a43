package step

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// maxNamedFlags keeps the description of a large edit to one line.
const maxNamedFlags = 6

// descriptions has the words for each action whose steps all change the same thing.
var descriptions = map[v1.Action]string{
	v1.ActionCreateCluster:    "start a new cluster",
	v1.ActionAdopt:            "begin to manage what runs",
	v1.ActionAddLearner:       "add it as a learner",
	v1.ActionPromote:          "make it a voting member",
	v1.ActionMoveLeader:       "make it the leader",
	v1.ActionRemoveMember:     "remove it from the cluster",
	v1.ActionStopMember:       "stop it, and keep its data",
	v1.ActionSnapshot:         "save and verify a snapshot",
	v1.ActionEnableDowngrade:  "prepare the data for the lower version",
	v1.ActionCancelDowngrade:  "cancel the downgrade",
	v1.ActionDisarmAlarm:      "disarm the alarm",
	v1.ActionRestartAPIServer: "update its API server's endpoints",
	v1.ActionDrain:            "evict the pods on its node",
	v1.ActionCompact:          "delete old history",
	v1.ActionDefragment:       "shrink its database's file",
	v1.ActionRecover:          "replace the cluster with a new one",
}

// description says what the step changes. Unlike the summary, it holds no member's name and no ID, so a review
// shows the same words as the live cluster.
func (st Step) description() string {
	switch action := st.Action.(type) {
	case startCluster:
		return "start every member"
	case stopCluster:
		return "stop every member"
	case restart:
		if action.secures {
			return "keep it from starting with no data"
		}
		return describeRestart(st.Member, st.Config)
	default:
		return descriptions[action.Name()]
	}
}

func describeRestart(m *state.Member, config *v1.MemberConfig) string {
	var changes []string
	switch from, to := m.Version(), state.VersionOf(config); {
	case !from.Known() || from == to:
	case from.Less(to):
		changes = append(changes, "upgrade from "+from.String())
	default:
		changes = append(changes, "downgrade from "+from.String())
	}
	if settings := ChangedSettings(m, config); settings != "" {
		changes = append(changes, settings)
	}
	return cmp.Or(strings.Join(changes, "; "), UnknownSettings)
}

// UnknownSettings stands in for ChangedSettings if nothing is known to differ.
const UnknownSettings = "apply the configuration again"

// ChangedSettings says what a restart on config changes for a member, apart from its version, as in "set the flag
// log-level". It returns "" if nothing else changes. It leaves the flags' values out, because they may be secret.
func ChangedSettings(m *state.Member, config *v1.MemberConfig) string {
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
	return strings.Join(changes, "; ")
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
