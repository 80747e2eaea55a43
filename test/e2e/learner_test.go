//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// gaveUpAnnouncing is what a learner logs once it has stalled for the whole 7 s.
const gaveUpAnnouncing = "failed to publish local member to cluster through raft"

// joinUntilOneStalls adds members until join reports that its learner was restarted. About half of all learners stall,
// so the test reaches the limit only if etcdplan never ends a stall.
func (c *testCluster) joinUntilOneStalls(join func() (restarted bool, log string)) {
	c.t.Helper()
	const least, most = 6, 16
	for joins, stalls := 0, 0; joins < least || stalls == 0; joins++ {
		if joins == most {
			c.t.Fatalf("none of %d learners was restarted", most)
		}
		c.forgetEvents()
		restarted, log := join()
		if restarted {
			stalls++
		}
		c.t.Logf("from AddLearner to Promote: %s; restarted: %t", c.between(v1.ActionAddLearner, v1.ActionPromote).Round(100*time.Millisecond), restarted)
		expect(c.t, "a learner waited its stall out", strings.Contains(log, gaveUpAnnouncing), false)
	}
}

func (c *testCluster) between(first, second v1.Action) (took time.Duration) {
	c.t.Helper()
	c.within(promptly, func() error {
		steps := c.steps()
		index := func(action v1.Action) int {
			return slices.IndexFunc(steps, func(step corev1.Event) bool { return step.Reason == string(action) })
		}
		found := index(first) >= 0 && index(second) >= 0
		if found {
			took = timeOf(steps[index(second)]).Sub(timeOf(steps[index(first)]))
		}
		return same("both steps have their Events", found, true)
	})
	return took
}

func TestAStalledLearnerInAStaticPodIsRestarted(t *testing.T) {
	c := newCluster(t, 3, v36, allMembers)
	c.adopt()
	// Shorten the wait for a disk that mounts late, since this test has no such disk.
	c.edit(func(s *spec) { s.Replacement.UnhealthyFor = &metav1.Duration{Duration: time.Second} })
	n := c.nodes[2]
	restarts := func() int { return strings.Count(n.logs(), "the learner has caught up, but serves nobody") }

	c.joinUntilOneStalls(func() (bool, string) {
		before, lost := restarts(), n.awaitQuorum().MemberID
		n.sh(loseDisk)
		c.awaitRemoved(lost)
		c.awaitVoters(c.nodes...)
		// The new member restarts once more before the plan is Ready, and the kubelet then deletes this log.
		log := n.sh(`cat /var/log/pods/kube-system_etcd-*/etcd/*.log`)
		c.awaitReady()
		return restarts() > before, log
	})
}

func TestPodsRestartAStalledLearner(t *testing.T) {
	c := newPodCluster(t)
	c.createNamespace(t, "learner")
	c.apply(inPods(oneMember))
	c.awaitReady()
	defer c.startWriting()()

	c.joinUntilOneStalls(func() (restarted bool, log string) {
		c.edit(members(1))
		c.awaitReady()
		earlier := c.memberPods()
		c.edit(members(2))
		c.awaitReady()
		for name, pod := range c.memberPods() {
			if _, known := earlier[name]; !known {
				restarted, log = pod.Status.ContainerStatuses[0].RestartCount > 0, c.kubectlInNamespace("logs", pod.Name)
			}
		}
		return restarted, log
	})
}
