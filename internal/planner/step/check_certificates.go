package step

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// These parts of the Hosts gate keep every member able to talk to every other member during a CA rotation.

func caAsPlanned(s *state.State, _ Step) gate.Result { return s.CAAsPlanned() }

// hostCanTrust requires the CAs of a new member's configuration on its host.
func hostCanTrust(s *state.State, st Step) gate.Result {
	if st.Host == nil || st.Config == nil {
		return gate.Open()
	}
	return s.CanTrust(st.Host, st.Config.TrustedCAs)
}

// trustCanChange holds a restart that changes a member's CAs until every member could follow, and until new connections
// have proven what came before.
func trustCanChange(s *state.State, st Step) gate.Result {
	worst := gate.Open()
	if st.Member == nil || st.Member.Config == nil || st.Member.Config.TrustedCAs == st.Config.TrustedCAs {
		return worst
	}
	for _, m := range s.Voters.Healthy().Where(state.IsConfigured) {
		follows := m.Config.TrustedCAs != st.Config.TrustedCAs
		if follows {
			worst = gate.MostSevere(worst, s.CanTrust(m.Host, st.Config.TrustedCAs))
		}
		if cutsOff := s.Rotation.Switched && st.Config.TrustedCAs == ""; cutsOff || !follows {
			worst = gate.MostSevere(worst, s.CAsProven(m))
		}
	}
	return worst
}

// apiServerCanTrust requires the CAs with which an API server restarts on its host.
func apiServerCanTrust(s *state.State, st Step) gate.Result {
	if st.TrustedCAs == nil {
		return gate.Open()
	}
	return s.CanTrust(st.Host, *st.TrustedCAs)
}

// allTrustBothCAs requires proof that each member, and its API server, accepts certificates of either CA.
func allTrustBothCAs(s *state.State, st Step) gate.Result {
	both, worst := s.Rotation.Both(), gate.Open()
	if !s.AllTrustBothCAs() {
		worst = gate.Pending("waiting for every member to stay healthy with both CAs")
	}
	for _, m := range s.Voters.Healthy().Where(state.IsConfigured) {
		worst = gate.MostSevere(worst, gate.MostSevere(s.CanTrust(m.Host, both), s.CAsProven(m)))
		if server := m.Host.Status.APIServer; server != nil && server.TrustedCAs != both {
			worst = gate.MostSevere(worst, gate.Pending("the API server on %s must first restart with both CAs", m.Host.Name))
		}
	}
	if action, is := st.Action.(rotateCA); is && action.stage == v1.CARetire {
		worst = gate.MostSevere(worst, s.OthersCanDoWithoutPreviousCA())
	}
	return worst
}
