//go:build e2e

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestFailures upgrades from 3.5 to 3.7, and breaks something during each upgrade.
func TestFailures(t *testing.T) {
	const short, long = 40 * time.Second, 5 * time.Minute
	c := newCluster(t, 3, v35, allMembers)
	c.lab("etcd", v36, v37)
	// The first node stays up throughout, since kubeadm joins through it.
	first, renamed := c.nodes[0], c.nodes[2]
	second, _ := c.joiners()
	if manifest := renamed.read(etcdManifest); strings.Contains(manifest, "--name="+renamed.name+"\n") {
		rename := strings.NewReplacer("--name="+renamed.name+"\n", "--name=odd-one\n", renamed.name+"=https:", "odd-one=https:")
		renamed.replaceEtcd(etcdManifest, rename.Replace(manifest))
	}
	// Adoption restarts only the first and the newest member, which could start from an empty data directory.
	secondUntouched := c.untouched([]*node{second})
	c.adopt()
	untouched := c.untouched(c.nodes)

	c.scenario("MemberNamesMayDifferFromNodeNames", func(t *testing.T) {
		must.Check(t, renamed.hasFlag("name", "odd-one"))
		expect(t, "healthy", c.plan().Status.Healthy, "3/3")
		expect(t, "the member on "+renamed.name, get(c, namespace, renamed.name, &v1.EtcdMember{}).Status.MemberID, renamed.awaitQuorum().MemberID)
		must.Check(t, secondUntouched())
	})

	c.scenario("FlagMissingInTheTargetIsRefused", func(t *testing.T) {
		noStep := c.noNewStep()
		before := c.edit(toVersion(v36), flag("enable-v2", "false"))
		c.awaitStalled(v1.ReasonInvalidFlags, "enable-v2")
		c.edit(revertTo(before))
		c.awaitReady()
		must.Check(t, noStep())
		must.Check(t, untouched())
	})

	c.scenario("CrashIsRolledBack", func(t *testing.T) {
		c.loadCrashing(c.nodes, v36)
		manifests, kept := c.sameFile(c.nodes, etcdManifest), map[*node]func() error{}
		for _, n := range c.nodes {
			kept[n] = c.untouched([]*node{n})
		}
		finish := c.startTraffic()
		before := c.edit(toVersion(v36), toImage(crashingImages), memberTimeout(short))
		failed := c.awaitFirstManifestWith(crashingImage(v36))
		c.awaitStalled(v1.ReasonRolledBack, "told to crash")
		must.Check(t, manifests())
		c.expectAllOn(v35)
		expect(t, "API servers down", finish().mostDown, 0)
		for _, n := range c.running(failed) {
			must.Check(t, kept[n]())
		}
		expectText(t, c.kubeadmConfig().Data[clusterConfiguration], "imageTag: "+v35)
		c.edit(revertTo(before))
		c.awaitReady()
		c.awaitOnlyKubeadmManifests()
	})

	c.scenario("PowerLossMakesTheRolloutWait", func(t *testing.T) {
		first.makeLeader()
		ids, finish := first.memberIDs(), c.startTraffic()
		c.edit(toVersion(v36), memberTimeout(long))
		victim := c.awaitFirstManifestWith("etcd:" + v36)
		victim.cutPower()
		others := c.untouched(c.running())
		// The wait below proves nothing until a controller pod runs that could continue the rollout.
		c.eventually(func() error {
			return same("the controller is on the dead node", c.activeController().Spec.NodeName == victim.name, false)
		})
		c.eventually(func() error { return same("healthy", c.plan().Status.Healthy, "2/3") })
		c.throughout(3*aWhile, others)
		expect(t, "Stalled", isStalled(c.plan()), false)

		victim.boot()
		c.awaitReady()
		c.expectAllOn(v36)
		finish()
		expect(t, "member IDs", first.memberIDs(), ids)
		must.Check(t, renamed.hasFlag("name", "odd-one"))
	})

	c.scenario("CrashPastThePointOfNoReturnHalts", func(t *testing.T) {
		first.makeLeader()
		etcd := c.etcdBinary(v37)
		c.loadCrashing([]*node{first}, v37, etcd+"=/real-etcd")
		for _, n := range c.running(first) {
			c.lab("image", n.name, crashingImage(v37), etcd+"=/usr/local/bin/etcd")
		}
		finish := c.startTraffic()
		before := c.edit(toVersion(v37), toImage(crashingImages), memberTimeout(short))
		plan := c.awaitStalled(v1.ReasonHalted, stateDir+"/snapshots/")
		_, snapshot, _ := strings.Cut(plan.Status.Snapshot, ":")
		expectText(t, snapshot, stateDir+"/snapshots/")
		c.within(promptly, func() error {
			return same("the agent's log names the snapshot", strings.Contains(first.logs(), snapshot), true)
		})
		c.throughout(aWhile, c.noNewStep())
		for _, n := range c.nodes {
			expectText(t, n.read(etcdManifest), crashingImage(v37))
		}

		// Past the point of no return, the only fix is a working image of the new version.
		c.edit(toImage(before.Upgrade.Image), memberTimeout(long))
		c.awaitReady()
		c.expectAllOn(v37)
		finish()
		// kubeadm spelt these as experimental flags, which 3.7 no longer knows.
		c.expectAllWith("watch-progress-notify-interval", "5s")
		c.expectAllWith("feature-gates", "InitialCorruptCheck=true")
	})

	c.scenario("NodeDiesInMidRolloutAndIsRebuilt", func(t *testing.T) {
		first.makeLeader()
		ids, dead := first.memberIDs(), renamed.awaitQuorum().MemberID
		finish := c.startTraffic()
		// etcdplan keeps a restarting member for this long, which is enough time to notice that its node is dead.
		c.edit(flag(freeTextFlag, "rebuilt"), memberTimeout(150*time.Second))
		renamed.awaitManifestWith(freeTextFlag)
		renamed.cutPower()
		c.eventually(func() error { return same("healthy", c.plan().Status.Healthy, "2/3") })
		c.throughout(aWhile, func() error { return same("member IDs", first.memberIDs(), ids) })

		c.edit(replacing(dead))
		survivors := slices.DeleteFunc(ids, func(id string) bool { return id == dead })
		c.eventually(func() error { return same("member IDs", first.memberIDs(), survivors) })
		c.deleteNode(renamed)
		// kubeadm finds etcd through its mirror pods, which outlast their Node by a minute.
		c.kubectl("", "delete", "pods", "--all-namespaces", "--force", "--field-selector=spec.nodeName="+renamed.name)
		rebuilt := c.join(renamed.name)
		plan := c.awaitReady()
		c.expectAllWith(freeTextFlag, "rebuilt")
		finish()
		expect(t, "healthy", plan.Status.Healthy, "3/3")
		expect(t, "member IDs", first.memberIDs(), sorted(append(survivors, rebuilt.awaitQuorum().MemberID)))
		expect(t, "the dead ID is listed", slices.Contains(first.memberIDs(), dead), false)
	})
}

