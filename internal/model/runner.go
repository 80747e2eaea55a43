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
	host.Truth.ClusterID, host.Truth.MemberID, host.Truth.Config = clusterID, id, config
	host.Truth.Data, host.Revision = v1.DataPresent, c.Revision
	if host.Truth.Address != "" {
		host.installManifest(config)
	}
}

// Join is a learner's first start. It gets no data if it crashes, or during a downgrade.
func (c *Cluster) Join(host *Host, id string, config *v1.MemberConfig) {
	host.Diverged, host.cached = false, cluster.Hash{}
	if c.StartMember(host, id, config); c.crashing(host) || c.DowngradeTo.Known() {
		host.Truth.Data = v1.DataNone
	}
}

// FallbackArmed reports whether the host's runner may yet undo its last restart.
func (h *Host) FallbackArmed() bool { return h.fallback != nil }

func (c *Cluster) runRunner(host *Host) {
	truth := &host.Truth
	if host.Reporting {
		c.readInstruction(host)
		if truth.Config != nil && truth.MemberID == "" && truth.Waiting == "" && !c.crashing(host) {
			c.StartMember(host, c.AddMember(host.PeerURL, false), truth.Config)
			c.ClusterVersion = minor(host.Version())
		}
		c.guardFallback(host)
		truth.Pod.Stopped, truth.Pod.VolumeSize = runner.Stopped(host.Spec), runner.StandInVolume(host.Spec, *truth)
		truth.Pod.InService = host.Spec.Pod != nil && host.Spec.Pod.Serving && c.Serving(host) && !host.Unready
	}
	if c.Serving(host) {
		host.Revision = c.Revision
		listed := c.MemberOn(host)
		listed.Name, listed.ClientURL = cmp.Or(host.MemberName, host.Name), host.ClientURL
		truth.DataVersion = c.ClusterVersion.Series()
		host.awaitsQuorum = host.awaitsQuorum && !c.HasQuorum()
	}
	host.Node.GuardReady = host.Node.Guarded && host.Node.Ready && (c.Serving(host) || host.Refounded)
	if !host.Reporting {
		return
	}

	truth.CrashLooping, truth.Exits, truth.LastExit = false, host.EarlierExits, ""
	switch {
	case truth.Config == nil:
		truth.State = v1.StateAbsent
	case c.crashing(host):
		truth.State, truth.CrashLooping, truth.Exits, truth.LastExit = v1.StateStopped, true, 3, "exit status 1"
	case host.Killed:
		truth.State, truth.Exits, truth.LastExit = v1.StateStopped, 1, "signal: killed"
	case truth.Data == v1.DataLost || truth.Pod.Stopped || truth.Waiting != "":
		truth.State = v1.StateStopped
	default:
		truth.State = v1.StateRunning
	}
	if truth.State == v1.StateStopped && truth.Data == v1.DataPresent {
		truth.DataRevision = host.Revision
	}
	if truth.APIServer != nil {
		truth.APIServer.Ready = c.APIServerUp(host)
	}
	truth.Checks = nil
	for _, config := range host.Spec.Checks {
		result := v1.CheckResult{}
		if c.Check != nil {
			result = c.Check(host.Name, config)
		}
		result.Revision = config.Revision
		truth.Checks = append(truth.Checks, result)
	}
	if !host.Unheard {
		host.Status = *truth.DeepCopy()
	}
}

func (c *Cluster) readInstruction(host *Host) {
	if host.backlog == nil && runner.IsNew(host.Spec.Instruction, host.Truth) {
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
	if reply, _ := runner.Handle(context.Background(), driver{c, host}, in, host.Truth); reply != nil {
		host.Truth.Sequence, host.Truth.Outcome, host.Truth.Detail = reply.Sequence, reply.Outcome, reply.Detail
	}
}

// RestartOn stops the host's etcd, and starts it with config, whatever comes of that.
func (c *Cluster) RestartOn(host *Host, config *v1.MemberConfig) {
	host.switchTo(config)
	host.upAt, host.awaitsQuorum = c.Now.Add(c.StartTime), true
}

func (c *Cluster) guardFallback(host *Host) {
	switch {
	case host.fallback == nil || c.Serving(host):
		host.fallback = nil
	case !c.Now.Before(host.fallbackAt):
		if runner.CanRead(host.fallback, host.Truth.DataVersion) == nil {
			c.RestartOn(host, host.fallback)
			if host.Truth.Sequence == host.fallbackOf {
				host.Truth.Outcome = v1.OutcomeFellBack
			}
		}
		host.fallback = nil
	}
	host.Truth.Restarting = host.fallback != nil
}
