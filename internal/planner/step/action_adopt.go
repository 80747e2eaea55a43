package step

import (
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// adopt records a running cluster, or one of its voters, in the journal. It does not touch etcd.
type adopt struct{}

// AdoptCluster returns the step that adopts the observed cluster, or the cluster at bootstrap.join.
func AdoptCluster(s *state.State) Step {
	st := Step{Intent: Adoption, Action: adopt{}, Phase: v1.PhaseBootstrapping, Summary: "adopt the cluster to migrate from"}
	if s.ClusterID != "" {
		st.Summary = fmt.Sprintf("adopt the cluster %s as it runs", s.ClusterID)
	}
	if s.IsRegrowing() {
		st.Phase = v1.PhaseRecovering
	}
	return st
}

// AdoptVoter returns the step that adopts a voter which someone else added.
func AdoptVoter(m *state.Member) Step {
	return Step{Intent: Adoption, Action: adopt{}, Phase: v1.PhaseScaling, Member: m,
		Summary: fmt.Sprintf("adopt %s (%s), which another tool added", m, m.ID)}
}

func (adopt) Name() v1.Action { return v1.ActionAdopt }

func (adopt) Disruption() Disruption { return KeepsMembers }

func (adopt) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum is open, because an adoption changes no vote.
func (adopt) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because an adoption stops nothing.
func (adopt) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (adopt) Start(w *journal.Writer, st Step) gate.Result {
	if st.Member != nil {
		w.AdoptMember(st.Member)
	} else {
		w.AdoptCluster()
	}
	return gate.Open()
}

func (adopt) Poll(*journal.Writer, InProgress) Progress { return done() }
