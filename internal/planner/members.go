package planner

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// memberSpecs returns the spec of each host's EtcdMember.
func (t *turn) memberSpecs() map[string]v1.EtcdMemberSpec {
	s := t.State
	specs, stall := make(map[string]v1.EtcdMemberSpec, len(s.Observed.Hosts)), journal.Stall(s.Journal)
	for host := range s.Hosts {
		preflights := host.Spec.Checks
		if t.preflights != nil {
			preflights = t.preflights[host.Name]
		}
		specs[host.Name] = v1.EtcdMemberSpec{
			Checks:            slices.DeleteFunc(slices.Clone(preflights), host.IsSetTo),
			Baseline:          baselineToKeep(s, host),
			Instruction:       t.instructionFor(host),
			Snapshot:          snapshotRequestFor(s, host),
			Stall:             stall,
			BackupID:          backupIDFor(s, host),
			NoCure:            noCure(s),
			CompactsByDefault: s.Journal.CompactsByDefault,
			Fence:             fenceFor(s, host),
			Order:             s.Journal.Order.DeepCopy(),
			Recovered:         s.Journal.Recovered.DeepCopy(),
			BackupLocation:    backupLocationFor(s, host),
			Released:          s.IsReleased(host),
			AdoptedFlags:      adoptedFlagsFor(s, host),
			RaisedQuota:       s.RaisedQuota,
			CommittedQuota:    s.CommittedQuota(host),
			Vacancy:           joinDefaults(s, host),
			Pod:               podSettings(s, host),
			CARotation:        s.CARotationFor(host),
		}
	}
	return specs
}

func unchangedSpecs(s *state.State) map[string]v1.EtcdMemberSpec {
	specs := make(map[string]v1.EtcdMemberSpec, len(s.Observed.Hosts))
	for host := range s.Hosts {
		specs[host.Name] = host.Spec
	}
	return specs
}

// forgetFormerHosts deletes the EtcdMembers of hosts that have left, so that they do not pile up.
func forgetFormerHosts(s *state.State, decision *cluster.Decision) {
	for host := range s.Hosts {
		hasStep := s.Journal.Step != nil && s.Journal.Step.Host == host.Name
		stillRunsMember := host.Reporting && host.Status.MemberID != ""
		inUse := host.Node.Guarded || s.MachineOf(host).Name != "" || hasStep || stillRunsMember
		if host.Former && !inUse && s.Journal.ClusterID != "" && s.HasNoMember(host) {
			delete(decision.Members, host.Name)
			decision.Forget = append(decision.Forget, host.Name)
		}
	}
}

// instructionFor returns the instruction that a host's EtcdMember should hold.
func (t *turn) instructionFor(host *cluster.Host) *v1.Instruction {
	stored := host.Spec.Instruction
	hasStep := t.Journal.Step != nil && t.Journal.Step.Host == host.Name
	isCurrent := hasStep && stored != nil && stored.Sequence == t.Journal.Sequence

	switch {
	case isCurrent && stored.Task == v1.TaskNone:
		// A withdrawal is final, because the runner may already have read it.
		return stored
	case hasStep && t.Instruction != nil:
		return t.Instruction
	case isCurrent || stored == nil:
		return stored
	case host.HasPendingInstruction() && host.HasReported():
		// The instruction belongs to a cancelled step, or to a journal that is gone.
		return withdrawn(stored)
	case stored.Task == v1.TaskFound:
		// A host that is rebuilt from nothing would take the instruction for a new one, and bootstrap a second cluster.
		return withdrawn(stored)
	case stored.Task == v1.TaskPrepare:
		// The recovery has ended, or has chosen another host, so the runner may delete what it has prepared.
		return withdrawn(stored)
	case stored.Task == v1.TaskJoin:
		return standingJoin(t.State, host)
	default:
		return stored
	}
}

// standingJoin keeps a Join only until its learner has data. A host that is rebuilt from nothing
// would otherwise join again, and vote under its old ID.
func standingJoin(s *state.State, host *cluster.Host) *v1.Instruction {
	learner := s.Learners.On(host)
	if learner == nil || host.Status.Data == v1.DataPresent {
		return withdrawn(host.Spec.Instruction)
	}
	// etcd lets a member join only if it lists exactly the current peers.
	refreshed := host.Spec.Instruction.DeepCopy()
	refreshed.Peers = s.PeersOf(learner)
	return refreshed
}

