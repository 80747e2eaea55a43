package pod

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runner"
)

// glanceFor keeps a question to a learner that may be stalled from using up the time in which a restart helps.
const glanceFor = 200 * time.Millisecond

// mayStall reports whether the pod is a new learner's first, and has only just started.
func (m *member) mayStall() bool {
	running := m.now.Sub(m.etcdState().State.Running.StartedAt.Time)
	return len(m.record.Peers) > 0 && !m.record.StallEnded && runner.RestartEndsStallSooner(running)
}

// endStall replaces the pod of a new learner that would otherwise stay silent for 7 s. It reports
// whether the learner has answered instead.
func (m *member) endStall(ctx context.Context, members *etcd.Client) (answered bool, err error) {
	glance, cancel := context.WithTimeout(ctx, glanceFor)
	defer cancel()
	// The metrics port serves meanwhile. The member's Service does not carry that port.
	metrics := net.JoinHostPort(m.pod.Status.PodIP, strconv.Itoa(metricsPort))
	caughtUp := m.pod.Status.PodIP != "" && members.ReadsThroughLeader(glance, "http://"+metrics)
	if !runner.Stalls(ctx, members, m.clientURL()) {
		return true, nil
	}
	if m.againWithin(glanceFor / 2); !caughtUp {
		return false, nil
	}
	m.record.StallEnded = true
	// It has no clients, so its pod need not wait for them to leave.
	err = m.client.Delete(ctx, m.pod, client.Preconditions{UID: &m.pod.UID}, client.GracePeriodSeconds(1))
	if err = client.IgnoreNotFound(err); err != nil {
		return false, fmt.Errorf("restarting the stalled learner: %w", err)
	}
	return false, nil
}
