package planner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// move is a step that the planner would like to take.
type move struct {
	kind    kind
	action  v1.Action
	phase   v1.Phase
	summary string

	member *member
	host   *Host
	config *v1.MemberConfig
	// endpoints are those for the host's API server.
	endpoints []string
	// joinFailed marks the removal of a learner that ran out of time.
	joinFailed bool
}

func restart(k kind, phase v1.Phase, m *member, config *v1.MemberConfig, format string, args ...any) *move {
	return &move{kind: k, action: v1.ActionRestart, phase: phase, member: m, host: m.host, config: config, summary: fmt.Sprintf(format, args...)}
}

func removal(k kind, phase v1.Phase, m *member, why string) *move {
	return &move{kind: k, action: v1.ActionRemoveMember, phase: phase, member: m, host: m.host,
		summary: fmt.Sprintf("remove %s (%s), %s", m.name(), m.ID, why)}
}

func (mv *move) changesVersion() bool {
	return mv.member == nil || mv.member.version() != versionOf(mv.config)
}

func (mv *move) memberID() string {
	if mv.member == nil {
		return ""
	}
	return mv.member.ID
}

func (mv *move) hostName() string {
	if mv.host == nil {
		return ""
	}
	return mv.host.Name
}

func (mv *move) is(step *v1.Claim) bool {
	return mv.action == step.Action && mv.memberID() == step.MemberID && mv.hostName() == step.Host
}

// prepared is the move itself, or the step that must come just before it.
func (s *pass) prepared(mv *move) *move {
	stops := mv.action == v1.ActionRestart || mv.action == v1.ActionRemoveMember
	switch {
	case mv.kind == switching:
	case mv.action == v1.ActionAddLearner && s.route.downgrading():
		return cancelDowngrade(mv.phase, "since nobody can join during one")
	case s.needsSnapshot(mv):
		return s.snapshotBefore(mv)
	case s.needsDrain(mv):
		return s.drainBefore(mv)
	case stops && mv.member == s.leader && mv.member.answer != nil:
		if heir := s.heir(mv); heir != nil {
			return &move{kind: mv.kind, action: v1.ActionMoveLeader, phase: mv.phase, member: heir,
				summary: fmt.Sprintf("move leadership from %s to %s", mv.member.name(), heir.name())}
		}
	}
	return mv
}

// heir is the next leader: if possible, one that will not have to hand over again.
func (s *pass) heir(mv *move) *member {
	return s.voters.except(mv.member).healthy().best(
		func(m *member) bool { return !s.isSuspect(m) },
		s.isSteady,
		s.isStaying,
		func(m *member) bool { return m.runs(mv.config) },
	)
}

func (s *pass) isFollower(m *member) bool { return m != s.leader }

// outline describes a move as people see it.
func (s *pass) outline(mv *move) v1.Step {
	voters, healthy := len(s.voters), len(s.voters.healthy())
	others := len(s.voters.except(mv.member).healthy())
	step := v1.Step{Action: mv.action}
	if mv.kind == switching {
		step.Voters, step.Tolerates = int32(voters), -1
		return step
	}
	if mv.member != nil {
		step.Member, step.Version = mv.member.name(), mv.member.version().String()
	}
	tolerates := spare(healthy, voters)

	switch mv.action {
	case v1.ActionCreateCluster:
		step.Member, step.Version = mv.hostName(), mv.config.Version
		voters, tolerates = 1, 0
	case v1.ActionAddLearner:
		step.Member = mv.hostName()
		if mv.config != nil {
			step.Version = mv.config.Version
		}
	case v1.ActionStopMember, v1.ActionRestartAPIServer:
		if mv.member == nil {
			step.Member = mv.hostName()
		}
	case v1.ActionPromote:
		voters++
		tolerates = min(tolerates, spare(healthy+1, voters))
	case v1.ActionRemoveMember:
		if !mv.member.Learner {
			voters--
			tolerates = min(tolerates, spare(others, voters))
		}
		step.Irreversible = s.isLastOnOldMinor(mv.member)
	case v1.ActionRestart:
		step.Version = mv.config.Version
		tolerates = spare(others, voters)
		step.Irreversible = s.isLastOnOldMinor(mv.member) && minorOf(mv.config) != minorOf(s.journal.Baseline)
	}
	step.Voters, step.Tolerates = int32(voters), int32(tolerates)
	return step
}

// isLastOnOldMinor finds the member that stands before the point of no return.
func (s *pass) isLastOnOldMinor(m *member) bool {
	if s.journal.Baseline == nil {
		return false
	}
	old := minorOf(s.journal.Baseline)
	mayBeOld := s.members.where(func(m *member) bool { return m.version().Minor == old || !m.version().Known() && !m.Learner })
	return len(mayBeOld) == 1 && mayBeOld[0] == m
}
