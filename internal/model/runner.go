package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
		c.obey(host, host.backlog)
		c.obey(host, host.Spec.Instruction)
		host.backlog = nil
	}
}

func (c *Cluster) obey(host *Host, in *v1.Instruction) {
	truth := &host.Truth
	if !runner.IsNew(in, *truth) {
		return
	}
	outcome, detail := v1.OutcomeDone, ""
	if in.Task == v1.TaskNone {
		outcome = v1.OutcomeWithdrawn
	} else if err := c.carryOut(host, in); err != nil {
		outcome, detail = v1.OutcomeRefused, err.Error()
	} else if in.Task == v1.TaskSnapshot {
		if detail = fmt.Sprintf("snapshot-%d.db", in.Sequence); in.Bucket != nil {
			detail = in.Bucket.URL + "/" + detail
		}
	}
	truth.Sequence, truth.Outcome, truth.Detail = in.Sequence, outcome, detail
}

func (c *Cluster) carryOut(host *Host, in *v1.Instruction) error {
	if err := runner.Fits(in, host.Truth); err != nil {
		return err
	}
	if in.Bucket != nil && c.BucketFault != "" {
		return errors.New(c.BucketFault)
	}
	if in.Config != nil && c.Check != nil && in.FromRevision != in.Config.Revision {
		if result := c.Check(host.Name, *in.Config); result.Reason != "" {
			return errors.New(result.Message)
		}
	}
	switch in.Task {
	case v1.TaskFound:
		host.Truth.Config = in.Config
	case v1.TaskJoin:
		c.Join(host, in.MemberID, in.Config)
	case v1.TaskRestart:
		return c.restart(host, in)
	case v1.TaskRestartAPIServer:
		host.Truth.APIServer.Endpoints, host.Truth.APIServer.ReturnedAt = in.Endpoints, new(metav1.NewTime(c.Now))
	case v1.TaskRetire:
		*host = Host{Host: host.Host, Truth: v1.EtcdMemberStatus{
			Data: v1.DataNone, Incarnation: host.Truth.Incarnation, Address: host.Truth.Address, APIServer: host.Truth.APIServer,
		}}
	case v1.TaskSnapshot:
		if host.DiskFull {
			return errors.New("no space left on device")
		}
	}
	return nil
}

func (c *Cluster) restart(host *Host, in *v1.Instruction) error {
	if err := runner.OtherVotersAnswer(context.Background(), neighbours{c}, in, host.ClientURL); err != nil {
		return err
	}
	if err := runner.CanRead(in.Config, host.Truth.DataVersion); err != nil {
		return err
	}
	host.fallback = nil
	if in.FallBack && !c.SchedulesMembers {
		host.fallback, host.fallbackAt, host.fallbackOf = host.Truth.Config, c.Now.Add(in.Timeout.Duration), in.Sequence
	}
	if c.Leader == host.Truth.MemberID {
		c.Leader = ""
	}
	if manifest := host.Truth.Manifest; manifest != nil {
		manifest.CanFound = false
	}
	c.RestartOn(host, in.Config)
	return nil
}

// RestartOn stops the host's etcd, and starts it with config, whatever comes of that.
func (c *Cluster) RestartOn(host *Host, config *v1.MemberConfig) {
	host.switchTo(config)
	host.upAt, host.awaitsQuorum = c.Now.Add(c.StartTime), true
}

// neighbours are the members as a runner sees them, from which Unreachable hides none.
type neighbours struct{ *Cluster }

func (n neighbours) Observe(context.Context, []string) map[string]cluster.EndpointStatus {
	answers := map[string]cluster.EndpointStatus{}
	for _, host := range n.Hosts {
		inReach := *host
		inReach.Unreachable = false
		answers[host.ClientURL] = n.answer(&inReach)
	}
	return answers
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