func withdrawn(in *v1.Instruction) *v1.Instruction {
	withdrawal := &v1.Instruction{Sequence: in.Sequence, Task: v1.TaskNone}
	if in.Task == v1.TaskRecover || in.Task == v1.TaskNone {
		// The runner may have read the task already, so the fence must know what is withdrawn.
		withdrawal.Recovery = in.Recovery
	}
	return withdrawal
}

// baselineToKeep makes a node keep the image that a rollback needs. The kubelet deletes unused images
// when the disk fills, and may have no registry to pull them from again.
func baselineToKeep(s *state.State, host *cluster.Host) *v1.MemberConfig {
	if host.Status.Manifest == nil || s.Voters.On(host) == nil || s.IsReleased(host) || !s.BaselineCanRun() || !s.RolloutUnderWay() {
		return nil
	}
	return s.Journal.Baseline
}

// adoptedFlagsFor tells a host which values the plan's flags have replaced on the other hosts.
// kubeadm may have installed the host with the plan's flags, so that it never saw those values.
func adoptedFlagsFor(s *state.State, host *cluster.Host) map[string]string {
	hasPlannedFlags := func(h cluster.Host) bool {
		return h.Status.Config != nil && len(h.Status.Config.Flags) > 0 && h.Status.Manifest != nil
	}
	if i := slices.IndexFunc(s.Observed.Hosts, hasPlannedFlags); i >= 0 && !hasPlannedFlags(*host) {
		return s.Observed.Hosts[i].Status.Manifest.AdoptedFlags
	}
	return nil
}

// joinDefaults returns the image and the flags from which an agent writes a new member's manifest.
// They are for a node that has no member, or whose learner has not started.
func joinDefaults(s *state.State, host *cluster.Host) *v1.Vacancy {
	switch listed := s.Members.On(host); {
	case host.Status.Address == "" || host.Status.Config != nil || host.Leaving || s.Plan.Released:
		return nil
	case !s.HasQuorum:
		return host.Spec.Vacancy
	case listed != nil && !listed.Learner:
		return nil
	}
	model := s.ModelForJoin()
	if model == nil || model.Host.Status.Manifest == nil {
		return &v1.Vacancy{}
	}

	manifest := model.Host.Status.Manifest
	defaults := &v1.Vacancy{Image: manifest.Image, Flags: maps.Clone(manifest.AdoptedFlags)}
	peers := s.Voters.Where(func(m *state.Member) bool { return m.Runs(model.Config) && m.Host.Status.Manifest != nil })
	maps.DeleteFunc(defaults.Flags, func(name, value string) bool {
		shared := peers.All(func(m *state.Member) bool { return m.Host.Status.Manifest.AdoptedFlags[name] == value })
		address, err := url.Parse(model.ClientURL)
		// A value that a script or the kubelet would expand means nothing in another manifest.
		expands := model.Config.Legacy && strings.ContainsAny(value, "$`")
		return !shared || err != nil || strings.Contains(value, address.Hostname()) || expands
	})
	return defaults
}

// podSettings returns what a member in pods needs besides its instruction, or nil for a static pod.
func podSettings(s *state.State, host *cluster.Host) *v1.PodSettings {
	stored := host.Spec.Pod
	if s.Plan.Runtime != plan.RuntimePods || s.Path.Unmanaged {
		return stored
	}
	// A host that has not reported may be stopped, and must not start even for a moment.
	staysStopped := s.Plan.Stopped && (!host.HasReported() || host.Status.Pod.Stopped) && (s.Plan.Suspend || !s.StopIsBlocked())
	settings := &v1.PodSettings{Storage: s.Plan.Storage, Stopped: s.Journal.Stopped || staysStopped}
	if larger := s.HostWithLargerVolume(); larger != nil {
		settings.Storage.Size = larger.Status.Pod.VolumeSize
	}
	if stored != nil && s.Plan.Suspend {
		settings.Storage = stored.Storage
	}
	switch m := s.Voters.On(host); {
	case !s.Observed.HasClientService:
	case m != nil:
		settings.Serving, settings.Leaving = s.ShouldServe(m), !s.IsStaying(m)
	case stored != nil && s.ClusterID == "":
		settings.Serving, settings.Leaving = stored.Serving, stored.Leaving
	}
	return settings
}
