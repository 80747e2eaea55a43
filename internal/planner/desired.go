package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// desiredState returns what the platform should apply to the objects around the cluster.
func desiredState(s *state.State) *cluster.DesiredState {
	desired := &cluster.DesiredState{
		Cordoned: s.Journal.Drained, Hooks: hooks(s), Upload: step.Upload(s), Budget: disruptionBudget(s), SnapshotUse: snapshotUse(s),
	}
	if !s.ExternalMembership() {
		desired.Kubeadm, desired.KubeadmRevert = kubeadmSettings(s), kubeadmRevert(s)
	}
	if s.Observed.CanDrain {
		desired.Guards = guards(s)
	}
	if !s.Plan.Released {
		desired.AvoidNodes = nodesToAvoid(s)
	}
	if claim := s.Journal.Step; claim != nil && claim.Action == v1.ActionDrain && !s.MachineDrainInProgress() {
		desired.Drain = &cluster.Drain{
			Sequence: s.Journal.Sequence, Host: claim.Host, Strict: s.DrainPolicy() == v1.DrainStrict, Timeout: s.Plan.MemberTimeout,
		}
	}
	return desired
}

func nodesToAvoid(s *state.State) (names []string) {
	for host := range s.Hosts {
		if !host.Former && (host.Leaving || host.Node.Cordoned) {
			names = append(names, host.Name)
		}
	}
	return names
}

// kubeadmSettings returns what every voter runs, or nil if they differ. It also returns nil for a
// configuration that another tool has put on every member, because that is about to be undone.
func kubeadmSettings(s *state.State) *cluster.KubeadmSettings {
	hasManifest := func(m *state.Member) bool { return m.Healthy() && m.Config != nil && m.Host.Status.Manifest != nil }
	if len(s.Voters) == 0 || !s.Voters.All(hasManifest) || s.Plan.Released {
		return nil
	}
	config, manifest := s.Voters[0].Config, s.Voters[0].Host.Status.Manifest
	planned := config.Revision == s.Plan.Config(state.VersionOf(config)).Revision
	settled := s.Voters.All(func(m *state.Member) bool { return m.Runs(config) && !m.Host.Status.Restarting })
	if config.Legacy || (!planned && s.Journal.Failure == nil) || !settled {
		return nil
	}

	settings := &cluster.KubeadmSettings{Version: config.Version, Image: manifest.Image, Flags: map[string]string{}, NodeFlags: manifest.Flags}
	// A manifest that matched the plan without a restart may spell a flag in another way.
	values, _ := etcdflags.Translate(manifest.Flags, state.MinorOf(config))
	for name := range config.Flags {
		settings.Flags[name] = values[name]
	}
	settings.CanBootstrap = s.Voters.Any(state.CanBootstrap)
	if s.Plan.AllMembers && s.NextAPIServerToUpdate() == nil {
		settings.APIServerEndpoints = s.APIServerEndpoints()
	}
	return settings
}

func kubeadmRevert(s *state.State) *cluster.KubeadmRevert {
	if (s.Plan.AllMembers && !s.Plan.Released) || len(s.Voters) == 0 {
		return nil
	}
	return &cluster.KubeadmRevert{Image: s.Plan.Released && s.RunsKubeadmsMinor(), Endpoints: len(s.APIServersWithoutMember()) == 0}
}

// snapshotUse returns a new record of the use of bootstrap.snapshot, or nil to keep the stored one.
// The record does not change without a quorum, which is when a person commits the snapshot to recover from.
func snapshotUse(s *state.State) *cluster.SnapshotUse {
	source := s.RestoreSource()
	if source == nil || !s.HasQuorum || s.Journal.ClusterID == "" {
		return nil
	}
	use := cluster.SnapshotUse{Source: plan.RestoreDigest(source), ClusterID: s.Journal.ClusterID, RequestedAt: s.Plan.Attempt.RequestedAt}
	if stored := s.Observed.SnapshotUse; stored != nil {
		if use.Retired = stored.Retired; use == *stored {
			return nil
		}
	}
	return &use
}
