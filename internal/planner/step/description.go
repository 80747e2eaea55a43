package step

import (
	"cmp"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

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
	case rotateCA:
		return action.description()
	case restartAPIServer:
		if st.TrustedCAs != nil {
			return "have its API server " + state.TrustChange(st.Host, *st.TrustedCAs)
		}
		return descriptions[action.Name()]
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
	if settings := state.ChangedSettings(m, config); settings != "" {
		changes = append(changes, settings)
	}
	return cmp.Or(strings.Join(changes, "; "), UnknownSettings)
}

// UnknownSettings stands in for state.ChangedSettings if nothing is known to differ.
const UnknownSettings = "apply the configuration again"
