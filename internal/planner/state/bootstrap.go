package state

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// JoinEndpoints returns the client URLs of the cluster to migrate from, until a cluster has been adopted.
func (s *State) JoinEndpoints() []string {
	if !s.Observed.CanJoin || s.Journal.ClusterID != "" || s.Journal.Bootstrapped {
		return nil
	}
	return s.Plan.Join
}

// Migrating reports whether a member of the cluster that is being migrated from is left.
func (s *State) Migrating() bool { return s.Members.Any(IsTemporary) }

// RestoreSource returns the snapshot to bootstrap from, or nil. A rehearsal never reads a bucket.
func (s *State) RestoreSource() *v1.Bucket {
	if !s.Observed.RunnerUsesBuckets {
		return nil
	}
	return s.Plan.Restore
}

// CreatesEmptyCluster reports whether the step in progress bootstraps a cluster from no snapshot.
func (s *State) CreatesEmptyCluster() bool {
	claim := s.Journal.Step
	return claim != nil && claim.Action == v1.ActionCreateCluster && claim.Restore == nil
}

// Bootstrapped is open once the cluster has had the strategy's minimum of voters, with no temporary member.
func (s *State) Bootstrapped() gate.Result {
	own := s.Voters.Where(func(m *Member) bool { return m.Host != nil && !m.Temporary })
	switch {
	case s.Journal.Bootstrapped:
		return gate.Open()
	case !s.HasQuorum || s.Journal.ClusterID == "" || len(own) < s.Plan.MinVoters():
		return gate.Closed(v1.ReasonBootstrapping, "the strategy %s needs %s", s.Plan.Strategy, gate.Count(s.Plan.MinVoters(), "voting member"))
	case s.Migrating():
		return gate.Closed(v1.ReasonBootstrapping, "%s belongs to the cluster that you migrate from, and has yet to be removed", s.Members.First(IsTemporary))
	default:
		return gate.Open()
	}
}

// CanBootstrap reports whether a member would start a new cluster if its data directory were empty.
// kubeadm writes such a manifest on the first node, and on every node that it upgrades.
func CanBootstrap(m *Member) bool {
	return hasOwnManifest(m) && m.Host.Status.Manifest.CanFound
}

// canRejoin reports whether a member could return under its old ID, with its votes and its log forgotten, if its data
// directory were empty. etcd allows that while --initial-cluster lists every member, as it does for the newest member.
// It is false while the cluster is not at the plan's size, because the next change of membership outdates that list.
func (s *State) canRejoin(m *Member) bool {
	return hasOwnManifest(m) && len(s.Members) == s.Plan.Members && int(m.Host.Status.Manifest.InitialMembers) == len(s.Members)
}

func hasOwnManifest(m *Member) bool {
	return m.Config != nil && !m.Config.Legacy && m.Host.Status.Manifest != nil
}

// StartsEmpty reports whether a member's manifest lets etcd start from an empty data directory.
func (s *State) StartsEmpty(m *Member) bool { return CanBootstrap(m) || s.canRejoin(m) }

// Unsecured returns the voters that need a restart only because they could start from an empty data directory.
func (s *State) Unsecured() Members {
	if min(len(s.Voters), s.Plan.Members) < plan.SecuredFrom {
		return nil
	}
	return s.Voters.Where(func(m *Member) bool { return s.StartsEmpty(m) && s.IsStaying(m) && m.Version().Supported() })
}
