package planner

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// fallbackGrace lets a controller that is there, and sees every member, decide first.
const fallbackGrace = 5 * time.Second

// instruct words the step in flight for its runner.
func (s *pass) instruct(task v1.Task) {
	step := s.journal.Step
	host := s.host(step.Host)
	m := s.members.on(host)
	in := &v1.Instruction{Sequence: s.journal.Sequence, Task: task, Incarnation: host.Status.Incarnation, ClusterID: s.journal.ClusterID}
	timeout := &metav1.Duration{Duration: s.plan.MemberTimeout + fallbackGrace}

	switch task {
	case v1.TaskFound:
		in.Config, in.Bucket = step.Config, step.Restore
	case v1.TaskJoin:
		in.MemberID, in.PeerURL, in.Config, in.Peers = m.ID, m.PeerURL, step.Config, s.peersOf(m)
	case v1.TaskRetire:
		if in.MemberID = host.Status.MemberID; s.isListed(step.MemberID) {
			// A person has named it, so its data goes aside even if it has become another cluster's.
			in.ClusterID = host.Status.ClusterID
		}
	case v1.TaskSnapshot:
		in.MemberID, in.Keep = host.Status.MemberID, s.plan.KeepSnapshots
		if s.seen.InPods {
			in.Bucket = s.plan.Bucket
		}
	case v1.TaskRestart:
		in.MemberID, in.FromRevision, in.Config, in.Peers = m.ID, step.FromRevision, step.Config, s.peersOf(m)
		in.RequiredVoters = int32(s.requiredVoters(step))
		in.OtherAPIServers = s.apiServersNeeded(s.cutOffBy(m))
		in.RelayTo, in.StopAPIServer = s.relayTargets(m), s.stopsOnlyAPIServer(m)
		in.Timeout = timeout
		// At the point of no return, only a lone member's own data tells the whole story.
		in.FallBack = s.plan.OnFailure == v1.FailureRollback && (step.Secures || !s.atBaseline(step.Config)) && (!step.Irreversible || len(s.members) == 1)
		if s.journal.Snapshot != nil {
			in.Snapshot = s.journal.Snapshot.Location
		}
	case v1.TaskRestartAPIServer:
		in.Endpoints, in.OtherAPIServers = step.Endpoints, s.apiServersNeeded(readyAPIServers(host))
		in.Timeout, in.FallBack = timeout, true
	}
	if host.reported() || task == v1.TaskNone {
		s.instruction = in
	}
}

// requiredVoters repeats the Quorum gate for the moment at which the runner acts.
func (s *pass) requiredVoters(step *v1.Claim) int {
	switch voters := len(s.voters); {
	case s.plan.Strategy == v1.StrategyUnsafe && !step.Secures:
		return quorum(voters) - 1
	case step.Phase == v1.PhaseUpgrading || step.Secures:
		return max(voters-1, quorum(voters))
	default:
		return quorum(voters)
	}
}

func (s *pass) peersOf(m *member) []v1.Peer {
	var peers []v1.Peer
	for _, other := range s.members.except(m) {
		peers = append(peers, other.Peer)
	}
	return peers
}

func (s *pass) memberSpecs() map[string]v1.EtcdMemberSpec {
	specs, stall := make(map[string]v1.EtcdMemberSpec, len(s.seen.Hosts)), s.stallToKeep()
	for i := range s.seen.Hosts {
		host := &s.seen.Hosts[i]
		checks := host.Spec.Checks
		if s.checks != nil {
			checks = s.checks[host.Name]
		}
		checks = slices.DeleteFunc(slices.Clone(checks), func(config v1.MemberConfig) bool { return isSetTo(host, config) })
		specs[host.Name] = v1.EtcdMemberSpec{
			Checks: checks, Baseline: s.baselineToKeep(host), Instruction: s.instructionFor(host), Stall: stall,
			Released: s.isReleased(host), AdoptedFlags: s.adoptedFlagsFor(host), Vacancy: s.vacancyOn(host), Pod: s.podSettings(host),
		}
	}
	return specs
}

// adoptedFlagsFor passes on what the plan's flags have displaced, to a host that has yet to
// hear of them, and may have been installed with them.
func (s *pass) adoptedFlagsFor(host *Host) map[string]string {
	declares := func(h Host) bool {
		return h.Status.Config != nil && len(h.Status.Config.Flags) > 0 && h.Status.Manifest != nil
	}
	if i := slices.IndexFunc(s.seen.Hosts, declares); i >= 0 && !declares(*host) {
		return s.seen.Hosts[i].Status.Manifest.AdoptedFlags
	}
	return nil
}

func (s *pass) instructionFor(host *Host) *v1.Instruction {
	standing := host.Spec.Instruction
	step := s.journal.Step
	ownsStep := step != nil && step.Host == host.Name
	current := ownsStep && standing != nil && standing.Sequence == s.journal.Sequence

	switch {
	case current && standing.Task == v1.TaskNone:
		// Once withdrawn, always withdrawn: the runner may have read it already.
		return standing
	case ownsStep && s.instruction != nil:
		return s.instruction
	case host.owesAnswer() && host.reported() && !current:
		// It belongs to no step: a cancelled one's, or one from a journal that is gone.
		return &v1.Instruction{Sequence: standing.Sequence, Task: v1.TaskNone}
	}

	if standing == nil || current || standing.Task != v1.TaskFound && standing.Task != v1.TaskJoin {
		return standing
	}
	return s.standingStart(host)
}

// standingStart keeps a Found or a Join only while it is needed. A host that is rebuilt
// from nothing would take it for new, and found a second cluster, or vote under its old ID.
func (s *pass) standingStart(host *Host) *v1.Instruction {
	standing, learner := host.Spec.Instruction, s.learners.on(host)
	if standing.Task == v1.TaskFound || learner == nil || host.Status.Data == v1.DataPresent {
		return &v1.Instruction{Sequence: standing.Sequence, Task: v1.TaskNone}
	}
	// etcd lets a member join only with exactly the current peers.
	refreshed := standing.DeepCopy()
	refreshed.Peers = s.peersOf(learner)
	return refreshed
}
