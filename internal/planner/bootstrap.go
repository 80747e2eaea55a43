package planner

import (
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// sources are the client URLs of the cluster to take over from, while there is none of ours.
func (s *pass) sources() []string {
	if !s.seen.CanJoin || s.journal.ClusterID != "" || s.journal.Bootstrapped {
		return nil
	}
	return s.plan.Join
}

// rosterFromSources is empty unless those that confirm a quorum are of one cluster.
func (s *pass) rosterFromSources() (clusterID string, roster []v1.KnownMember) {
	for _, url := range s.sources() {
		answer := s.answerAt(url)
		if answer == nil || !answer.Quorate {
			continue
		}
		if clusterID != "" && clusterID != answer.ClusterID {
			return "", nil
		}
		clusterID, roster = answer.ClusterID, append(roster, v1.KnownMember{Peer: v1.Peer{ID: answer.MemberID, ClientURL: url}})
	}
	return clusterID, roster
}

func (s *pass) sourcesAnswer() verdict {
	if s.clusterID != "" {
		return open
	}
	if s.seen.SourceFault != "" {
		return closed(v1.ReasonBootstrapUnavailable, "spec.bootstrap.join.secretRef: %s", s.seen.SourceFault)
	}
	var findings []string
	for _, url := range s.sources() {
		switch answer := s.seen.Answers[url]; {
		case answer.Quorate:
			findings = append(findings, url+" is of cluster "+answer.ClusterID)
		case answer.Silence == "":
			findings = append(findings, url+" cannot confirm a quorum")
		default:
			findings = append(findings, url+" "+answer.Silence)
		}
	}
	return closed(v1.ReasonBootstrapUnavailable, "spec.bootstrap.join.endpoints: %s; they must lead to one cluster that serves, and that takes our client certificate",
		strings.Join(findings, ", "))
}

// peersTrust comes before a learner, which could otherwise only fail to join.
func (s *pass) peersTrust() verdict {
	if s.seen.PeerFault == "" || len(s.sources()) == 0 && !s.takingOver() {
		return open
	}
	return closed(v1.ReasonBootstrapUnavailable, "spec.bootstrap.join: %s", s.seen.PeerFault)
}

// markTemporary takes the members that no runner knows for temporary, if one of them is a source.
func (s *pass) markTemporary() {
	isSource := func(m *member) bool {
		return slices.ContainsFunc(s.sources(), func(url string) bool { return s.seen.Answers[url].MemberID == m.ID })
	}
	strangers := s.members.where(func(m *member) bool { return m.config == nil && (m.host == nil || isSource(m)) })
	for _, m := range strangers {
		m.Temporary = strangers.first(isSource) != nil
	}
}

func isTemporary(m *member) bool { return m.Temporary }

func (s *pass) takingOver() bool { return s.members.first(isTemporary) != nil }

func (s *pass) bootstrapMinimum() int {
	switch s.plan.Strategy {
	case v1.StrategyUnsafe:
		return 1
	case v1.StrategyDelayedHA:
		return 2
	default:
		return 3
	}
}

func (s *pass) bootstrapped() verdict {
	ours := s.voters.where(func(m *member) bool { return m.host != nil && !m.Temporary })
	switch {
	case s.journal.Bootstrapped:
		return open
	case !s.quorate || s.journal.ClusterID == "" || len(ours) < s.bootstrapMinimum():
		return closed(v1.ReasonBootstrapping, "%s needs %s", s.plan.Strategy, count(s.bootstrapMinimum(), "voter"))
	case s.takingOver():
		return closed(v1.ReasonBootstrapping, "the temporary member %s has yet to be removed", s.members.first(isTemporary).name())
	default:
		return open
	}
}
