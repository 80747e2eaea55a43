package members

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

const smallQuota = 16 << 20

// curedCluster is a real cluster with the real drivers. The test plays the agents' part in restarts.
type curedCluster struct {
	*testCluster
	version string
	writer  *clientv3.Client

	mu     sync.Mutex
	agents map[*member]*cure.Agent
	states map[*member]cure.State
	// orders lets the test's goroutine carry out the restarts.
	orders chan func()
}

func newCuredCluster(t *testing.T, version string, size int) *curedCluster {
	// etcd checks the quota against its last commit. Between two timed commits, a fast writer would add megabytes.
	const commitEachWrite = "--backend-batch-limit=1"
	c := &curedCluster{testCluster: newCluster(t, steadyLeader, commitEachWrite), version: version, agents: map[*member]*cure.Agent{}, states: map[*member]cure.State{}, orders: make(chan func(), 8)}
	for range size {
		c.newSmallMember()
	}
	c.bootstrap(version, size)
	c.writer = c.root(c.members[0])
	return c
}

func (c *curedCluster) newSmallMember() *member {
	m := c.newMember()
	m.flags, c.agents[m] = []string{fmt.Sprint("--quota-backend-bytes=", smallQuota)}, &cure.Agent{Managed: true, Room: 1 << 30}
	return m
}

func (c *curedCluster) access(m *member) cure.Access {
	return cure.Access{Etcd: c.client(c.credentials("agent")), ClientURLs: append([]string{m.clientURL}, c.clientURLs()...), Ask: c.ask}
}

func (c *curedCluster) ask(_ context.Context, peer v1.Peer, request cure.Request) (cure.Agent, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for m, agent := range c.agents {
		if m.peerURLs != peer.PeerURL {
			continue
		}
		if agent.MemberID = peer.ID; request.Release {
			agent.HeldBy = ""
		} else if request.Holder != "" {
			agent.HeldBy = request.Holder
		}
		if order := request.Order; order != nil && order.ID != agent.Answer.ID {
			agent.Answer.ID, agent.Busy, agent.Restarting = order.ID, true, true
			c.orders <- func() { c.restart(m, *order) }
		}
		return *agent, nil
	}
	return cure.Agent{}, errors.New("no agent")
}

func (c *curedCluster) restart(m *member, order cure.Order) {
	if m.process.Stop(time.Second); order.Defragment != nil {
		must.Check(c.t, datadir.Defragment(c.context(), m.dataDir))
	} else {
		m.flags = []string{fmt.Sprint("--quota-backend-bytes=", order.Quota)}
	}
	c.startAgain(m)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agents[m].Busy, c.agents[m].Restarting = false, false
}

func (c *curedCluster) startAgain(m *member) {
	c.start(m, c.version, "--initial-cluster-state=existing", "--initial-cluster="+m.name+"="+m.peerURLs)
	c.await(m, "serves again", func(a cluster.EndpointStatus) bool { return a.HasQuorum || (a.Learner && a.Leader != "") })
}

// drive runs a member's driver as its agent does, until kill is called.
func (c *curedCluster) drive(m *member) (kill func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	driver := &cure.Driver{Access: c.access(m), Self: c.serving(m).MemberID, Log: funcr.New(func(_, line string) { c.t.Log(m.name, line) }, funcr.Options{})}
	driver.Save = func(state cure.State) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.states[m] = state
	}
	var driving sync.WaitGroup
	driving.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
			driver.Run(ctx)
		}
	})
	kill = func() {
		cancel()
		driving.Wait()
	}
	c.t.Cleanup(kill)
	return kill
}

// awaitState carries out orders until some driver's state fits.
func (c *curedCluster) awaitState(what string, fits func(cure.State) bool) (found cure.State) {
	c.t.Helper()
	c.serveOrdersUntil(what, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, found = range c.states {
			if fits(found) {
				return true
			}
		}
		return false
	})
	return found
}

func (c *curedCluster) serveOrdersUntil(what string, holds func() bool) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		select {
		case restart := <-c.orders:
			restart()
		default:
		}
		return holds()
	})
}

func (c *curedCluster) awaitReport(since time.Time) string {
	c.t.Helper()
	state := c.awaitState("a cure is reported", func(s cure.State) bool {
		return s.Memory.Report != nil && s.Memory.BeganAt.IsZero() && !s.Memory.DisarmedAt.Before(since)
	})
	for _, m := range c.members {
		if alarms := c.probe(m).Alarms; len(alarms) > 0 {
			c.t.Fatalf("%s still has %v", m.name, alarms)
		}
	}
	must.Have(c.writer.Put(c.context(), "after", "the cure"))(c.t)
	return state.Memory.Report.Summary
}

