//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

func ordering(order v1.RecoveryOrder) change { return func(s *spec) { s.Recovery = &order } }

// encryptedBucket gives the plan's namespace the Secrets for an encrypted bucket. It returns the plan's change, and the
// command's arguments for the bucket.
func (c *testCluster) encryptedBucket(t *testing.T) (change, []string) {
	store, identity := s3server.StartSeaweedFS(t, hubAddress), must.Have(age.GenerateX25519Identity())(t)
	c.putSecret("bucket", store.Secret())
	c.putSecret("age", map[string]string{"key.txt": identity.String() + "\n"})
	return func(s *spec) {
		uploadingTo(store.URL("etcd"), 5)(s)
		s.Snapshots.TestSchedule = v1.ScheduleNever
		s.Snapshots.Encryption = &v1.Encryption{Recipients: []string{identity.Recipient().String()}, SecretRef: &v1.SecretReference{Name: "age"}}
	}, []string{store.URL("etcd"), "--credentials-dir=" + s3server.Mount(t, store.Secret())}
}

// TestPodsRecoverByOrder loses two of three nodes, and later goes back in time.
func TestPodsRecoverByOrder(t *testing.T) {
	c := newPodCluster(t)
	// The controller must outlive the workers that the test turns off.
	c.kubectl("", "-n", namespace, "patch", "deployment/etcdplan-manager", "-p",
		`{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "n1"}, "tolerations": [{"operator": "Exists"}]}}}}`)
	c.kubectl("", "-n", namespace, "rollout", "status", "--timeout=90s", "deployment/etcdplan-manager")
	c.createNamespace(t, "recovery")
	withBucket, bucket := c.encryptedBucket(t)
	c.apply(inPods(withBucket))
	c.awaitReady()
	c.awaitBackedUp(promptly, v1.ReasonBackupCurrent)

	location, lost := c.plan().Status.Backup.Location, c.workers[1:]
	survivor, lostMembers := "", []string{}
	for name, pod := range c.memberPods() {
		if pod.Spec.NodeName == c.workers[0].name {
			survivor = name
		} else {
			lostMembers = append(lostMembers, name)
		}
	}
	expect(t, "the members on the nodes to lose", len(lostMembers), 2)
	identities := func() []types.UID {
		return []types.UID{c.secret("-ca").UID, c.secret("-client").UID, get(c, c.key.Namespace, c.key.Name+"-client", &corev1.Service{}).UID}
	}
	before := identities()
	put := func(key string) int64 {
		return must.Have(c.etcdClient().Put(c.t.Context(), key, "value"))(c.t).Header.Revision
	}
	expectRecovered := func(old string, want map[string]string, above int64) {
		c.t.Helper()
		c.awaitPods(3, v36)
		got, revision := c.contents()
		expect(c.t, "the keys and values", got, want)
		expect(c.t, "the revision is above the old cluster's", revision > above, true)
		expect(c.t, "the Secrets and the client Service", identities(), before)
		for name, status := range c.probePods() {
			expect(c.t, name+" belongs to the old cluster", status.ClusterID == old, false)
		}
		c.within(promptly, func() error {
			return same("Jobs", len(list(c, &batchv1.JobList{}, client.InNamespace(c.key.Namespace)).Items), 0)
		})
	}

	c.scenario("TwoNodesAreLost", func(t *testing.T) {
		finish, old := c.startWriting(), c.plan().Status.ClusterID
		put("/before-the-loss")
		finish()
		saved, revision := c.contents()
		for _, n := range lost {
			n.cutPower()
		}
		t.Log(readyMessage(c.await(promptly, v1.ReasonQuorumLost)))

		c.edit(ordering(v1.RecoveryOrder{ClusterID: old, From: v1.FromSurvivor, Stopped: lostMembers}))
		killed := c.followRecovery(old, func(stage v1.RecoveryStage) {
			if stage == v1.StagePrepare {
				c.expectCutOff(lostMembers)
			}
			c.killController()
		})
		expect(t, "the controller was killed while the members stopped, and while the data was built", killed[:min(2, len(killed))], []v1.RecoveryStage{v1.StageFence, v1.StagePrepare})
		expectRecovered(old, saved, revision)
		expect(t, "minAvailable", c.minAvailable(), 2)

		n, dir := c.volumeOf(survivor)
		n.sh(`ls "$1"/*/member/snap/db "$1"/*/data/member/snap/db`, dir)
		for _, member := range lostMembers {
			expect(t, "the label on the PVC "+member, c.pvc(member).Labels["etcdplan.dev/retired"], "true")
		}
		c.awaitWarning(v1.ReasonDataSetAside, append(lostMembers, "on the PVC "+survivor)...)
	})

	c.scenario("BothNodesComeBackTogether", func(t *testing.T) {
		undisturbed, noStep := c.samePods(), c.noNewStep()
		for _, n := range lost {
			n.boot()
		}
		c.within(2*promptly, func() error {
			for _, n := range lost {
				if running := n.etcdArguments(); len(running) > 0 {
					t.Fatalf("an old member has started on %s: %q", n.name, running)
				}
			}
			for _, member := range lostMembers {
				if err := c.isGone(c.key.Namespace, member+"-0", &corev1.Pod{}); err != nil {
					return err
				}
			}
			return nil
		})
		for _, member := range lostMembers {
			c.expectRetired(member)
		}
		must.Check(t, undisturbed())
		must.Check(t, noStep())
	})

	c.scenario("TheBucketTakesTheClusterBack", func(t *testing.T) {
		c.awaitInBucket(put("/wanted"), bucket)
		saved, _ := c.contents()
		old, moment := c.plan().Status.ClusterID, time.Now().UTC().Format(time.RFC3339Nano)
		must.Have(c.etcdClient().Delete(t.Context(), "/wanted"))(t)
		last, undisturbed := put("/unwanted"), c.samePods()

		c.edit(ordering(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Time: "2020-01-01T00:00:00Z"}))
		t.Log(readyMessage(c.await(promptly, v1.ReasonRecoveryRefused, "2020-01-01")))
		must.Check(t, undisturbed())
		c.within(promptly, func() error {
			return same("PVCs", len(list(c, &corev1.PersistentVolumeClaimList{}, client.InNamespace(c.key.Namespace)).Items), 5)
		})

		c.edit(ordering(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Time: moment}))
		c.followRecovery(old, func(stage v1.RecoveryStage) {
			if stage == v1.StagePrepare {
				must.Check(t, undisturbed())
			}
		})
		expectRecovered(old, saved, last)
		c.awaitInBucket(put("/afterwards"), bucket)
		c.awaitBackedUp(promptly, v1.ReasonBackupCurrent)
		expect(t, "the backups' location", c.plan().Status.Backup.Location, location)
		expect(t, "ranges", len(c.ranges(bucket)), 3)
		t.Log(c.run("bin/etcdplan", "status", "--namespace="+c.key.Namespace, c.key.Name))
	})

	c.scenario("AMembersSnapshotTakesTheClusterBack", func(*testing.T) {
		c.edit(func(s *spec) { s.Snapshots = v1.Snapshots{} })
		c.awaitBackedUp(promptly, v1.ReasonBackupOnMembersOnly)
		saved, revision := c.contents()
		c.backUpNow()
		old, last := c.plan().Status.ClusterID, put("/unwanted")
		c.edit(ordering(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Revision: revision}))
		c.followRecovery(old, func(v1.RecoveryStage) {})
		expectRecovered(old, saved, last)
	})
}

