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
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

var errNotYet = errors.New("the instruction is being carried out")

// refusal is an answer. Any other error leaves the instruction to be tried again.
type refusal struct{ error }

func refuse(err error) error {
	if err == nil {
		return nil
	}
	return refusal{err}
}

// obey deals with an instruction once. Apart from Jobs, it changes only the record.
func (m *member) obey(ctx context.Context) (answered bool, err error) {
	in := m.spec.Instruction
	if !runner.IsNew(in, m.identity()) {
		if in != nil && in.Task == v1.TaskJoin && in.MemberID == m.record.MemberID && !m.record.Served {
			m.record.Peers = in.Peers
		}
		return false, nil
	}

	outcome, detail := v1.OutcomeWithdrawn, ""
	if in.Task != v1.TaskNone {
		outcome = v1.OutcomeDone
		detail, err = m.carryOut(ctx, in)
	}
	if refused, is := errors.AsType[refusal](err); is {
		outcome, detail = v1.OutcomeRefused, logs.PlainText(refused.Error())
	} else if errors.Is(err, errNotYet) {
		m.againWithin(waitInterval)
		return false, nil
	} else if err != nil {
		return false, m.noteRefusal(err)
	}
	m.record.Sequence, m.record.Outcome, m.record.Detail = in.Sequence, outcome, detail
	return true, nil
}

func (m *member) carryOut(ctx context.Context, in *v1.Instruction) (detail string, err error) {
	if m.record.Retired {
		return "", refuse(errors.New("its member was removed, and a slot is used only once"))
	}
	if err := runner.Fits(in, m.identity()); err != nil {
		return "", refuse(err)
	}
	if in.Config != nil {
		if _, problems := podtemplate.Parse(in.Config.Template); len(problems) > 0 {
			return "", refuse(errors.New(plan.Describe(problems[:1])))
		}
	}

	dataDir := path.Join(volumeDir, strings.ToLower(fmt.Sprintf("%.8s-%d", m.record.Incarnation, in.Sequence)))
	switch in.Task {
	case v1.TaskFound:
		if in.Bucket != nil {
			if err := m.restore(ctx, in, dataDir); err != nil {
				return "", err
			}
		}
		// A random token gives a cluster that is founded again other IDs.
		m.record.Config, m.record.DataDir, m.record.Token = in.Config, dataDir, rand.Text()
		if in.Bucket != nil {
			// It has its data, and must not found an empty cluster without.
			m.record.Token = ""
		}
	case v1.TaskJoin:
		m.record.Config, m.record.DataDir, m.record.Peers = in.Config, dataDir, in.Peers
		m.record.ClusterID, m.record.MemberID = in.ClusterID, in.MemberID
	case v1.TaskRestart:
		return "", m.beginRestart(ctx, in)
	case v1.TaskRetire:
		m.record.Retired, m.record.Restart = true, nil
	default:
		return m.snapshot(ctx, in)
	}
	return "", nil
}

func (m *member) beginRestart(ctx context.Context, in *v1.Instruction) error {
	if m.claim.DeletionTimestamp != nil {
		return refuse(errors.New("its volume is being deleted, and would go with its pod"))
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
		return refuse(err)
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
	own = members.Ask(ctx, m.clientURL())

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
	return own, refuse(runner.OtherVotersAnswer(ctx, members, staying, m.clientURL()))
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
