package planner_test

import (
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/version"
)

// patchFloors are the lowest patches from which etcd supports an upgrade to the next minor.
var patchFloors = map[int]int{5: 32, 6: 11}

// witness is what a trial remembers of the model. None of it is the planner's word.
type witness struct {
	// tried are the versions that have run since the plan was last met; going back needs no snapshot.
	tried map[string]bool
	// snapshotTaken holds from a snapshot until a new version uses it.
	snapshotTaken bool
	// unsafeSteps are the sequence numbers that were in flight under strategy Unsafe.
	unsafeSteps map[int64]bool
}

func (tr *trial) startAfresh() {
	tr.witness = witness{tried: map[string]bool{tr.current.Version.String(): true}, unsafeSteps: map[int64]bool{}}
}

// moment is the model just before something of ours acts on it.
type moment struct {
	truths          []v1.EtcdMemberStatus
	serves          []bool
	members         []v1.Peer
	serving, voters int
	clusterVersion  version.Version
}

// watch judges whatever the controller, the runners or etcd do during act. Faults happen outside it.
func (tr *trial) watch(act func()) {
	c := tr.cluster
	was := moment{members: slices.Clone(c.Members), clusterVersion: c.ClusterVersion}
	was.serving, was.voters = c.Votes()
	for _, host := range c.Hosts {
		was.truths, was.serves = append(was.truths, host.Truth), append(was.serves, c.Serving(host))
	}
	hadQuorum, wasDowngrading, outageAccepted := c.HasQuorum(), c.DowngradeTo.Known(), false

	act()

	for i, host := range c.Hosts {
		before, now := was.truths[i], host.Truth
		if now.Sequence != before.Sequence {
			tr.snapshotTaken = tr.snapshotTaken || strings.HasPrefix(now.Detail, "snapshot-")
		}
		switch {
		case now.Config == nil:
			tr.require(before.Config == nil || !slices.ContainsFunc(c.Members, hasID(before.MemberID)), "a member was retired while etcd lists it")
		case now.MemberID != before.MemberID:
			tr.checkStart(was, host)
		case now.MemberID != "" && now.Config.Revision != before.Config.Revision:
			unsafe := tr.unsafeSteps[now.Sequence]
			outageAccepted = outageAccepted || unsafe
			tr.require(unsafe || !hadQuorum || !was.serves[i] || was.serving-1 > was.voters/2, "a restart cost the quorum")
			tr.checkVersion(was, now.Config, true)
		}
	}
	for _, peer := range was.members {
		if !peer.Learner && !slices.ContainsFunc(c.Members, hasID(peer.ID)) {
			tr.checkRemoval(was, peer)
		}
	}
	tr.require(!hadQuorum || c.HasQuorum() || outageAccepted, "a step cost the quorum")
	tr.require(len(c.Members) <= len(was.members) || !c.DowngradeTo.Known(), "a member was added during a downgrade")
	if !wasDowngrading && c.DowngradeTo.Known() {
		tr.require(c.DowngradeTo.Minor == was.clusterVersion.Minor-1, "a downgrade was enabled to other than the previous minor")
	}
}

func hasID(id string) func(v1.Peer) bool { return func(p v1.Peer) bool { return p.ID == id } }

func isVoter(id string) func(v1.Peer) bool {
	return func(p v1.Peer) bool { return p.ID == id && !p.Learner }
}

func (tr *trial) checkStart(was moment, host *model.Host) {
	id := host.Truth.MemberID
	switch listed := slices.IndexFunc(was.members, hasID(id)); {
	case host.Spec.Instruction.Task == v1.TaskFound:
		tr.require(len(was.members) == 0, "a second cluster was founded")
		tr.tried[host.Truth.Config.Version] = true
	case listed >= 0:
		tr.require(was.members[listed].Learner, "an emptied voter came back under its old ID")
		tr.checkVersion(was, host.Truth.Config, false)
	}
}

func (tr *trial) checkVersion(was moment, config *v1.MemberConfig, restarts bool) {
	ahead := version.Of(config.Version).Minor - was.clusterVersion.Minor
	tr.require(ahead >= 0, "a member was set to a minor below the cluster's")
	tr.require(ahead <= 1, "a member skipped a minor")
	for _, host := range tr.cluster.Hosts {
		if ahead == 1 && restarts && tr.cluster.Serving(host) && !tr.tried[config.Version] {
			other := version.Of(host.Truth.Config.Version)
			tr.require(other.Minor > was.clusterVersion.Minor || other.Patch >= patchFloors[other.Minor], "a minor was left below its patch floor")
		}
	}
	if restarts && !tr.tried[config.Version] {
		tr.require(tr.snapshotTaken, "a version changed without a snapshot")
		tr.tried[config.Version], tr.snapshotTaken = true, false
	}
}

func (tr *trial) checkRemoval(was moment, voter v1.Peer) {
	i := slices.IndexFunc(tr.cluster.Hosts, func(h *model.Host) bool { return h.PeerURL == voter.PeerURL })
	if was.voters > tr.current.Members {
		return
	}
	tr.require(!was.serves[i], "a healthy voter was removed before its successor voted")
	gone := was.truths[i].Data != v1.DataPresent || tr.cluster.Hosts[i].Leaving
	tr.require(tr.isListed(voter.ID) || tr.current.Policy == v1.ReplaceAutomatic || tr.current.Policy == v1.ReplaceOnDelete && gone,
		"a voter was removed against the policy")
}

func (tr *trial) isListed(id string) bool {
	replacement, _ := tr.spec["replacement"].(map[string]any)
	listed, _ := replacement["members"].([]any)
	return slices.Contains(listed, any(id))
}

// checkClaim judges a step as it begins, so that a runner's refusal cannot hide a faulty gate.
func (tr *trial) checkClaim(step *v1.Claim) {
	c := tr.cluster
	tr.require(!tr.current.Suspend, "a suspended plan began a step")
	if step.Action == v1.ActionRestart && tr.current.Strategy != v1.StrategyUnsafe && c.Serving(tr.host(step.Host)) {
		serving, voters := c.Votes()
		tr.require(serving-1 > voters/2, "a restart began without a spare vote")
	}
}

// checkMet is for a decision that says Ready.
func (tr *trial) checkMet() {
	c, plan := tr.cluster, tr.current
	serving, voters := c.Votes()
	tr.require(serving == plan.Members && voters == plan.Members && len(c.Members) == plan.Members, "Ready without the planned, healthy voters")
	tr.require(c.ClusterVersion.Minor == plan.Version.Minor && !c.DowngradeTo.Known(), "Ready before the cluster version is the plan's")
	for _, host := range c.Hosts {
		if c.Serving(host) {
			tr.require(host.Truth.Config.Revision == plan.Config(plan.Version).Revision, "Ready with a member on another revision")
			tr.require(!tr.isListed(host.Truth.MemberID) && (!host.Leaving || plan.Policy == v1.ReplaceManual), "Ready with a member that must go")
		}
	}
	tr.tried, tr.snapshotTaken = map[string]bool{plan.Version.String(): true}, false
}