// followRecovery waits until a new cluster has replaced the old one, and is Ready. It calls atStage once for each stage
// that it sees, and returns those stages.
func (c *testCluster) followRecovery(old string, atStage func(v1.RecoveryStage)) (stages []v1.RecoveryStage) {
	c.t.Helper()
	began, told := time.Now(), ""
	c.eventually(func() error {
		journal, plan := &v1.EtcdJournal{}, &v1.EtcdLifecyclePlan{}
		if err := c.tryGet(c.key.Namespace, c.key.Name, journal); err != nil {
			return err
		}
		if step := journal.Spec.Step; step != nil && step.Recovery != nil && !slices.Contains(stages, step.Recovery.Stage) {
			stages = append(stages, step.Recovery.Stage)
			c.t.Logf("%5.1fs  stage %s", time.Since(began).Seconds(), step.Recovery.Stage)
			atStage(step.Recovery.Stage)
		}
		if err := c.tryGet(c.key.Namespace, c.key.Name, plan); err != nil {
			return err
		}
		if message := readyMessage(plan); message != told {
			told = message
			c.t.Logf("%5.1fs  %s: %s", time.Since(began).Seconds(), plan.Status.Phase, message)
		}
		if reports(plan, v1.ReasonRecoveryRefused) == nil {
			c.t.Fatal("the order is refused")
		}
		if plan.Status.ClusterID == old {
			return fmt.Errorf("the plan still has the cluster %s: %s", old, told)
		}
		return reports(plan, v1.ReasonReconciled)
	})
	for _, event := range c.events() {
		c.t.Logf("Event %s: %s", event.Reason, event.Message)
	}
	return stages
}

// expectCutOff checks that no Service leads to the members' pods, although those pods still exist.
func (c *testCluster) expectCutOff(members []string) {
	c.t.Helper()
	for _, member := range members {
		expect(c.t, "the pod of "+member+" is being deleted", get(c, c.key.Namespace, member+"-0", &corev1.Pod{}).DeletionTimestamp != nil, true)
	}
	for _, slice := range list(c, &discoveryv1.EndpointSliceList{}, client.InNamespace(c.key.Namespace)).Items {
		expect(c.t, "the endpoints in "+slice.Name, slice.Endpoints, nil)
	}
}

// killContainers sends SIGKILL to the processes of the node's running containers, in the pods with the prefix.
func (n *node) killContainers(prefix string) {
	n.c.t.Helper()
	ids := slices.Collect(maps.Values(n.containers(prefix)))
	if len(ids) == 0 {
		n.c.t.Fatalf("no container of a pod %s* runs on %s", prefix, n.name)
	}
	n.sh(`for id; do for file in $(grep -ls "$id" /proc/[0-9]*/cgroup); do pid=${file#/proc/}; kill -KILL "${pid%/cgroup}" || true; done; done`, ids...)
	n.c.t.Logf("killed %s on %s", prefix, n.name)
}

