package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// enableDowngrade makes etcd convert its data to the previous minor version.
type enableDowngrade struct{}

// EnableDowngrade returns the step that prepares etcd for a configuration on the previous minor version.
func EnableDowngrade(config *v1.MemberConfig) Step {
	return Step{Intent: RollOut, Action: enableDowngrade{}, Phase: v1.PhaseUpgrading, Config: config,
		Summary: "have etcd prepare its data for " + state.VersionOf(config).Series()}
}

func (enableDowngrade) Name() v1.Action { return v1.ActionEnableDowngrade }

func (enableDowngrade) Disruption() Disruption { return KeepsMembers }

func (enableDowngrade) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum requires what the restarts that follow will need.
func (enableDowngrade) Quorum(s *state.State, _ Step, votes Votes) gate.Result {
	return toleratesARestart(s, votes)
}

// Endpoints is open, because the call stops nothing.
func (enableDowngrade) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a enableDowngrade) Start(w *journal.Writer, st Step) gate.Result { return a.Call(w, st) }

func (enableDowngrade) Call(w *journal.Writer, st Step) gate.Result {
	return send(w, st, callVia(w.State), cluster.Call{Series: state.VersionOf(st.Config).Series()})
}

func (enableDowngrade) Poll(w *journal.Writer, _ InProgress) Progress {
	return doneIf(w.Path.Downgrading())
}
