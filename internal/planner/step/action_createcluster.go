package step

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// createCluster starts a cluster's initial member, empty or from a snapshot.
type createCluster struct{}

// CreateCluster returns the step that bootstraps a cluster on a host, which is nil if none is free.
func CreateCluster(s *state.State, host *cluster.Host, config *v1.MemberConfig) Step {
	st := Step{Intent: Bootstrap, Action: createCluster{}, Phase: v1.PhaseBootstrapping, Host: host, Config: config}
	st.Summary = fmt.Sprintf("bootstrap the cluster on %s, with etcd %s", st.HostName(), config.Version)
	if s.RestoreSource() != nil {
		st.Summary = fmt.Sprintf("restore the cluster on %s from its snapshot, with etcd %s", st.HostName(), config.Version)
	}
	return st
}

var bootstrapTask = task{v1.TaskFound, func(s *state.State, _ *cluster.Host, in *v1.Instruction) {
	in.Config, in.Bucket = s.Journal.Step.Config, s.Journal.Step.Restore
}}

func (createCluster) Name() v1.Action { return v1.ActionCreateCluster }

func (createCluster) Disruption() Disruption { return KeepsMembers }

func (createCluster) Impact(_ *state.State, st Step, shown v1.Step) v1.Step {
	shown.Member, shown.Version, shown.Voters, shown.Tolerates = st.HostName(), st.Config.Version, 1, 0
	return shown
}

// Quorum is open, because there is no cluster yet.
func (createCluster) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because there is no client yet.
func (createCluster) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (createCluster) Start(w *journal.Writer, _ Step) gate.Result {
	w.Journal.Runtime, w.Journal.Step.Restore = w.Plan.Runtime, w.RestoreSource()
	return instruct(w, bootstrapTask)
}

func (createCluster) Poll(w *journal.Writer, in InProgress) Progress {
	host := in.Host
	if host == nil {
		return cancelled(in.Claim.Host + " is gone")
	}
	failsAs := v1.ReasonHostError
	if in.Restore != nil {
		failsAs = v1.ReasonSnapshotFailed
	}
	wanted := w.IsWanted(in.Config) && equality.Semantic.DeepEqual(in.Restore, w.RestoreSource())
	if !answered(w.State, host) {
		// A restore has no timeout here, because its duration depends on the snapshot's size. The runner ends a restore that is stuck.
		return awaitAnswer(w, host, bootstrapTask, wanted && (!w.StepOverdue() || in.Restore != nil), failsAs)
	}
	if progress, ended := notCarriedOut(w, host, failsAs); ended {
		return progress
	}

	unscheduled := w.Observed.SchedulesMembers && host.Status.State == v1.StateStopped && host.Status.Exits == 0
	unstarted := host.Status.Waiting != "" || unscheduled
	if wanted && unstarted {
		// etcd has not been tried yet, and there is nothing to roll back to, so the timeout does not run.
		in.TakenAt = nil
		return awaitStart(w.State, host)
	}
	w.MarkTaken()

	// The runner reports the member's configuration only once it could notice a loss of the member's data.
	switch m := w.Members.On(host); {
	case m != nil && m.Healthy() && m.Config != nil:
		w.AdoptCluster()
		w.Journal.CompactsByDefault = w.Plan.Runtime == plan.RuntimePods
		return done()
	case !wanted && (host.Status.Exits > 0 || unstarted):
		return cancelled("the plan has changed")
	case w.StepOverdue():
		w.FailRollout(nil, fmt.Sprintf("%s did not start on %s within %s%s",
			host.Name, w.DescribeConfig(in.Config), w.Plan.MemberTimeout, gate.Aside(host.Status.LastExit)))
		return failed()
	default:
		return awaitStart(w.State, host)
	}
}