func (c *testCluster) awaitFirstManifestWith(text string) (first *node) {
	c.t.Helper()
	c.eventually(func() error {
		for _, first = range c.nodes {
			if first.hasInManifest(text) == nil {
				return nil
			}
		}
		return errors.New("no manifest holds " + text)
	})
	return first
}

// TestEmptiedFounder acts as another tool that deletes the initial member's data, and gives the member a manifest that
// bootstraps a new cluster.
func TestEmptiedFounder(t *testing.T) {
	// With all members listed, every API server would also read from the new, empty cluster.
	c := newCluster(t, 3, v36, loopback)
	initial, survivor := c.nodes[0], c.nodes[1]
	bootstrapManifest := initial.read(etcdManifest)
	c.adopt()
	// Otherwise the member may be removed for its lost data before the kubelet starts it again.
	c.edit(func(s *spec) { s.Replacement.Policy = v1.ReplaceManual })
	c.awaitReady()
	survivor.makeLeader()
	// The API server on the initial member's node would serve the empty cluster to the controller.
	initial.noAPI.Store(true)
	initial.sh(`rm "$1"`, apiServerManifest)
	c.eventually(func() error {
		return same("the API server beside the initial member", initial.containers(apiServerPods), nil)
	})

	id, others := initial.awaitQuorum().MemberID, c.untouched(c.running(initial))
	// The leader's heartbeat would crash the new cluster before it served anyone.
	initial.sh(`iptables -I INPUT -p tcp --dport 2380 -j REJECT`)
	initial.sh(`mv /var/lib/etcd/member /var/lib/etcd/lost; kill -KILL $(pgrep -f '^etcd .*--data-dir')`)
	initial.write(etcdManifest, bootstrapManifest)
	c.eventually(func() error {
		return same("the members that the initial member lists", len(initial.probe().Members), 1)
	})

	c.await(waitTimeout, v1.ReasonForeignCluster, initial.name)
	expect(t, "healthy", c.awaitStalled(v1.ReasonForeignCluster).Status.Healthy, "2/3")
	noStep := c.noNewStep()
	before := c.edit(flag(freeTextFlag, "would cost the quorum"))
	c.awaitStalled(v1.ReasonForeignCluster)
	c.throughout(aWhile, noStep)

	c.edit(revertTo(before), replacing(id))
	c.eventually(func() error {
		return same("the initial member is listed", slices.Contains(survivor.memberIDs(), id), false)
	})
	must.Check(t, others())
}
