package model

import (
	"cmp"
	"context"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// StartMember runs a listed member on a host.
func (c *Cluster) StartMember(host *Host, id string, config *v1.MemberConfig) {
	host.Actual.ClusterID, host.Actual.MemberID, host.Actual.Config = c.ID, id, config
	host.Actual.Data, host.Revision = v1.DataPresent, c.Revision
	c.copyCAs(host)
	if host.Trusts, host.leftInFile = host.readCAs(config.TrustedCAs), config.TrustedCAs; host.Actual.Address != "" {
		host.installManifest(config)
		host.Actual.Manifest.InitialMembers = int32(len(c.Members))
	}
}

// Join starts a learner for the first time. The learner gets no data if it crashes, or if a downgrade is enabled.
func (c *Cluster) Join(host *Host, id string, config *v1.MemberConfig) {
	host.Diverged, host.cached = false, cluster.Hash{}
	if leader := c.firstHost(func(h *Host) bool { return h.Actual.MemberID == c.Leader }); leader != nil {
		// The learner gets the leader's whole file.
		host.FreePages = leader.FreePages
	}
	if c.StartMember(host, id, config); c.crashing(host) || c.DowngradeTo.Known() {
		host.Actual.Data = v1.DataNone
	}
}

// LocalRollbackArmed reports whether the host's runner may still roll its latest restart back.
func (h *Host) LocalRollbackArmed() bool { return h.rollbackTo != nil }

func (c *Cluster) runRunner(host *Host) {
	actual := &host.Actual
	if host.Reporting {
		c.readInstruction(host)
		c.learnEpoch(host)
		c.obeyFence(host)
		if actual.Config != nil && actual.MemberID == "" && actual.Waiting == "" && !c.crashing(host) {
			c.StartMember(host, c.AddMember(host.PeerURL, false), actual.Config)
			c.ClusterVersion = minor(host.Version())
		}
		c.rollBackIfDue(host)
		c.saveScheduledSnapshot(host)
		actual.Pod.Stopped, actual.Pod.VolumeSize = runner.Stopped(host.Spec), runner.StandInVolume(host.Spec, *actual)
		actual.Pod.InService = host.Spec.Pod != nil && host.Spec.Pod.Serving && host.Spec.Fence == nil && c.Serving(host) && !host.Unready
	}
	if c.Serving(host) {
		host.Revision = c.Revision
		host.Relayed = host.Relayed && !c.Voting(host)
		listed := c.MemberOn(host)
		listed.Name, listed.ClientURL = cmp.Or(host.MemberName, host.Name), host.ClientURL
		actual.DataVersion = c.ClusterVersion.Series()
		host.awaitsQuorum = host.awaitsQuorum && !c.HasQuorum()
	}
	host.Node.GuardReady = host.Node.Guarded && host.Node.Ready && (c.Serving(host) || host.Rebootstrapped)
	if !host.Reporting {
		return
	}

	actual.CrashLooping, actual.Exits, actual.LastExit = false, host.EarlierExits, ""
	switch {
	case actual.Config == nil:
		actual.State = v1.StateAbsent
	case c.crashing(host):
		actual.State, actual.CrashLooping, actual.Exits, actual.LastExit = v1.StateStopped, true, 3, "exit status 1"
	case host.Killed:
		actual.State, actual.Exits, actual.LastExit = v1.StateStopped, 1, "signal: killed"
	case actual.Data == v1.DataLost || actual.Pod.Stopped || actual.Fenced || actual.Waiting != "":
		actual.State = v1.StateStopped
	default:
		actual.State = v1.StateRunning
	}
	if actual.State == v1.StateStopped && actual.Data == v1.DataPresent {
		actual.DataRevision = host.Revision
	}
	if actual.APIServer != nil {
		actual.APIServer.Ready = c.APIServerUp(host)
	}
	actual.Checks = nil
	for _, config := range host.Spec.Checks {
		result := v1.CheckResult{}
		if c.Preflight != nil {
			result = c.Preflight(host.Name, config)
		}
		result.Revision = config.Revision
		actual.Checks = append(actual.Checks, result)
	}
	if !host.ReportsLost {
		host.Status = *actual.DeepCopy()
	}
}

func (c *Cluster) readInstruction(host *Host) {
	if host.backlog == nil && runner.IsNew(host.Spec.Instruction, host.Actual) {
		host.backlog = host.Spec.Instruction
	}
	if !host.Late {
		c.handle(host, host.backlog)
		c.handle(host, host.Spec.Instruction)
		host.backlog = nil
	}
}

func (c *Cluster) handle(host *Host, in *v1.Instruction) {
	// The reply holds any error.
	if reply, _ := runner.Handle(context.Background(), driver{c, host}, in, host.Actual); reply != nil {
		host.Actual.Sequence, host.Actual.Outcome, host.Actual.Detail = reply.Sequence, reply.Outcome, reply.Detail
		if in.Task == v1.TaskRecover && reply.Outcome == v1.OutcomeDone && c.HasAgents {
			c.renewAgent(host)
		}
	}
}

// RestartOn stops the host's etcd, and starts it with config, even if etcd then fails.
func (c *Cluster) RestartOn(host *Host, config *v1.MemberConfig) {
	host.switchTo(config)
	host.upAt, host.awaitsQuorum = c.Now.Add(c.StartTime), true
}

func (c *Cluster) rollBackIfDue(host *Host) {
	switch {
	case host.rollbackTo == nil || c.Serving(host):
		host.rollbackTo = nil
	case !c.Now.Before(host.rollbackAt):
		if runner.CanRead(host.rollbackTo, host.Actual.DataVersion) == nil {
			c.RestartOn(host, host.rollbackTo)
			if host.Actual.Sequence == host.rollbackSequence {
				host.Actual.Outcome = v1.OutcomeFellBack
			}
		}
		host.rollbackTo = nil
	}
	host.Actual.Restarting = host.rollbackTo != nil
}
