package model

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// driver carries instructions out on one host of the model.
type driver struct {
	cluster *Cluster
	host    *Host
}

func (d driver) Admit(_ context.Context, in *v1.Instruction) error {
	c := d.cluster
	if in.Bucket != nil && c.BucketFault != "" {
		return errors.New(c.BucketFault)
	}
	if in.Config != nil {
		if err := d.host.admitCAs(in.Config.TrustedCAs); err != nil {
			return err
		}
	}
	if in.Config != nil && c.Preflight != nil && in.FromRevision != in.Config.Revision {
		if result := c.Preflight(d.host.Name, *in.Config); result.Reason != "" {
			return errors.New(result.Message)
		}
	}
	return nil
}

func (d driver) Bootstrap(_ context.Context, in *v1.Instruction) error {
	d.host.Actual.Config = in.Config
	return nil
}

func (d driver) Join(_ context.Context, in *v1.Instruction) error {
	d.cluster.Join(d.host, in.MemberID, in.Config)
	if in.ClusterID != d.cluster.ID {
		// The learner's cluster has been replaced, so no member gives it any data.
		d.host.Actual.ClusterID, d.host.Actual.Data = in.ClusterID, v1.DataNone
	}
	return nil
}

func (d driver) Restart(ctx context.Context, in *v1.Instruction) error {
	c, host := d.cluster, d.host
	if err := runner.OtherVotersAnswer(ctx, neighbours{c}, in, host.ClientURL); err != nil {
		return err
	}
	if err := runner.CanRead(in.Config, host.Actual.DataVersion); err != nil {
		return err
	}
	if in.Defragment != nil {
		if err := host.defragment(); err != nil {
			return err
		}
	}
	host.rollbackTo = nil
	if in.FallBack && !c.SchedulesMembers {
		host.rollbackTo, host.rollbackAt, host.rollbackSequence = host.Actual.Config, c.Now.Add(in.Timeout.Duration), in.Sequence
	}
	if c.Leader == host.Actual.MemberID {
		c.Leader = ""
	}
	if manifest := host.Actual.Manifest; manifest != nil {
		manifest.CanFound, manifest.InitialMembers = false, 1
	}
	c.RestartOn(host, in.Config)
	return nil
}

func (d driver) RestartAPIServer(_ context.Context, in *v1.Instruction) error {
	server := d.host.Actual.APIServer
	if in.TrustedCAs == nil {
		server.Endpoints = in.Endpoints
	} else if err := d.host.restartAPIServerWith(*in.TrustedCAs); err != nil {
		return err
	}
	server.TrustedCAs, _ = d.host.fileHolds()
	server.ReturnedAt, d.host.APIServerTrusts = new(metav1.NewTime(d.cluster.Now)), d.host.readCAs(server.TrustedCAs)
	return nil
}

func (d driver) Decommission(_ context.Context, in *v1.Instruction) error {
	if d.cluster.setAside(d.host, in.Recovery != nil); d.cluster.resumed && d.cluster.SchedulesMembers {
		// The place of a member in pods is never used twice.
		d.host.Leaving = true
	}
	return nil
}

func (d driver) Snapshot(_ context.Context, in *v1.Instruction) (string, error) {
	if d.host.DiskFull {
		return "", errors.New("no space left on device")
	}
	name := fmt.Sprintf("snapshot-%d.db", in.Sequence)
	if in.Bucket != nil {
		return in.Bucket.URL + "/" + name, nil
	}
	return name, nil
}

// neighbours probes the members as a runner does. A member that is Unreachable for the controller still answers a runner.
type neighbours struct{ *Cluster }

func (n neighbours) Observe(context.Context, []string) map[string]cluster.EndpointStatus {
	statuses := map[string]cluster.EndpointStatus{}
	for _, host := range n.Hosts {
		inReach := *host
		inReach.Unreachable = false
		statuses[host.ClientURL] = n.statusOf(&inReach)
	}
	return statuses
}
