//go:build e2e

package flux

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

const writeInterval = 50 * time.Millisecond

// cluster is the etcd cluster of one plan, with a writer.
type cluster struct {
	*env
	key        types.NamespacedName
	writer     *rehearsal.Writer
	seenEvents int
}

func (e *env) cluster(namespace string) *cluster {
	c := &cluster{env: e, key: types.NamespacedName{Namespace: namespace, Name: "control-plane"}}
	c.writer = rehearsal.NewWriter(e.etcdTLS, func() []string { return e.runtime.Endpoints(c.key) })
	return c
}

// underWriter runs body while the writer writes, and then reads back every write that was ever acknowledged.
func (c *cluster) underWriter(body func()) {
	finish := c.writer.Start(writeInterval)
	defer func() {
		writes := finish(context.Background())
		c.t.Logf("%s: %d writes acknowledged, %d failed, %d lost", c.key, writes.Acknowledged, writes.Failed, writes.Lost)
		if writes.Lost > 0 || !writes.ReadBack {
			c.t.Errorf("not every acknowledged write was read back: %+v", writes)
		}
	}()
	body()
	c.awaitWrite()
}

func (c *cluster) awaitWrite() {
	c.t.Helper()
	before := c.writer.Figures().Acknowledged
	c.eventually("a write", func() bool { return c.writer.Figures().Acknowledged > before })
}

func (c *cluster) plan() *v1.EtcdLifecyclePlan {
	c.t.Helper()
	plan := &v1.EtcdLifecyclePlan{}
	must.Check(c.t, c.client.Get(c.t.Context(), c.key, plan))
	return plan
}

// awaitReason returns the first revision after since that has the reason, and the plan's current spec.
func (c *cluster) awaitReason(since int64, reason, part string) revision {
	c.t.Helper()
	plan := c.plan()
	return c.await(reason+" "+part, c.key, since, func(r revision) bool {
		current := r.GetUID() == plan.UID && r.GetGeneration() == plan.Generation
		return current && r.observed() && r.ready().Reason == reason && strings.Contains(r.ready().Message, part)
	})
}

// versions returns the sorted versions of the voters. It calls etcd directly, without the controller.
func (c *cluster) versions() []string {
	c.t.Helper()
	members := etcd.NewClient(c.etcdTLS)
	defer members.Close()
	var versions []string
	for _, url := range c.runtime.Endpoints(c.key) {
		c.eventually("an answer from "+url, func() bool {
			answer := members.Probe(c.t.Context(), url)
			if answer.HasQuorum {
				versions = append(versions, answer.Version.String())
			}
			return answer.HasQuorum
		})
	}
	slices.Sort(versions)
	return versions
}

// expectSteps checks the steps since the last call. It ignores MoveLeader, which depends on which member leads.
func (c *cluster) expectSteps(want string) {
	c.t.Helper()
	events := c.recorded()
	var taken []string
	for _, event := range events[c.seenEvents:] {
		if event.Plan == c.key && event.Step != nil && event.Step.Action != v1.ActionMoveLeader {
			taken = append(taken, string(event.Step.Action))
		}
	}
	c.seenEvents = len(events)
	c.expect("steps", strings.Join(taken, " "), want)
}
