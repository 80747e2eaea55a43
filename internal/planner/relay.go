package planner

import (
	"slices"
	"time"
)

const leastBalancerPause = time.Minute

// BalancerPause is the time between one API server's return and the next one's stop. A load
// balancer takes a server back only after several health checks.
func (p Plan) BalancerPause() time.Duration { return max(p.Soak, leastBalancerPause) }

// relayTargets are the voters that can serve the API server on m's host while m restarts. The
// leader comes first, since it has the shortest way to a commit and is restarted last.
func (s *pass) relayTargets(m *member) []string {
	others := s.voters.except(m).healthy()
	if m.host.Status.APIServer == nil || len(others) < quorum(len(s.voters)) {
		return nil
	}
	others = others.without(s.hasBadData).without(s.lags)
	var clientURLs []string
	for _, other := range slices.Concat(others.without(s.isFollower), others.where(s.isFollower)) {
		clientURLs = append(clientURLs, other.ClientURL)
	}
	return clientURLs
}

// stopsOnlyAPIServer reports whether m's restart leaves the cluster's only API server with no etcd.
func (s *pass) stopsOnlyAPIServer(m *member) bool {
	return m.host.Status.APIServer != nil && s.hasOneAPIServer() && len(s.voters.except(m).healthy()) < quorum(len(s.voters))
}

func (s *pass) hasOneAPIServer() bool {
	return len(slices.DeleteFunc(slices.Clone(s.seen.Hosts), func(h Host) bool { return h.Status.APIServer == nil || h.Gone() })) == 1
}

// backInBalancers waits until load balancers have had time to take these hosts' API servers back.
func (s *pass) backInBalancers(mv *move, hosts []*Host) verdict {
	pause := s.plan.BalancerPause()
	if mv.kind == rollingBack {
		// A long soak must not keep a bad revision running.
		pause = leastBalancerPause
	}
	for _, host := range hosts {
		// The time is the node's. One that is far ahead of ours says nothing.
		if returnedAt := host.Status.APIServer.ReturnedAt; returnedAt != nil && returnedAt.Sub(s.now) < leastBalancerPause {
			if until := returnedAt.Add(pause); s.now.Before(until) {
				return pending("the API server on %s has just returned; load balancers have until %s to take it back", host.Name, clock(until))
			}
		}
	}
	return open
}
