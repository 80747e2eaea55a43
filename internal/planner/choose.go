package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// wishes lists the moves that are due, most urgent first: repairs, then finishing a
// rollout, then membership and the API servers' endpoints, then a new rollout.
func (s *pass) wishes() []*move {
	if !s.plan.Stopped && !s.journal.Stopped || s.route.handsOff {
		return s.wishesWhileRunning()
	}
	if s.stopIsHeld() {
		return append(s.wishesWhileRunning(), s.switchMove())
	}
	return compact(s.switchMove())
}

func (s *pass) wishesWhileRunning() []*move {
	// A journal that has been rebuilt must still learn which cluster has halted.
	if s.failedAs(v1.ReasonHalted) && (s.journal.ClusterID != "" || s.clusterID == "") || s.route.handsOff {
		return nil
	}
	if s.plan.Released {
		return s.releaseMoves()
	}
	if s.journal.ClusterID == "" {
		return compact(s.foundingMove())
	}

	var learner, clearing, refill *move
	if !s.membershipIsTheirs() {
		learner, clearing, refill = s.learnerMove(), s.clearHostMove(), s.refillMove()
	}
	wishes := slices.Concat(s.failedMemberMoves(), s.mendingMoves(), compact(learner, clearing, s.adoptMove(), s.alarmMove(), refill))
	if s.route.target() == nil {
		return append(wishes, compact(s.securingMove())...)
	}
	if s.firstForeign() != nil {
		// An API server cannot tell another cluster's answers from this one's.
		return append(wishes, compact(s.apiServerMove())...)
	}
	if s.rolloutUnderWay() || s.journal.Failure != nil {
		// etcd ends a downgrade only when no member is left above it, which may take a replacement.
		endsByItself := s.route.downgrading() && s.voters.first(s.sitsOutRollouts) == nil
		if rollout := s.rolloutMove(); rollout != nil || endsByItself || s.journal.Failure != nil {
			if rollout == nil && !endsByItself {
				rollout = s.securingMove()
			}
			// Other endpoints may be what the rollout waits for.
			return append(wishes, compact(rollout, s.apiServerMove())...)
		}
	}
	if len(s.learners) > 0 {
		return wishes
	}
	if refill != nil {
		return append(wishes, compact(s.apiServerMove())...)
	}
	if scaling := s.scalingMoves(); len(scaling) > 0 || !s.othersAtWork().isOpen() {
		// An API server that lists a member would also write to the new cluster that it founds.
		return slices.Concat(wishes, compact(s.securingMove()), scaling)
	}
	// A rollout secures each member that it restarts.
	return append(wishes, compact(s.rolloutMove(), s.securingMove())...)
}

func compact(moves ...*move) []*move {
	return slices.DeleteFunc(moves, func(mv *move) bool { return mv == nil })
}

// choose returns the first wish whose gates are open. A closed gate lets the next wish try,
// since that may be its cure; one that opens by itself is waited for, to keep the order.
func (s *pass) choose(wishes []*move) *move {
	for i, mv := range wishes {
		gates, holding := s.consult(mv)
		if holding.isOpen() {
			mv = s.prepared(mv)
		}
		if i == 0 || holding.isOpen() || holding.isPending() || holding.weight() > s.wait.weight() {
			s.next, s.nextHost, s.phase, s.gates, s.wait = new(s.outline(mv)), mv.hostName(), mv.phase, gates, holding
		}
		if holding.isOpen() {
			return mv
		}
		if holding.isPending() {
			break
		}
	}
	return nil
}

// takeNextStep is given the verdict of a comparison that no step has asked for.
func (s *pass) takeNextStep(watching verdict) {
	s.next, s.phase, s.gates, s.wait, s.checks = nil, "", nil, open, map[string][]v1.MemberConfig{}
	wishes := s.wishes()
	switch {
	case len(wishes) > 0:
	case s.plan.Stopped:
		s.wait = s.allStopped()
	case s.plan.Released:
		s.wait = s.runnersAtRest()
	case s.journal.ClusterID != "":
		s.gates, s.wait = s.consult(&move{kind: resting})
		if s.wait = gravest(s.wait, watching); !watching.isOpen() {
			s.gates = append(s.gates, v1.GateStatus{Name: v1.GateSync, Reason: watching.reason, Message: watching.message})
		}
	}
	if len(wishes) == 0 && watching.isOpen() {
		// The change is over, and the next begins with a comparison of its own.
		s.journal.Comparison = nil
	}
	if mv := s.choose(wishes); mv != nil && !s.plan.Suspend {
		s.claim(mv)
	}
	if s.wait.reason == v1.ReasonRecovered {
		s.journal.Recovery.Holding = true
	}
}