// fill writes to this many keys in turn until etcd raises NOSPACE.
func (c *curedCluster) fill(keys int64) (written int64) {
	written = fill.UntilNoSpace(c.t, c.writer, "/registry/events/", keys)
	c.await(c.members[0], "has the alarm", func(a cluster.EndpointStatus) bool { return len(a.Alarms) > 0 })
	return written
}

func TestTheCureOfNoSpace(t *testing.T) {
	t.Parallel()
	onEach(t, []string{v35, v36, v37}, func(t *testing.T, version string) {
		t.Parallel()
		c := newCuredCluster(t, version, 3)
		c.fill(fill.FewKeys)
		full, leader := c.serving(c.members[0]).Revision, c.members[c.leader()]
		watch := c.writer.Watch(t.Context(), "after", clientv3.WithRev(full))
		streaming, endStream := context.WithCancel(t.Context())
		defer endStream()
		// A window that grows could take the whole database, and so end the stream.
		stream := must.Have(c.root(leader, grpc.WithStaticStreamWindowSize(64<<10)).Snapshot(streaming))(t)
		must.Have(io.ReadFull(stream, make([]byte, 1)))(t)
		var kills []func()
		for _, m := range c.members {
			kills = append(kills, c.drive(m))
		}

		c.awaitState("the cure waits for the leader's stream", func(s cure.State) bool {
			return len(s.Memory.Attempts) == 2 && strings.Contains(s.Message, "snapshot stream")
		})
		// The next drivers know nothing of the first one's work.
		for _, kill := range kills {
			kill()
		}
		endStream()
		must.Check(t, stream.Close())
		for _, m := range c.members {
			kills = append(kills, c.drive(m))
		}
		mentions(t, "the report", c.awaitReport(time.Time{}), "defragmented "+leader.name+", and disarmed", "of its quota of 16 MiB")
		if events := (<-watch).Events; len(events) != 1 {
			t.Errorf("a watch from before the cure has %d events", len(events))
		}
		must.Have(c.writer.Get(c.context(), "any", clientv3.WithRev(full-10)))(t)

		// Now the current keys fill the database.
		for _, kill := range kills {
			kill()
		}
		must.Have(c.writer.Compact(c.context(), full, clientv3.WithCompactPhysical()))(t)
		for _, m := range c.members {
			must.Have(c.writer.Defragment(c.context(), m.clientURL))(t)
		}
		keys := c.fill(1 << 20)
		for _, m := range c.members {
			c.drive(m)
		}
		state := c.awaitState("the keys do not fit", func(s cure.State) bool { return strings.Contains(s.Message, "largest prefixes") })
		mentions(t, "the state", state.Reason+state.Message, cure.ReasonDataTooLarge, "/registry/events/ (1", "`etcdplan quota 32MiB`")

		began, ended := time.Now(), make(chan error, 1)
		go func() {
			_, err := cure.Raise(c.context(), new(c.access(c.members[1])), 2*smallQuota, t.Logf)
			ended <- err
		}()
		c.serveOrdersUntil("the quota is raised", func() bool { return len(ended) > 0 })
		must.Check(t, <-ended)
		mentions(t, "the report", c.awaitReport(began), "of its quota of 32 MiB")
		if count := must.Have(c.writer.Get(c.context(), "/registry/", clientv3.WithPrefix(), clientv3.WithCountOnly()))(t).Count; count < keys {
			t.Errorf("%d of %d keys are left", count, keys)
		}
	})
}

func TestTheCureWithALearnerAndAMemberThatIsDown(t *testing.T) {
	t.Parallel()
	c := newCuredCluster(t, v36, 3)
	learner, away := c.newSmallMember(), c.members[2]
	c.join(learner, v36)
	c.fill(fill.FewKeys)
	revision := c.serving(c.members[0]).Revision
	c.await(away, "has every write", func(a cluster.EndpointStatus) bool { return a.Revision >= revision })
	away.process.Stop(time.Second)
	c.drive(c.members[0])
	c.drive(c.members[1])
	mentions(t, "the report", c.awaitReport(time.Time{}), learner.name, "left out m3")

	began := time.Now()
	c.startAgain(away)
	c.drive(away)
	// The member's full file raises the alarm again, at this write or while the member catches up. More writes would
	// fill the other members too.
	if _, err := c.writer.Put(c.context(), "key", strings.Repeat("x", 1400<<10)); !errors.Is(err, rpctypes.ErrNoSpace) {
		must.Check(t, err)
	}
	mentions(t, "the report", c.awaitReport(began), "defragmented m3,")
}
