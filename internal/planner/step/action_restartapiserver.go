package step

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// apiServerBackoff is long, because each failed try keeps an API server down for rollout.memberTimeout.
const apiServerBackoff = 24 * time.Hour

// restartAPIServer has an agent restart its node's API server with other etcd endpoints, or with other CAs.
type restartAPIServer struct{}

// RestartAPIServer returns the step that gives a host's API server the voters that stay as its endpoints.
func RestartAPIServer(s *state.State, host *cluster.Host) Step {
	return Step{
		Intent: UpdateEndpoints, Action: restartAPIServer{}, Phase: v1.PhaseReconfiguring,
		Host: host, Member: s.Members.On(host), Endpoints: s.APIServerEndpoints(),
		Summary: fmt.Sprintf("restart the API server on %s with the current members as its endpoints", host.Name),
	}
}

// RestartAPIServerForCAs returns the step that has a host's API server read the CAs that the members trust.
func RestartAPIServerForCAs(s *state.State, host *cluster.Host) Step {
	trustedCAs := s.APIServerCAs(host)
	return Step{
		Intent: UpdateEndpoints, Action: restartAPIServer{}, Phase: v1.PhaseReconfiguring,
		Host: host, Member: s.Members.On(host), Endpoints: host.Status.APIServer.Endpoints, TrustedCAs: &trustedCAs,
		Summary: fmt.Sprintf("restart the API server on %s to %s", host.Name, state.TrustChange(host, trustedCAs)),
	}
}

var restartAPIServerTask = task{v1.TaskRestartAPIServer, func(s *state.State, host *cluster.Host, in *v1.Instruction) {
	in.Endpoints, in.OtherAPIServers = s.Journal.Step.Endpoints, apiServerURLs(s, state.ReadyAPIServers(host))
	in.Timeout, in.FallBack, in.TrustedCAs = runnerTimeout(s), true, s.Journal.Step.TrustedCAs
}}

func (restartAPIServer) Name() v1.Action { return v1.ActionRestartAPIServer }

func (restartAPIServer) Disruption() Disruption { return KeepsMembers }

func (restartAPIServer) Impact(_ *state.State, st Step, shown v1.Step) v1.Step {
	if st.Member == nil {
		shown.Member = st.HostName()
	}
	return shown
}

// Quorum requires a healthy voter among the new endpoints.
func (restartAPIServer) Quorum(s *state.State, st Step, _ Votes) gate.Result {
	switch listed := s.Voters.Where(func(m *state.Member) bool { return slices.Contains(st.Endpoints, m.ClientURL) }); {
	case len(listed) == 0:
		return gate.Closed(v1.ReasonEndpointsInUse, "the API server on %s must restart, and might not come back%s", st.Host.Name, listsNoVoter)
	case len(listed.Healthy()) == 0:
		return s.QuorumAtRisk("the API server on %s would be left with no healthy member", st.Host.Name)
	default:
		return gate.Open()
	}
}

func (restartAPIServer) Endpoints(s *state.State, st Step, balancerPause time.Duration) gate.Result {
	return canTakeDown(s, state.ReadyAPIServers(st.Host), balancerPause)
}

func (restartAPIServer) Start(w *journal.Writer, _ Step) gate.Result {
	return instruct(w, restartAPIServerTask)
}

func (restartAPIServer) Poll(w *journal.Writer, in InProgress) Progress {
	host := in.Host
	if host == nil || host.Removed() {
		return cancelled(in.Claim.Host + " is gone")
	}
	if !answered(w.State, host) {
		outdated := w.HasQuorum && !slices.Equal(in.Endpoints, w.APIServerEndpoints())
		wanted := w.Plan.AllMembers && !outdated
		if in.TrustedCAs != nil {
			wanted = host.Status.APIServer != nil && *in.TrustedCAs == w.APIServerCAs(host)
		}
		wanted = wanted && !w.Plan.Released && !w.StepOverdue()
		return awaitAnswer(w, host, restartAPIServerTask, wanted, v1.ReasonHostError).orRemoveFailed(w.State, in.Member)
	}
	if progress, ended := notCarriedOut(w, host, v1.ReasonHostError); ended {
		return progress
	}
	w.MarkTaken()

	switch {
	case host.RestartTimedOut():
		w.BackOff(in.Action, host.Name, v1.ReasonHostError,
			fmt.Sprintf("the API server on %s did not become ready within %s (%s)", host.Name, w.Plan.MemberTimeout, host.Status.Detail))
		w.Journal.Setback.RetryAt = metav1.NewMicroTime(w.Timestamp().Add(apiServerBackoff))
		return failed()
	case !host.Status.Restarting:
		return done()
	case !host.Reporting && w.StepOverdue():
		return cancelled(w.Observed.RunnerName(host.Name) + " is not reporting")
	default:
		return running()
	}
}
