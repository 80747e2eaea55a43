package planner

import v1 "github.com/etcdplan/etcdplan/api/v1alpha1"

// membershipIsTheirs holds whatever the plan says, once another controller is known to be at work.
func (s *pass) membershipIsTheirs() bool { return s.plan.External || s.seen.MembershipOwner != "" }

func (s *pass) refuseMembership() verdict {
	switch {
	case s.seen.MembershipOwner != "" && !s.plan.External:
		return closed(v1.ReasonInvalidPlan, "spec.staticPods.membership: %s adds and removes these members, and would undo our steps; set it to External",
			s.seen.MembershipOwner)
	case s.plan.External && len(s.sources()) > 0:
		return closed(v1.ReasonInvalidPlan, "spec.bootstrap.join: taking over means adding and removing members; remove it, or set staticPods.membership: Managed")
	default:
		return open
	}
}

// othersAtWork is closed while the size is wrong, and not ours to correct.
func (s *pass) othersAtWork() verdict {
	if !s.membershipIsTheirs() || s.journal.ClusterID == "" || len(s.voters) == s.plan.Members {
		return s.unplannedMember()
	}
	reason := v1.ReasonWaitingForHosts
	if len(s.voters) > s.plan.Members {
		reason = v1.ReasonUnplannedMember
	}
	return closed(reason, "%s planned, and %d there; membership is External, so let its controller finish, or correct scaling.members",
		count(s.plan.Members, "voter"), len(s.voters))
}
