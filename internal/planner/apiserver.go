package planner

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// apiServerRetryPause is long, since each try keeps an API server down for memberTimeout.
const apiServerRetryPause = 24 * time.Hour

// apiServerEndpoints leave out the voters that are about to go, so that no API server ever
// dials a member that we have removed, and one restart serves for all of them.
func (s *pass) apiServerEndpoints() []string {
	surplus := s.surplus()
	return s.endpointsOf(s.voters.without(func(m *member) bool { return slices.Contains(surplus, m) }))
}

// apiServerMove gives one more API server its endpoints. One that is down goes
// first, since the others wait for it, and its endpoints may be the cause.
func (s *pass) apiServerMove() *move {
	voters := s.apiServerEndpoints()
	if !s.plan.AllMembers || len(voters) == 0 {
		return nil
	}
	kept := s.apiServers()
	for _, m := range s.voters.where(s.couldLoseEveryEndpoint) {
		kept = append(kept, m.host)
	}
	stale := slices.DeleteFunc(kept, func(host *Host) bool {
		return slices.Equal(host.Status.APIServer.Endpoints, voters) || s.keepsItsEndpoints(host)
	})
	if len(stale) == 0 {
		return nil
	}
	host := stale[max(0, slices.IndexFunc(stale, (*Host).apiServerDown))]
	if !host.RunnerUp && s.plan.Strategy == v1.StrategyUnsafe {
		// Under Unsafe they do not wait, and may be what a repair needs.
		host = stale[max(0, slices.IndexFunc(stale, func(h *Host) bool { return h.RunnerUp }))]
	}
	return &move{
		kind: repointing, action: v1.ActionRestartAPIServer, phase: v1.PhaseReconfiguring,
		host: host, member: s.members.on(host), endpoints: voters,
		summary: fmt.Sprintf("restart the API server on %s, with the voters that stay as its endpoints", host.Name),
	}
}

// keepsItsEndpoints spares the only working API server a restart that would take the whole
// Kubernetes API down, as long as it lists a healthy voter that stays.
func (s *pass) keepsItsEndpoints(host *Host) bool {
	anotherWorks := slices.ContainsFunc(s.seen.Hosts, func(other Host) bool {
		return other.Name != host.Name && other.Status.APIServer != nil && !other.apiServerDown()
	})
	// Where another is staying, the Endpoints gate holds the restart until that one works.
	if host.apiServerDown() || anotherWorks || len(s.standIns([]*Host{host})) > 0 {
		return false
	}
	surplus := s.surplus()
	return s.voters.healthy().first(func(m *member) bool { return host.lists(m) && !slices.Contains(surplus, m) }) != nil && s.firstForeign() == nil
}

// couldLoseEveryEndpoint picks the members on leaving hosts whose API server is still worth a
// restart. One that lists its own member works for as long as that stays.
func (s *pass) couldLoseEveryEndpoint(m *member) bool {
	host := m.host
	return host != nil && host.Leaving && host.Status.APIServer != nil && !host.apiServerDown() && !s.drainHasBegun(m) && !host.lists(m)
}

func (s *pass) followAPIServerRestart(m *member) {
	step := s.journal.Step
	host := s.host(step.Host)
	if host == nil || host.Gone() {
		s.cancel("its host is gone")
		return
	}
	outdated := s.quorate && !slices.Equal(step.Endpoints, s.apiServerEndpoints())
	wanted := s.plan.AllMembers && !s.plan.Released && !outdated
	if s.awaitRunner(host, v1.TaskRestartAPIServer, wanted && !s.stepOverdue()) {
		s.supersedeIfFailed(m)
		return
	}
	if !s.wasCarriedOut(host) {
		return
	}
	s.markTaken()

	switch {
	case host.gaveUp():
		s.setBack(step.Action, host.Name, v1.ReasonHostError,
			fmt.Sprintf("the API server on %s did not return within %s (%s)", host.Name, s.plan.MemberTimeout, host.Status.Detail))
		s.journal.Setback.RetryAt = metav1.NewMicroTime(s.stamp().Add(apiServerRetryPause))
		s.journal.Step = nil
	case !host.Status.Restarting:
		s.complete()
	case !host.RunnerUp && s.stepOverdue():
		s.cancel("its runner does not report")
	}
}