func (c *testCluster) killController() {
	c.t.Helper()
	active := c.activeController()
	c.node(active.Spec.NodeName).killContainers(active.Name)
}

// TestACommitUndoesChanges takes a live control plane back in time.
func TestACommitUndoesChanges(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith()
	withBucket, bucket := c.encryptedBucket(t)
	c.edit(withBucket)
	c.awaitBackedUp(2*promptly, v1.ReasonBackupCurrent)
	old, location := c.plan().Status.ClusterID, c.plan().Status.Backup.Location

	c.kubectl("", "-n", "default", "create", "configmap", "wanted")
	uid := get(c, "default", "wanted", &corev1.ConfigMap{}).UID
	c.awaitInBucket(c.nodes[0].awaitQuorum().Revision, bucket)
	moment := time.Now().UTC().Format(time.RFC3339Nano)
	c.kubectl("", "-n", "default", "delete", "configmap", "wanted")
	c.kubectl("", "-n", "default", "create", "configmap", "unwanted")
	expectCleanSpools := func() {
		c.t.Helper()
		c.within(promptly, func() error {
			for _, n := range c.nodes {
				if files := n.list(path.Join(stateDir, "backup/spool")); strings.Contains(fmt.Sprint(files), "recovery-") {
					return fmt.Errorf("the spool on %s holds %q", n.name, files)
				}
			}
			return c.isGone(namespace, "etcdplan-export", &batchv1.Job{})
		})
	}

	c.scenario("AnExportThatFailsStopsNothing", func(t *testing.T) {
		untouched := c.untouched(c.nodes)
		c.edit(ordering(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Time: "2020-01-01T00:00:00Z"}))
		t.Log(readyMessage(c.await(promptly, v1.ReasonRecoveryRefused, "2020-01-01")))
		expectCleanSpools()
		must.Check(t, untouched())
	})

	var committed spec
	c.scenario("DeletedObjectsComeBack", func(t *testing.T) {
		served := c.nodes[0].awaitQuorum().Revision
		c.edit(ordering(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Time: moment}))
		committed = c.plan().Spec

		var founder *node
		c.within(promptly, func() error {
			step := get(c, namespace, planName, &v1.EtcdJournal{}).Spec.Step
			if step == nil || step.Recovery == nil {
				return fmt.Errorf("the recovery has not begun: %s", readyMessage(c.plan()))
			}
			founder = c.node(step.Host)
			return nil
		})
		c.killController()
		founder.killContainers(agentPods)

		// The API goes away with the old cluster, so only the node shows that its agent has begun the task Recover.
		founder.sh(`timeout 240 sh -c 'until [ -e "$1" ] || [ -e "$2" ]; do sleep 0.1; done' sh "$@"`, manifests+"/.etcdplan-stopped.json", stateDir+"/epoch.json")
		founder.killContainers(agentPods)
		founder.killContainers("etcdplan-standby-")

		c.followRecovery(old, func(v1.RecoveryStage) {})
		c.awaitVoters(c.nodes...)
		for _, n := range c.nodes {
			status := n.awaitQuorum()
			expect(t, "the cluster on "+n.name, status.ClusterID, c.plan().Status.ClusterID)
			expect(t, "the revision on "+n.name+" is above the old cluster's", status.Revision > served, true)
			// With the resource version 0, an API server answers from its cache.
			var cached corev1.ConfigMapList
			c.within(promptly, func() error {
				return n.client.List(context.Background(), &cached, &client.ListOptions{Namespace: "default", Raw: &metav1.ListOptions{ResourceVersion: "0"}})
			})
			found := map[string]types.UID{}
			for _, item := range cached.Items {
				if strings.HasSuffix(item.Name, "wanted") {
					found[item.Name] = item.UID
				}
			}
			expect(t, "the cache of the API server on "+n.name, found, map[string]types.UID{"wanted": uid})
			n.sh(`ls -d /var/lib/etcd/before-restore-*`)
		}
		expectCleanSpools()
	})

	c.scenario("TheSameCommitRecoversNothing", func(t *testing.T) {
		recovered, untouched, noStep := c.plan().Status.ClusterID, c.untouched(c.nodes), c.noNewStep()
		c.edit(revertTo(committed))
		expect(t, "the plan has the order", c.await(promptly, v1.ReasonReconciled).Spec.Recovery, committed.Recovery)
		c.throughout(2*aWhile, noStep)
		must.Check(t, untouched())
		expect(t, "the cluster", c.plan().Status.ClusterID, recovered)

		c.awaitInBucket(c.nodes[0].awaitQuorum().Revision, bucket)
		c.awaitBackedUp(promptly, v1.ReasonBackupCurrent)
		expect(t, "the backups' location", c.plan().Status.Backup.Location, location)
	})
}
