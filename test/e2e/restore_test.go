//go:build e2e

package e2e

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

const snapshotFile = stateDir + "/recovery.db"

// TestRestoreAfterLostQuorum follows the manual's procedure for static pods.
func TestRestoreAfterLostQuorum(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith()
	n1, n2, n3 := c.nodes[0], c.nodes[1], c.nodes[2]

	var peers []string
	for _, n := range c.nodes {
		peers = append(peers, "--peer", n.name+"="+strings.TrimSuffix(n.etcdURL, "2379")+"2380")
	}
	older, expectOlderRestored := c.snapshotBetweenWrites("older")

	c.scenario("TwoNodesLoseTheirData", func(t *testing.T) {
		saved, expectRestored := c.snapshotBetweenWrites("disks")
		for _, n := range []*node{n2, n3} {
			n.sh(loseDisk)
		}
		n1.awaitNoQuorum()

		expectText(t, n1.restore(saved, peers...), "The member's old data is in the backup directory /var/lib/etcd/before-restore-")
		n2.restore(saved, peers...)
		n3.restore(saved, peers...)
		expectRestored(n1, n2, n3)

		untouched := c.untouched(c.nodes)
		expectText(t, n1.restore(saved, peers...), "Nothing changed")
		must.Check(t, untouched())
	})

	c.scenario("AnOlderSnapshotIsRestoredNext", func(t *testing.T) {
		served := n1.awaitQuorum().Revision
		n3.sh(loseDisk)
		for _, n := range c.nodes {
			n.restore(older, append(peers, "--force")...)
		}
		expectOlderRestored(n1, n2, n3)
		expect(t, "the revision has risen", n1.awaitQuorum().Revision > served, true)
	})

	c.scenario("ThePlanStillRollsOut", func(*testing.T) {
		c.edit(flag(freeTextFlag, "restored"))
		c.awaitReady()
		c.expectAllWith(freeTextFlag, "restored")
	})

	c.scenario("TwoNodesAreGone", func(*testing.T) {
		saved, expectRestored := c.snapshotBetweenWrites("nodes")
		n2.cutPower()
		n3.cutPower()
		n1.awaitNoQuorum()

		n1.restore(saved)
		for _, n := range []*node{n2, n3} {
			c.deleteNode(n)
			c.kubectl("", "-n", namespace, "delete", "etcdmember", n.name, "--ignore-not-found")
		}
		for _, n := range []*node{n2, n3} {
			// Wait for the old mirror pod to go, because `kubeadm join` would connect to its etcd.
			c.eventually(func() error { return c.isGone("kube-system", etcdPods+n.name, &corev1.Pod{}) })
		}
		expectRestored(n1, c.join("n4"), c.join("n5"))
	})
}

// TestPodsSnapshotOnTheirVolume saves snapshots on a member's volume. The kubelet creates the Job's directory, and
// etcd's user must be able to use that directory.
func TestPodsSnapshotOnTheirVolume(t *testing.T) {
	c := newPodCluster(t)
	store := s3server.StartSeaweedFS(t, hubAddress)
	c.createNamespace(t, "volume")
	c.putSecret("bucket", store.Secret())
	c.apply(inPods(oneMember, toVersion(v35), func(s *spec) { s.Snapshots.Schedule = v1.ScheduleNever }))
	c.awaitReady()
	n, dir := c.volumeOf(c.oldestMember())

	c.edit(toVersion(v36))
	kept := filepath.Base(c.awaitReady().Status.Snapshot)
	c.edit(toVersion(v37), uploadingTo(store.URL("etcd"), 5))
	c.awaitReady()
	expect(t, "objects", len(objectsIn(t, store)), 1)
	expect(t, "the volume's snapshots", strings.Fields(n.sh(`ls -A "$1"/snapshots`, dir)), []string{kept})
}

// snapshotBetweenWrites takes a snapshot between two writes. It also returns a check for use after the restore: the
// plan must be Ready on a new cluster, which has the first write and lacks the second.
func (c *testCluster) snapshotBetweenWrites(name string) (saved string, expectRestored func(voters ...*node)) {
	c.t.Helper()
	first, before, after := c.nodes[0], name+"-before", name+"-after"
	former := first.awaitQuorum().ClusterID
	c.kubectl("", "-n", "default", "create", "configmap", before, "--from-literal=key=value")
	members := etcd.NewClient(c.etcdTLS())
	defer members.Close()
	must.Check(c.t, members.Snapshot(context.Background(), first.etcdURL, func(stream io.Reader) error {
		content, err := io.ReadAll(stream)
		saved = string(content)
		return err
	}))
	c.kubectl("", "-n", "default", "create", "configmap", after)

	return saved, func(voters ...*node) {
		c.t.Helper()
		c.awaitVoters(voters...)
		restored := first.awaitQuorum().ClusterID
		expect(c.t, "the cluster has its former ID", restored == former, false)
		// The snapshot holds the old cluster's status, which already says Ready.
		c.eventually(func() error { return same("the plan's cluster", c.plan().Status.ClusterID, restored) })
		c.awaitReady()
		for _, n := range voters {
			c.eventually(n.query)
		}
		expect(c.t, "the write from before", get(c, "default", before, &corev1.ConfigMap{}).Data, map[string]string{"key": "value"})
		c.within(promptly, func() error { return c.isGone("default", after, &corev1.ConfigMap{}) })
		c.awaitOnlyKubeadmManifests()
	}
}

func (n *node) awaitNoQuorum() {
	n.c.t.Helper()
	n.c.within(promptly, func() error {
		if n.probe().HasQuorum {
			return errors.New(n.name + " still has a quorum")
		}
		return nil
	})
}

// restore copies the snapshot to the node, runs `etcdplan restore` there, and returns the output.
func (n *node) restore(saved string, flags ...string) string {
	n.c.t.Helper()
	n.write(snapshotFile, saved)
	command := must.Have(filepath.Abs(project + "/bin/etcdplan"))(n.c.t)
	return n.sh(`"$@"`, append([]string{command, "restore", snapshotFile}, flags...)...)
}
