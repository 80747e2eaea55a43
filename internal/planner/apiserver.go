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

// apiServerMove gives one more API server the voters as its endpoints. One that is down goes
// first, since the others wait for it, and its endpoints may be the cause.
func (s *pass) apiServerMove() *move {
	voters := s.liveEndpoints()
	if !s.plan.AllMembers || len(voters) == 0 {
		return nil
	}
	stale := slices.DeleteFunc(s.apiServers(), func(host *Host) bool { return slices.Equal(host.Status.APIServer.Endpoints, voters) })
	if len(stale) == 0 {
		return nil
	}
	host := stale[max(0, slices.IndexFunc(stale, (*Host).apiServerDown))]
	return &move{
		kind: repointing, action: v1.ActionRestartAPIServer, phase: v1.PhaseReconfiguring,
		host: host, member: s.members.on(host), endpoints: voters,
		summary: fmt.Sprintf("restart the API server on %s, with every voter as an endpoint", host.Name),
	}
}

func (s *pass) followAPIServerRestart(m *member) {
	step := s.journal.Step
	host := s.host(step.Host)
	if host == nil || host.Gone() {
		s.cancel("its host is gone")
		return
	}
	outdated := s.quorate && !slices.Equal(step.Endpoints, s.liveEndpoints())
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
