package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Refuses reports whether an etcd is there, but tells us nothing. It may well be healthy, and voting.
func (a Answer) Refuses() bool { return a.TLSFailure || a.Silence != "" && a.Denied != "" }

// userHasRoot is closed while etcd's own authentication keeps us from comparing data and from changing members.
func (s *pass) userHasRoot() verdict {
	var clientURLs []string
	for _, m := range s.members.without(func(m *member) bool { return m.foreign }) {
		clientURLs = append(clientURLs, m.ClientURL)
	}
	if s.clusterID == "" {
		for _, host := range s.seen.Hosts {
			clientURLs = append(clientURLs, host.ClientURL)
		}
	}
	agents := ""
	if s.seen.CanDrain {
		agents = ", as must the agents' user, kube-etcd-healthcheck-client"
	}
	for _, clientURL := range clientURLs {
		if denied := s.seen.Answers[clientURL].Denied; denied != "" {
			return closed(v1.ReasonAccessDenied, "%s%s. Until then, members can be neither changed nor repaired", denied, agents)
		}
	}
	return open
}

// quorumIsHidden is closed where the voters that refuse us may be a quorum, which no other voter denies.
func (s *pass) quorumIsHidden() verdict {
	refusing := s.voters.where(func(m *member) bool { return m.refuses })
	if s.quorate || len(refusing) < quorum(len(s.voters)) {
		return open
	}
	if v := s.userHasRoot(); !v.isOpen() {
		return v
	}
	return closed(v1.ReasonAccessDenied, "%s. The cluster may well be serving its clients, so restore nothing; mend the certificates", refusing.troubles())
}
