package planner

import (
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// metrics returns nil while there is no cluster, and while the cluster is stopped, so that no alert fires.
func metrics(s *state.State) *cluster.Metrics {
	if s.ClusterID == "" || s.IsStopped() {
		return nil
	}
	voters, good := len(s.Voters), len(s.GoodVoters())
	all := &cluster.Metrics{Voters: voters, Unhealthy: voters - good, SpareVotes: state.SpareVotes(good, voters), Quota: s.SmallestQuota()}
	if len(s.Voters.Healthy()) >= state.Quorum(voters) {
		// Voters with bad data still make a quorum.
		all.SpareVotes = max(all.SpareVotes, 0)
	}
	for _, m := range s.Members.Answering() {
		lag := int64(-1)
		if s.Leader != nil && s.Leader.Status != nil {
			lag = int64(s.Leader.Status.Committed - min(m.Status.Applied, s.Leader.Status.Committed))
		}
		all.Members = append(all.Members, cluster.MemberMetrics{Name: m.String(), ID: m.ID, DBSize: m.Status.DBSize, DBSizeInUse: m.Status.DBSizeInUse, Lag: lag})
	}
	for host := range s.Hosts {
		notAfter := host.Status.CertificateNotAfter
		if notAfter != nil && !host.Removed() && (all.CertificateNotAfter.IsZero() || notAfter.Time.Before(all.CertificateNotAfter)) {
			all.CertificateNotAfter = notAfter.Time
		}
	}
	return all
}