// claim puts a move in the journal as the step in flight, and begins it.
func (s *pass) claim(mv *move) {
	s.journal.Sequence++
	step := &v1.Claim{
		Step: s.outline(mv), Phase: mv.phase, Summary: mv.summary, StartedAt: *s.stamp(),
		Host: mv.hostName(), MemberID: mv.memberID(), Config: mv.config, Endpoints: mv.endpoints,
	}
	s.journal.Step, s.decision.Claimed = step, true
	s.next, s.phase, s.wait = &step.Step, step.Phase, open
	s.outdateComparison(mv)
	s.recordHighest()
	if mv.kind == rollingForward {
		s.journal.Recovery = nil
	}
	if mv.kind == switching {
		s.journal.Stopped, s.journal.Probation = s.plan.Stopped, nil
		return
	}

	switch mv.action {
	case v1.ActionCreateCluster:
		s.journal.Runtime, step.Restore = s.plan.Runtime, s.restoresFrom()
		s.instruct(v1.TaskFound)
	case v1.ActionAdopt:
		s.adopt(mv.member)
	case v1.ActionRestart:
		step.FromRevision, step.Secures = mv.member.revision(), mv.kind == securing
		s.journal.Probation = nil
		if mv.kind == mending {
			// Its failure was the configuration's.
			mv.member.Lapse = nil
		}
		s.instruct(v1.TaskRestart)
	case v1.ActionRestartAPIServer:
		s.instruct(v1.TaskRestartAPIServer)
	case v1.ActionDrain:
		if s.journal.Drained = step.Host; s.machineDrainsFirst(mv) {
			s.journal.Drained = ""
		}
	case v1.ActionSnapshot:
		s.instruct(v1.TaskSnapshot)
	case v1.ActionStopMember:
		s.instruct(v1.TaskRetire)
	case v1.ActionAddLearner:
		if learner := s.members.on(mv.host); learner != nil {
			learner.Unplanned = false
			s.instruct(v1.TaskJoin)
			return
		}
		s.call(mv)
	default:
		s.call(mv)
	}
	if mv.kind == shrinking && mv.action == v1.ActionRemoveMember {
		s.journal.Size = step.Voters
	}
	if mv.joinFailed {
		s.setBack(v1.ActionAddLearner, mv.hostName(), v1.ReasonJoinFailed, s.joinFailure(mv.member))
	}
}

// call asks etcd through the leader, which alone can move leadership, and whose
// connections are the oldest.
func (s *pass) call(mv *move) {
	via := s.voters.healthy().best(func(m *member) bool { return m == s.leader })
	if mv.action == v1.ActionMoveLeader {
		via = s.leader
	}
	if via == nil {
		return
	}
	// Otherwise a relapse would leave the journal as it is, and a manager that stalls now could still call.
	if m := s.members.first(func(m *member) bool { return m.recovered }); m != nil {
		s.wait = pending("making sure that %s has recovered", m.name())
		return
	}
	if mv.action == v1.ActionRemoveMember {
		if s.wait = s.takenFromService(mv.member); !s.wait.isOpen() {
			return
		}
	}
	call := &Call{Action: mv.action, Via: via.ClientURL, MemberID: mv.memberID()}
	switch mv.action {
	case v1.ActionAddLearner:
		call.PeerURL = mv.host.PeerURL
	case v1.ActionEnableDowngrade:
		call.Series = seriesOf(mv.config)
	case v1.ActionDisarmAlarm:
		call.Alarms = s.curedAlarms()
	}
	s.decision.Call = call
}
