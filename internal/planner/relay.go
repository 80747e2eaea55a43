package planner

import "slices"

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
