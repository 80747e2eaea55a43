package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// endpointsGate keeps a removal from stranding clients.
func (s *pass) endpointsGate(mv *move) verdict {
	if live := s.liveEndpoints(); live != nil && !slices.Equal(live, s.seen.Endpoints) {
		return closed(v1.ReasonEndpointsInUse, "the published endpoints differ from the live voters; they must be published first")
	}
	if mv.action != v1.ActionRemoveMember {
		return open
	}
	for _, server := range s.seen.APIServers {
		if host := s.host(server.Host); host != nil && host.Leaving {
			continue
		}
		working := s.voters.healthy().where(func(m *member) bool { return slices.Contains(server.Endpoints, m.ClientURL) })
		if len(working) == 1 && working[0] == mv.member {
			return closed(v1.ReasonEndpointsInUse, "the API server on %s reaches etcd only through %s; give it the other members, or retire that node",
				server.Host, mv.member.name())
		}
	}
	return open
}
