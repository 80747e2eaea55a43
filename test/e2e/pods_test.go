//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

func (c *testCluster) minAvailable() int {
	c.t.Helper()
	return get(c, c.key.Namespace, c.key.Name, &policyv1.PodDisruptionBudget{}).Spec.MinAvailable.IntValue()
}

func (c *testCluster) expectOneOnEachNode() {
	c.t.Helper()
	var nodes []string
	for _, pod := range c.memberPods() {
		nodes = append(nodes, pod.Spec.NodeName)
	}
	expect(c.t, "the members' nodes", sorted(nodes), names(c.workers))
}

func (c *testCluster) expectRetired(member string) {
	c.t.Helper()
	expect(c.t, "the label on the PVC "+member, c.pvc(member).Labels["etcdplan.dev/retired"], "true")
	n, dir := c.volumeOf(member)
	n.sh(`ls "$1"/*/member/snap/db`, dir)
}

func (c *testCluster) evict(member string) error {
	eviction := fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "%s-0"}}`, member)
	_, err := c.tryKubectl(eviction, "create", "-f", "-", "--raw", fmt.Sprintf("/api/v1/namespaces/%s/pods/%s-0/eviction", c.key.Namespace, member))
	return err
}

func TestPodsThroughChanges(t *testing.T) {
	c := newPodCluster(t)
	store := s3server.StartSeaweedFS(t, hubAddress)
	c.createNamespace(t, "changes")

	c.scenario("Create", func(t *testing.T) {
		c.apply(inPods(toVersion(v35)))
		expect(t, "warnings", c.awaitReady().Status.Warnings, nil)
		c.expectSteps("CreateCluster AddLearner Promote AddLearner Promote")
		c.awaitPods(3, v35)
		c.expectOneOnEachNode()
		expect(t, "minAvailable", c.minAvailable(), 2)

		anonymous := c.asApplication()
		anonymous.Certificates = nil
		stranger := etcd.NewClient(anonymous)
		defer stranger.Close()
		expect(t, "a client with no certificate is served", stranger.Probe(t.Context(), c.clientServiceURL()).Error == "", false)
		c.expectPeersOnly()
		expectText(t, c.run("bin/etcdplan", "usage", "--namespace="+c.key.Namespace, "--plan="+c.key.Name), "Current keys and values", "of the quota of 2.0 GiB")
	})

	c.scenario("Grow", func(t *testing.T) {
		undisturbed := c.memberPods()
		c.editWithoutPause(members(5))
		c.awaitPods(5, v35)
		for name, pod := range undisturbed {
			expect(t, "the pod of "+name, c.memberPods()[name].UID, pod.UID)
		}
		expect(t, "minAvailable", c.minAvailable(), 3)
	})

	c.scenario("EvictionsStopAtTheQuorum", func(t *testing.T) {
		finish := c.startWriting()
		c.kubectl("", append([]string{"cordon"}, names(c.allNodes())...)...)
		evicted := 0
		for member := range c.memberPods() {
			if c.evict(member) == nil {
				evicted++
			}
		}
		expect(t, "evictions", evicted, 2)
		c.awaitWaiting(v1.ReasonQuorumAtRisk, "cannot start")
		c.kubectl("", append([]string{"uncordon"}, names(c.allNodes())...)...)
		c.awaitReady()
		finish()
	})

	c.scenario("Shrink", func(*testing.T) {
		before := c.memberPods()
		c.editWithoutPause(members(3))
		c.expectSteps("RemoveMember RemoveMember")
		c.awaitPods(3, v35)
		c.expectOneOnEachNode()
		for name := range before {
			if _, stays := c.memberPods()[name]; !stays {
				c.expectRetired(name)
			}
		}
	})

	c.scenario("UpgradeWaitsForItsSnapshot", func(*testing.T) {
		undisturbed := c.samePods()
		c.edit(toVersion(v37), uploadingTo(store.URL("etcd"), 1))
		c.awaitWaiting(v1.ReasonSnapshotFailed, "there is no Secret bucket")

		wrong := store.Secret()
		wrong["AWS_SECRET_ACCESS_KEY"] = "not-the-key"
		c.putSecret("bucket", wrong)
		c.awaitWaiting(v1.ReasonSnapshotFailed, "AWS_SECRET_ACCESS_KEY")
		must.Check(c.t, undisturbed())
		c.edit(toVersion(v35))
		c.awaitReady()
	})

	c.scenario("Upgrade", func(t *testing.T) {
		c.putSecret("bucket", store.Secret())
		location := c.editWithoutPause(toVersion(v37)).Status.Snapshot
		c.expectSteps("Snapshot Restart Restart Restart Snapshot Restart Restart Restart")
		c.awaitPods(3, v37)
		objects := objectsIn(t, store)
		expect(t, "snapshots kept", len(objects), 1)
		expect(t, "status.snapshot", location, store.URL(objects[0]))
	})

	c.scenario("Template", func(t *testing.T) {
		c.editWithoutPause(flag(freeTextFlag, "$(PATH) $$"), template(`{"metadata": {"labels": {"team": "shop"}},
			"spec": {"containers": [{"name": "etcd", "resources": {"limits": {"memory": "300Mi"}, "requests": {"cpu": "20m"}}}]}}`))
		c.expectSteps("Restart Restart Restart")
		for _, pod := range c.memberPods() {
			expect(t, "the label and the limit", pod.Labels["team"]+" "+pod.Spec.Containers[0].Resources.Limits.Memory().String(), "shop 300Mi")
		}
		must.Check(t, c.workers[0].hasFlag(freeTextFlag, "$(PATH) $$"))
	})

	c.scenario("ReplaceTheLeader", func(t *testing.T) {
		status := c.plan().Status
		leader := status.Members[slices.IndexFunc(status.Members, func(m v1.MemberStatus) bool { return m.Leader })]
		c.editWithoutPause(replacing(leader.ID))
		c.expectSteps("AddLearner Promote MoveLeader RemoveMember")
		c.awaitPods(3, v37)
		c.expectOneOnEachNode()
		c.expectRetired(leader.Name)
		for name, status := range c.probePods() {
			expect(t, name+" has the removed ID", status.MemberID == leader.ID, false)
		}
	})

	c.scenario("Storage", func(t *testing.T) {
		undisturbed := c.samePods()
		c.edit(storage("4Gi", growingClass))
		c.awaitStalled(v1.ReasonInvalidPlan, "spec.pods.storage.size", "cannot shrink")
		c.edit(storage("12Gi", growingClass))
		c.awaitReady()
		for name := range c.memberPods() {
			c.within(promptly, func() error {
				return same("the PVC "+name, c.pvc(name).Spec.Resources.Requests.Storage().String(), "12Gi")
			})
		}
		must.Check(t, undisturbed())
	})
}

func TestPodsThroughFailures(t *testing.T) {
	c := newPodCluster(t)
	c.createNamespace(t, "failures")
	c.apply(inPods())
	clusterID := c.awaitReady().Status.ClusterID
	expectHealthy := func() {
		c.t.Helper()
		c.awaitPods(3, v36)
		c.eventually(func() error { return reports(c.plan(), v1.ReasonReconciled) })
		expect(c.t, "the cluster's ID", c.plan().Status.ClusterID, clusterID)
	}

	c.scenario("AtRestNothingIsWritten", func(*testing.T) {
		versions := func() string {
			return c.kubectlInNamespace("get", "etcdlifecycleplans,etcdjournals,etcdmembers,configmaps,secrets,services,statefulsets,persistentvolumeclaims,poddisruptionbudgets,pods",
				"-o", "custom-columns=:.kind,:.metadata.name,:.metadata.resourceVersion")
		}
		before := versions()
		c.within(promptly, func() error {
			earlier := before
			c.throughout(aWhile/2, func() error { return reports(c.plan(), v1.ReasonReconciled) })
			before = versions()
			return same("versions", before, earlier)
		})
		// A new controller pod reconciles everything from the start, as it would after an upgrade.
		c.stopController()()
		c.activeController()
		c.throughout(3*aWhile, func() error { return same("versions", versions(), before) })
	})

	c.scenario("TwoDrainsAtOnce", func(t *testing.T) {
		finish := c.startWriting()
		var draining sync.WaitGroup
		results := make([]error, 2)
		for i, n := range c.workers[:2] {
			draining.Go(func() { _, results[i] = execute("", "kubectl", "drain", n.name, "--timeout=20s") })
		}
		draining.Wait()
		held := slices.DeleteFunc(results, func(err error) bool { return err == nil })
		if len(held) != 1 {
			t.Fatalf("want one drain to be held, got %v", held)
		}
		expectText(t, held[0].Error(), "disruption budget")
		c.kubectl("", append([]string{"uncordon"}, names(c.workers)...)...)
		expectHealthy()
		finish()
	})

	c.scenario("EveryPodDiesWithoutTheManager", func(t *testing.T) {
		finish, restore, before := c.startWriting(), c.stopController(), c.memberPods()
		for _, n := range c.workers {
			n.cutPower()
		}
		c.kubectlInNamespace("delete", "pods", "--all", "--force", "--grace-period=0")
		for _, n := range c.workers {
			n.boot()
		}
		c.awaitPods(3, v36)
		for name, pod := range c.memberPods() {
			expect(t, name+" has its old address", pod.Status.PodIP == before[name].Status.PodIP, false)
		}
		finish()
		restore()
		expectHealthy()
	})

	c.scenario("DeletingEverythingOfOursRestartsNothing", func(t *testing.T) {
		undisturbed, declared := c.samePods(), c.plan().Spec
		c.kubectlInNamespace("delete", "etcdlifecycleplan", c.key.Name)
		c.apply(declared)
		c.awaitReady()

		c.kubectl("", "delete", "-k", "config/crd")
		c.kubectlInNamespace("delete", "configmap", c.oldestMember())
		c.throughout(aWhile, undisturbed)
		expect(t, "minAvailable", c.minAvailable(), 2)
		c.kubectl("", "apply", "-k", "config/crd")
		c.kubectl("", "wait", "--for=condition=Established", "crd", "--all")
		c.apply(declared)
		expectHealthy()
		c.expectSteps("Adopt")
		must.Check(t, undisturbed())
	})

	c.scenario("StopAndStart", func(t *testing.T) {
		before, _ := c.contents()
		c.edit(state(v1.Stopped))
		plan := c.awaitReady()
		expect(t, "phase", plan.Status.Phase, v1.PhaseStopped)
		expect(t, "Available", meta.FindStatusCondition(plan.Status.Conditions, v1.AvailableCondition).Reason, v1.ReasonStopped)
		expect(t, "pods", c.kubectlInNamespace("get", "pods", "-o", "name"), "")
		c.edit(state(v1.Managed))
		expectHealthy()
		c.expectSteps("StopMember Restart")
		after, _ := c.contents()
		expect(t, "the keys and values", after, before)
	})

	c.scenario("AnEmptiedFounderIsReplaced", func(*testing.T) {
		finish, initial := c.startWriting(), c.oldestMember()
		n, dir := c.volumeOf(initial)
		n.sh(`rm -rf "$1"/*`, dir)
		c.kubectlInNamespace("delete", "pod", initial+"-0")
		c.awaitReplacementOf(initial)
		c.expectSteps("RemoveMember AddLearner Promote")
		expectHealthy()
		finish()
	})

	c.scenario("ADeletedClaimIsReplacedWhileItVotes", func(*testing.T) {
		finish, doomed := c.startWriting(), c.oldestMember()
		c.kubectlInNamespace("delete", "persistentvolumeclaim", doomed, "--wait=false")
		c.awaitReplacementOf(doomed)
		c.expectSteps("AddLearner Promote RemoveMember")
		expectHealthy()
		finish()
	})

	c.scenario("AFailedUpgradeRollsBack", func(t *testing.T) {
		c.loadCrashing(c.allNodes(), v37)
		finish, before := c.startWriting(), c.memberPods()
		healthy := c.edit(toVersion(v37), memberTimeout(aWhile*4), func(s *spec) { s.Upgrade.Images = map[string]v1.Image{v37: v1.Image(crashingImage(v37))} })
		plan := c.awaitStalled(v1.ReasonRolledBack, "told to crash")
		c.awaitPods(3, v36)
		maps.DeleteFunc(before, func(name string, pod corev1.Pod) bool { return c.memberPods()[name].UID == pod.UID })
		expect(t, "members that restarted", len(before), 1)
		finish()

		member, file, _ := strings.Cut(plan.Status.Snapshot, ":/var/lib/etcd")
		n, dir := c.volumeOf(member)
		expect(t, "the snapshot's mode", n.sh(`stat -c %a "$1"`, dir+file), "600\n")
		c.edit(revertTo(healthy))
		expectHealthy()
	})

	c.scenario("TheManagerDiesInMidStep", func(*testing.T) {
		finish := c.startWriting()
		c.edit(replacing(c.plan().Status.Members[0].ID), flag(freeTextFlag, "interrupted"))
		for _, action := range []v1.Action{v1.ActionAddLearner, v1.ActionRemoveMember, v1.ActionRestart} {
			c.eventually(func() error {
				taken := slices.ContainsFunc(c.steps(), func(step corev1.Event) bool { return step.Reason == string(action) })
				return same(string(action)+" has begun", taken, true)
			})
			c.kubectl("", "-n", namespace, "delete", "pods", "--all", "--force", "--grace-period=0")
		}
		c.awaitReady()
		expectHealthy()
		finish()
	})

	c.scenario("ADeadNodesMemberIsReplaced", func(*testing.T) {
		dead, lost := c.workers[1], ""
		for name, pod := range c.memberPods() {
			if pod.Spec.NodeName == dead.name {
				lost = name
			}
		}
		finish := c.startWriting()
		healthy := c.edit(automaticAfter(aWhile))
		dead.cutPower()
		c.kubectl("", "cordon", dead.name) // Otherwise the scheduler would take a minute to notice.
		c.awaitReplacementOf(lost)
		c.awaitWarning(v1.ReasonSharedNode)
		c.edit(revertTo(healthy))
		dead.boot()
		c.kubectl("", "uncordon", dead.name)
		expectHealthy()
		c.expectRetired(lost)
		finish()
	})

	c.scenario("Certificates", func(t *testing.T) { c.expectRenewal(t, expectHealthy) })
}

func (c *testCluster) oldestMember() string {
	c.t.Helper()
	return slices.Sorted(maps.Keys(c.memberPods()))[0]
}

func (c *testCluster) awaitReplacementOf(member string) {
	c.t.Helper()
	c.eventually(func() error {
		plan := c.plan()
		if slices.ContainsFunc(plan.Status.Members, func(m v1.MemberStatus) bool { return m.Name == member }) {
			return fmt.Errorf("%s is still a member: %s", member, readyMessage(plan))
		}
		return reports(plan, v1.ReasonReconciled)
	})
}
