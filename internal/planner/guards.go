package planner

// guardedFrom is the size below which no node could ever be drained.
const guardedFrom = 3

// Guards are pods that stand for members under a disruption budget, since a drain passes
// static pods by. The zero value is no budget and no guard.
type Guards struct {
	MinAvailable int
	// Wanted has the health URL for each host that is to have a guard. Others keep what they have.
	Wanted map[string]string
	// Unwanted are the hosts whose guards are to go.
	Unwanted []string
}

// guards is nil where they are to stay as they are.
func (s *pass) guards() *Guards {
	switch {
	case s.plan.Released:
		return &Guards{}
	case !s.quorate || s.journal.ClusterID == "" || s.route.handsOff:
		return nil
	case !s.needsGuards():
		return &Guards{}
	}

	voters := len(s.voters)
	guards := &Guards{MinAvailable: max(voters-1, quorum(voters)), Wanted: map[string]string{}}
	if s.plan.Deleted {
		// Nobody replaces a member that is down, so a drain that waited for one would wait for ever.
		guards.MinAvailable = quorum(voters)
	}
	guards.MinAvailable = max(1, guards.MinAvailable-len(s.voters.healthy().without(canBeGuarded)))
	for i := range s.seen.Hosts {
		host := &s.seen.Hosts[i]
		voter := s.voters.on(host)
		switch {
		case voter != nil && canBeGuarded(voter) && host.Node.Ready && !host.Node.Cordoned:
			guards.Wanted[host.Name] = host.Status.Manifest.HealthURL
		case host.Node.Guarded && host.Node.Cordoned && (s.hasNoMember(host) || voter != nil && s.membershipIsTheirs() && s.hasFailed(voter)):
			// It stands for no vote. Another controller removes a dead member only after the drain.
			guards.Unwanted = append(guards.Unwanted, host.Name)
			continue
		}
		if host.Node.GuardReady && (voter == nil || voter.foreign) {
			guards.MinAvailable++
		}
	}
	return guards
}

// needsGuards stays true for a cluster that is short of a member, which needs them most.
func (s *pass) needsGuards() bool {
	guarded := s.voters.first(func(m *member) bool { return m.host != nil && m.host.Node.Guarded })
	return len(s.voters.without(isTemporary)) >= guardedFrom || s.plan.Members >= guardedFrom && guarded != nil
}

func canBeGuarded(m *member) bool {
	return m.host != nil && m.host.Status.Manifest != nil && m.host.Status.Manifest.HealthURL != ""
}
