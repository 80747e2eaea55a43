package planner

import "time"

// Figures change while a cluster merely serves its clients, so they are no part of its status.
type Figures struct {
	Voters, Unhealthy int
	// SpareVotes is how many more voters may fail, or -1 without a quorum.
	SpareVotes int
	Quota      int64
	// CertificateNotAfter is the first expiry on any host, or zero.
	CertificateNotAfter time.Time
	// Members are those that answer.
	Members []MemberFigures
}

// MemberFigures are those of one member.
type MemberFigures struct {
	Name, ID string
	DBSize   int64
	// Lag is how many of the leader's entries it has yet to apply, or -1 with no leader.
	Lag int64
}

// figures is nil while there is no cluster, or it is stopped, which should raise no alert.
func (s *pass) figures() *Figures {
	if s.clusterID == "" || s.isStopped() {
		return nil
	}
	voters, healthy := len(s.voters), len(s.soundVoters())
	figures := &Figures{Voters: voters, Unhealthy: voters - healthy, SpareVotes: spare(healthy, voters), Quota: s.smallestQuota()}
	if spare(len(s.voters.healthy()), voters) >= 0 {
		// Voters with bad data still make a quorum.
		figures.SpareVotes = max(figures.SpareVotes, 0)
	}
	for _, m := range s.members.answering() {
		lag := int64(-1)
		if s.leader != nil && s.leader.answer != nil {
			lag = int64(s.leader.answer.Committed - min(m.answer.Applied, s.leader.answer.Committed))
		}
		figures.Members = append(figures.Members, MemberFigures{Name: m.name(), ID: m.ID, DBSize: m.answer.DBSize, Lag: lag})
	}
	for _, host := range s.seen.Hosts {
		end := host.Status.CertificateNotAfter
		if end != nil && !host.Gone() && (figures.CertificateNotAfter.IsZero() || end.Time.Before(figures.CertificateNotAfter)) {
			figures.CertificateNotAfter = end.Time
		}
	}
	return figures
}
