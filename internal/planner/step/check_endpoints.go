package step

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// The Endpoints gate keeps a removal from stranding clients, and a restart from taking a second API server down.

func endpointsPublished(s *state.State, _ Step) gate.Result {
	if live := s.LiveEndpoints(); live != nil && !slices.Equal(live, s.Observed.Endpoints) {
		return gate.Closed(v1.ReasonEndpointsInUse, "the published endpoints differ from the current voting members; etcdplan must publish the new endpoints first")
	}
	return gate.Open()
}

func apiServersSurvive(s *state.State, st Step) gate.Result {
	return st.Action.Endpoints(s, st, s.Plan.BalancerPause())
}

// apiServersSurviveRollback gives load balancers the least time, so that a long soak does not keep a bad configuration running.
func apiServersSurviveRollback(s *state.State, st Step) gate.Result {
	return st.Action.Endpoints(s, st, plan.MinBalancerPause)
}

// canTakeDown is open if the other API servers can serve while these are down.
func canTakeDown(s *state.State, down []*cluster.Host, balancerPause time.Duration) gate.Result {
	several := len(down) > 1 && !s.Plan.Unsafe()
	if several && !s.Plan.AllMembers {
		return gate.Closed(v1.ReasonEndpointsInUse, "the API servers on %s would be down at once; set spec.staticPods.apiServerEndpoints: AllMembers", state.HostNames(down))
	}
	needed := s.APIServersNeeded(down)
	if i := slices.IndexFunc(needed, (*cluster.Host).APIServerDown); i >= 0 {
		return gate.Closed(v1.ReasonEndpointsInUse, "the step would take the API server on %s down, and the API server on %s is not known to be ready%s",
			down[0].Name, needed[i].Name, howToBringBack(s, needed[i]))
	}
	if several {
		return gate.Closed(v1.ReasonEndpointsInUse, "the API servers on %s would be down at once; etcdplan must first restart them with other endpoints", state.HostNames(down))
	}
	return backInBalancers(s, needed, balancerPause)
}

const listsNoVoter = "; its --etcd-servers lists no voting member, so correct that flag, or set spec.staticPods.apiServerEndpoints: AllMembers"

func howToBringBack(s *state.State, host *cluster.Host) string {
	switch m := s.Voters.On(host); {
	case m != nil && !m.Healthy() && s.DependsOn(host, m):
		return fmt.Sprintf(", because its member %s %s. %s", m, m.Problem(), s.Advice(m))
	case !s.Plan.AllMembers && !s.Voters.Any(state.ListedBy(host)):
		return listsNoVoter
	default:
		return "; bring that API server back first"
	}
}

// backInBalancers waits until load balancers have had time to take these hosts' API servers back.
func backInBalancers(s *state.State, hosts []*cluster.Host, pause time.Duration) gate.Result {
	for _, host := range hosts {
		// The time comes from the node's clock. A time that is far in the future is ignored.
		returnedAt := host.Status.APIServer.ReturnedAt
		if returnedAt == nil || returnedAt.Sub(s.Now) >= plan.MinBalancerPause {
			continue
		}
		if until := returnedAt.Add(pause); s.Now.Before(until) {
			return gate.Pending("the API server on %s has just restarted; load balancers have until %s to take it back", host.Name, gate.Time(until))
		}
	}
	return gate.Open()
}
