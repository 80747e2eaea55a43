//go:build e2e

package e2e

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

const existingClusterFlag = "--initial-cluster-state=existing"

// TestAfterKubeadmUpgrade adopts a cluster that kubeadm has upgraded. The upgrade leaves a manifest on every node that
// would bootstrap a new cluster from an empty data directory.
func TestAfterKubeadmUpgrade(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.kubeadmUpgrade()
	for _, n := range c.nodes {
		expect(t, "the manifest on "+n.name+" could bootstrap a new cluster", n.hasInManifest(existingClusterFlag) != nil, true)
	}
	c.install()

	c.scenario("AdoptionRestartsEachMemberOnce", func(t *testing.T) {
		plan := c.importPlan()
		expectText(t, plan, "restarts etcd once on "+strings.Join(names(c.nodes), " "))
		ids, kept := c.nodes[0].memberIDs(), c.sameContainers(c.nodes, apiServerPods)
		finish := c.startTraffic()
		c.kubectl(plan, "apply", "-f", "-")
		c.awaitReady()
		c.expectAllWith("initial-cluster-state", "existing")
		observed := finish()
		t.Logf("%+v", observed)

		expect(t, "API servers down", observed.mostDown, 0)
		expect(t, "member IDs", c.nodes[0].memberIDs(), ids)
		c.expectSteps("Adopt Restart Restart Restart")
		expectText(t, c.kubeadmConfig().Data[clusterConfiguration], "initial-cluster-state")
		must.Check(t, kept())
	})

	c.scenario("AnEmptiedMemberFoundsNothing", func(t *testing.T) {
		emptied := c.nodes[2]
		c.nodes[0].makeLeader()
		lost := emptied.awaitQuorum().MemberID
		// Otherwise the member may be removed before the kubelet starts it again.
		before := c.edit(func(s *spec) { s.Replacement.Policy = v1.ReplaceManual })
		c.awaitReady()

		emptied.noAPI.Store(true)
		emptied.sh(`mv /var/lib/etcd/member /var/lib/etcd/lost; kill -KILL $(pgrep -f '^etcd .*--data-dir')`)
		c.eventually(func() error {
			return mentions(emptied.sh(`cat /var/log/pods/kube-system_etcd-*/etcd/*.log 2>/dev/null | grep fatal || true`), "cannot fetch cluster info")
		})
		emptied.sh(`test ! -e /var/lib/etcd/member/wal`)
		expect(t, "the emptied member answers", emptied.probe().Error == "", false)

		c.edit(revertTo(before), replacing(lost))
		c.awaitRemoved(lost)
		c.awaitVoters(c.nodes...)
		c.awaitReady()
	})
}
