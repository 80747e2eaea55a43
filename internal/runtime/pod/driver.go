package pod

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// rejection is an error that answers an instruction. After any other error, the instruction is tried again.
type rejection struct{ error }

func reject(err error) error {
	if err == nil {
		return nil
	}
	return rejection{err}
}

// transient is an error after which the instruction stays unanswered.
type transient struct{ cause error }

func (t transient) Error() string   { return t.cause.Error() }
func (t transient) Unwrap() []error { return []error{runner.ErrPending, t.cause} }

// retryUnlessRejected makes every error but a rejection wrap runner.ErrPending. Most errors here
// come from the API server, and say nothing about the instruction.
func retryUnlessRejected(err error) error {
	if rejected, is := errors.AsType[rejection](err); is {
		return rejected
	}
	if err == nil || errors.Is(err, runner.ErrPending) {
		return err
	}
	return transient{err}
}

// handleInstruction executes a new instruction, and notes the reply in the record.
func (m *member) handleInstruction(ctx context.Context) (answered bool, err error) {
	in, actual := m.spec.Instruction, m.identity()
	// The planner updates a joining member's peers without a new sequence number.
	if in != nil && !runner.IsNew(in, actual) && in.Task == v1.TaskJoin && in.MemberID == m.record.MemberID && !m.record.Served {
		m.record.Peers = in.Peers
	}

	reply, err := runner.Handle(ctx, driver{m}, in, actual)
	if reply != nil {
		m.record.Sequence, m.record.Outcome, m.record.Detail = reply.Sequence, reply.Outcome, reply.Detail
		return true, nil
	}
	if failed, is := errors.AsType[transient](err); is {
		return false, m.noteDenial(failed.cause)
	}
	if errors.Is(err, runner.ErrPending) {
		m.requeueWithin(waitInterval)
	}
	return false, nil
}

// driver is the runner.Driver of one slot. Apart from running Jobs, it changes only the record in
// memory. The reconcile then saves the record, and makes the slot's objects match it.
type driver struct{ m *member }

func (d driver) Admit(ctx context.Context, in *v1.Instruction) error {
	if d.m.record.Retired {
		return errors.New("the member was removed, and a removed member's name is never used again")
	}
	if in.Config != nil {
		if _, problems := podtemplate.Parse(in.Config.Template); len(problems) > 0 {
			return errors.New(plan.Describe(problems[:1]))
		}
		return retryUnlessRejected(d.m.admitCAs(ctx, in.Config))
	}
	return nil
}

func (d driver) Bootstrap(ctx context.Context, in *v1.Instruction) error {
	// A random token gives a cluster that is bootstrapped again other IDs.
	dataDir, token := d.m.newDataDir(in), rand.Text()
	if in.Bucket != nil {
		if err := d.m.restore(ctx, in, dataDir); err != nil {
			return retryUnlessRejected(err)
		}
		// Without a token, the member cannot bootstrap an empty cluster if the restored data is lost.
		token = ""
	}
	rec := &d.m.record
	rec.Config, rec.DataDir, rec.Token = in.Config, dataDir, token
	return nil
}

func (d driver) Join(_ context.Context, in *v1.Instruction) error {
	rec := &d.m.record
	rec.Config, rec.DataDir, rec.Peers = in.Config, d.m.newDataDir(in), in.Peers
	rec.ClusterID, rec.MemberID = in.ClusterID, in.MemberID
	return nil
}

func (d driver) Restart(ctx context.Context, in *v1.Instruction) error {
	if in.Defragment != nil {
		return retryUnlessRejected(d.m.beginDefragmentation(ctx, in))
	}
	return retryUnlessRejected(d.m.beginRestart(ctx, in))
}

func (driver) RestartAPIServer(context.Context, *v1.Instruction) error {
	return errors.New("a member that runs in a pod has no API server to restart")
}

func (d driver) Decommission(_ context.Context, in *v1.Instruction) error {
	d.m.record.Retired, d.m.record.Replaced, d.m.record.Restart = true, in.Recovery != nil, nil
	return nil
}

func (d driver) Snapshot(ctx context.Context, in *v1.Instruction) (location string, err error) {
	location, err = d.m.snapshot(ctx, in)
	return location, retryUnlessRejected(err)
}

// newDataDir returns a data directory that no earlier member on the volume has used.
func (m *member) newDataDir(in *v1.Instruction) string {
	return path.Join(volumeDir, strings.ToLower(fmt.Sprintf("%.8s-%d", m.record.Incarnation, in.Sequence)))
}

func (m *member) beginRestart(ctx context.Context, in *v1.Instruction) error {
	if m.pvc.DeletionTimestamp != nil {
		return reject(errors.New("the member's PVC is being deleted, so deleting its pod would delete its data"))
	}
	own, err := m.mayStop(ctx, in)
	if err != nil {
		return err
	}
	dataVersion := m.record.DataVersion
	if own.ClusterVersion.Known() {
		dataVersion = own.ClusterVersion.Series()
	}
	if err := runner.CanRead(in.Config, dataVersion); err != nil {
		return reject(err)
	}

	from, newer := m.record.Config, m.record.Newer
	if newer == nil {
		newer = from
	}
	if !runner.LowersMinor(newer, in.Config) {
		newer = nil
	}
	m.record.Config, m.record.Newer, m.record.DataVersion = in.Config, newer, dataVersion
	m.record.Restart = &restart{Instruction: *in, From: *from, Deadline: m.now.Add(restInterval)}
	if in.Timeout != nil {
		m.record.Restart.Deadline = m.now.Add(in.Timeout.Duration)
	}
	return nil
}

// mayStop counts no peer whose pod is being deleted, though that answers for a few seconds more.
func (m *member) mayStop(ctx context.Context, in *v1.Instruction) (own cluster.EndpointStatus, err error) {
	members, err := m.connectToEtcd(ctx)
	if err != nil {
		return own, err
	}
	defer members.Close()
	own = members.Probe(ctx, m.clientURL())

	var pods corev1.PodList
	if err := m.client.List(ctx, &pods, m.selection()...); err != nil {
		return own, err
	}
	staying := in.DeepCopy()
	for _, pod := range pods.Items {
		if s, is := m.slotNamed(pod.Labels[memberLabel]); is && pod.Labels[roleLabel] == roleMember && pod.DeletionTimestamp != nil {
			staying.Peers = slices.DeleteFunc(staying.Peers, func(peer v1.Peer) bool { return peer.PeerURL == s.peerURL() })
		}
	}
	return own, reject(runner.OtherVotersAnswer(ctx, members, staying, m.clientURL()))
}

func (m *member) connectToEtcd(ctx context.Context) (*etcd.Client, error) {
	secret, err := read[corev1.Secret](ctx, m.client, m.clusterKey, m.clientName())
	if err != nil {
		return nil, err
	}
	config, err := clientTLS(m.clusterKey, secret)
	if err != nil {
		return nil, fmt.Errorf("the Secret %s: %w", m.clientName(), err)
	}
	return etcd.NewClient(config), nil
}
