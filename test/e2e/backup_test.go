//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

// TestControlPlaneBackups follows docs/guides/backup.md on a control plane.
func TestControlPlaneBackups(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	store := s3server.StartSeaweedFS(t, hubAddress)
	bucket := []string{store.URL("control-plane"), "--credentials-dir=" + s3server.Mount(t, store.Secret())}
	c.adoptWith()

	c.scenario("SnapshotsRotateAmongTheNodes", func(t *testing.T) {
		c.awaitBackedUp(waitTimeout, v1.ReasonBackupOnMembersOnly)
		c.backUpNow()
		c.backUpNow()
		for _, n := range c.nodes {
			expect(t, "snapshots on "+n.name, len(n.list(stateDir+"/snapshots")), 1)
		}
	})

	c.scenario("AWrongSecretShowsWithinAMinute", func(*testing.T) {
		c.edit(uploadingTo(store.URL("control-plane"), 5))
		c.awaitBackedUp(time.Minute, v1.ReasonBackupFailed, "there is no Secret bucket")
		wrong := store.Secret()
		wrong["AWS_SECRET_ACCESS_KEY"] = "wrong"
		c.putSecret("bucket", wrong)
		c.awaitBackedUp(time.Minute, v1.ReasonBackupFailed, "AWS_SECRET_ACCESS_KEY")
		c.awaitReady()
	})

	c.scenario("TheFirstBackupIsTested", func(*testing.T) {
		c.putSecret("bucket", store.Secret())
		c.awaitPassedTest()
	})

	c.scenario("TheWorkerBlocksNoDrain", func(*testing.T) {
		node := c.worker().Spec.NodeName
		c.kubectl("", "drain", node, "--pod-selector="+workerSelector, "--timeout=60s")
		c.awaitInBucket(c.nodes[0].awaitQuorum().Revision, bucket)
		c.eventually(func() error {
			return same("the worker is on the drained node", c.worker().Spec.NodeName == node, false)
		})
		c.kubectl("", "uncordon", node)
	})

	c.scenario("AChainRunsThroughAnUpgrade", func(t *testing.T) {
		c.edit(toVersion(v37))
		c.awaitReady()
		c.backUpNow()
		c.awaitInBucket(c.nodes[0].awaitQuorum().Revision, bucket)
		expect(t, "ranges", len(c.ranges(bucket)), 1)
	})

	c.scenario("ADeletedDeploymentComesBack", func(t *testing.T) {
		c.kubectl("", "-n", "default", "create", "deployment", "shop", "--image=registry.invalid/shop", "--replicas=0")
		uid, former := get(c, "default", "shop", &appsv1.Deployment{}).UID, c.plan().Status.ClusterID
		c.awaitInBucket(c.nodes[0].awaitQuorum().Revision, bucket)
		before := time.Now().Format(time.RFC3339Nano)
		c.kubectl("", "-n", "default", "delete", "deployment", "shop")
		c.awaitInBucket(c.nodes[0].awaitQuorum().Revision, bucket)

		command := slices.Concat([]string{must.Have(filepath.Abs(project + "/bin/etcdplan"))(t), "restore", "--force", "--time=" + before}, bucket)
		for _, n := range c.nodes {
			command = append(command, "--peer", n.name+"="+strings.TrimSuffix(n.etcdURL, "2379")+"2380")
		}
		for _, n := range c.nodes {
			n.sh(`"$@"`, command...)
		}
		c.awaitVoters(c.nodes...)
		restored := c.nodes[0].awaitQuorum().ClusterID
		expect(t, "the cluster has its former ID", restored == former, false)
		c.eventually(func() error { return same("the plan's cluster", c.plan().Status.ClusterID, restored) })
		c.awaitReady()
		expect(t, "the Deployment's UID", get(c, "default", "shop", &appsv1.Deployment{}).UID, uid)

		// Listing the prefix would fail if the restored cluster had begun a folder of its own.
		c.awaitInBucket(c.nodes[0].awaitQuorum().Revision, bucket)
		c.run(slices.Concat([]string{"bin/etcdplan", "backup", "export"}, bucket, []string{filepath.Join(t.TempDir(), "newest.db")})...)
		c.awaitBackedUp(waitTimeout, v1.ReasonBackupCurrent)
	})

	c.scenario("TheWorkerLeavesADeadNode", func(*testing.T) {
		// The first node is the control plane's endpoint, so it must stay up.
		c.kubectl("", "cordon", c.nodes[0].name)
		c.kubectlInNamespace("delete", "pod", c.worker().Name)
		c.node(c.worker().Spec.NodeName).cutPower()
		before := len(c.ranges(bucket))
		c.awaitInBucket(c.nodes[0].awaitQuorum().Revision+10, bucket)
		expect(c.t, "ranges", len(c.ranges(bucket)), before)
	})
}

// TestPodsBackups follows docs/guides/backup.md for etcd in pods, with encryption.
func TestPodsBackups(t *testing.T) {
	c := newPodCluster(t)
	store := s3server.StartSeaweedFS(t, hubAddress)
	bucket := []string{store.URL("etcd"), "--credentials-dir=" + s3server.Mount(t, store.Secret())}
	identity := must.Have(age.GenerateX25519Identity())(t)
	encryption := &v1.Encryption{Recipients: []string{identity.Recipient().String()}, SecretRef: &v1.SecretReference{Name: "age"}}
	c.createNamespace(t, "backups")
	c.putSecret("bucket", store.Secret())
	c.putSecret("age", map[string]string{"key.txt": identity.String() + "\n"})
	c.apply(inPods())
	c.awaitReady()

	c.scenario("SnapshotsRotateAmongTheVolumes", func(t *testing.T) {
		c.awaitBackedUp(waitTimeout, v1.ReasonBackupOnMembersOnly)
		c.backUpNow()
		c.backUpNow()
		for member := range c.memberPods() {
			n, dir := c.volumeOf(member)
			expect(t, "snapshots of "+member, len(n.list(dir+"/snapshots")), 1)
		}
	})

	c.scenario("NoOtherServiceAccountIsBorrowed", func(*testing.T) {
		c.edit(func(s *spec) { s.Snapshots = v1.Snapshots{URL: store.URL("etcd"), ServiceAccountName: "default"} })
		c.awaitBackedUp(time.Minute, v1.ReasonBackupFailed, v1.BackupsLabel)
		expect(c.t, "workers", c.kubectlInNamespace("get", "pods", "--selector="+workerSelector, "-o", "name"), "")
	})

	c.scenario("TheFirstBackupIsTested", func(t *testing.T) {
		undisturbed := c.samePods()
		c.edit(uploadingTo(store.URL("etcd"), 5), func(s *spec) { s.Snapshots.Encryption = encryption })
		expect(t, "the test checked only digests", c.awaitPassedTest().DigestsOnly, false)
		must.Check(t, undisturbed())
	})

	c.scenario("TheWorkerNeedsNoController", func(t *testing.T) {
		defer c.stopController()()
		c.kubectlInNamespace("delete", "pod", c.worker().Name)
		c.awaitInBucket(must.Have(c.etcdClient().Put(t.Context(), "/alone", "value"))(t).Header.Revision, bucket)
	})

	c.scenario("AChainRunsThroughAnUpgrade", func(t *testing.T) {
		expectText(t, c.editWithoutPause(toVersion(v37)).Status.Snapshot, ".db.age")
		_, revision := c.contents()
		c.awaitInBucket(revision, bucket)
		expect(t, "ranges", len(c.ranges(bucket)), 1)
	})

	c.scenario("DeletedKeysComeBackInANewCluster", func(t *testing.T) {
		etcd := c.etcdClient()
		lease := must.Have(etcd.Grant(t.Context(), 3600))(t).ID
		must.Have(etcd.Put(t.Context(), "/leased", "value", clientv3.WithLease(lease)))(t)
		saved, revision := c.contents()
		c.awaitInBucket(must.Have(etcd.Delete(t.Context(), "", clientv3.WithPrefix()))(t).Header.Revision, bucket)

		key := filepath.Join(t.TempDir(), "key.txt")
		must.Check(t, os.WriteFile(key, []byte(identity.String()), 0o600))
		c.run(slices.Concat([]string{"bin/etcdplan", "backup", "export", "--identity=" + key, "--revision=" + strconv.FormatInt(revision, 10)}, bucket, []string{key + ".db"})...)

		c.key.Name = "copy"
		c.apply(inPods(oneMember, toVersion(v37), restoring(store.URL("etcd")), func(s *spec) {
			s.Bootstrap.Snapshot.Revision, s.Bootstrap.Snapshot.Encryption = revision, &v1.Encryption{SecretRef: encryption.SecretRef}
		}))
		c.awaitReady()
		restored, _ := c.contents()
		expect(t, "the keys and values", restored, saved)
		expect(t, "the lease's TTL", must.Have(c.etcdClient().TimeToLive(t.Context(), lease))(t).GrantedTTL, 3600)
		c.key.Name = "store"
	})

	c.scenario("TheWorkerGoesWithTheBucket", func(*testing.T) {
		before := c.edit(func(s *spec) { s.Snapshots = v1.Snapshots{Schedule: v1.ScheduleNever} })
		c.awaitBackedUp(promptly, v1.ReasonBackupsOff)
		c.awaitNoWorker()
		c.edit(revertTo(before))
		c.awaitBackedUp(waitTimeout, v1.ReasonBackupCurrent)
	})

	c.scenario("TheWorkerOutlivesThePlanButNotTheJournal", func(t *testing.T) {
		c.kubectlInNamespace("delete", "etcdlifecycleplan", c.key.Name)
		c.awaitInBucket(must.Have(c.etcdClient().Put(t.Context(), "/no-plan", "value"))(t).Header.Revision, bucket)
		c.kubectlInNamespace("delete", "etcdjournal", c.key.Name)
		c.awaitNoWorker()
	})
}

func (c *testCluster) awaitNoWorker() {
	c.t.Helper()
	c.eventually(func() error {
		return same("the worker's objects", c.kubectlInNamespace("get", "deployments,pods,configmaps", "--selector="+workerSelector, "-o", "name"), "")
	})
}

const workerSelector = "etcdplan.dev/role=backup"

// worker waits for the plan's one running backup worker.
func (c *testCluster) worker() (worker corev1.Pod) {
	c.t.Helper()
	label, value, _ := strings.Cut(workerSelector, "=")
	c.eventually(func() error {
		pods := list(c, &corev1.PodList{}, client.InNamespace(c.key.Namespace), client.MatchingLabels{label: value, v1.ClusterLabel: c.key.Name}).Items
		if len(pods) != 1 || pods[0].Status.Phase != corev1.PodRunning {
			return fmt.Errorf("want one running worker, got %d pods", len(pods))
		}
		worker = pods[0]
		return nil
	})
	return worker
}

func (c *testCluster) backUpNow() {
	c.t.Helper()
	c.run("bin/etcdplan", "backup", "now", "--namespace="+c.key.Namespace, c.key.Name)
}

func (c *testCluster) awaitBackedUp(limit time.Duration, reason string, parts ...string) {
	c.t.Helper()
	c.within(limit, func() error {
		condition := meta.FindStatusCondition(c.plan().Status.Conditions, v1.BackedUpCondition)
		if condition == nil || condition.Reason != reason {
			return fmt.Errorf("want %s, got %+v", reason, condition)
		}
		return mentions(condition.Message, parts...)
	})
}

func (c *testCluster) awaitPassedTest() (test *v1.RestoreTest) {
	c.t.Helper()
	c.awaitBackedUp(waitTimeout, v1.ReasonBackupCurrent)
	c.eventually(func() error {
		if test = c.plan().Status.Backup.LastTest; test == nil {
			return errors.New("no restore test has ended")
		}
		return nil
	})
	if !test.Passed {
		c.t.Fatalf("the restore test failed: %s", test.Message)
	}
	c.t.Logf("%+v", *test)
	return test
}

type restorableRange struct{ FromRevision, ToRevision int64 }

// ranges lists what can be restored. bucket holds the command's arguments for the bucket.
func (c *testCluster) ranges(bucket []string) []restorableRange {
	c.t.Helper()
	var listed struct{ Ranges []restorableRange }
	must.Check(c.t, json.Unmarshal([]byte(c.run(append([]string{"bin/etcdplan", "backup", "list", "--output=json"}, bucket...)...)), &listed))
	return listed.Ranges
}

func (c *testCluster) awaitInBucket(revision int64, bucket []string) {
	c.t.Helper()
	c.eventually(func() error {
		ranges := c.ranges(bucket)
		if !slices.ContainsFunc(ranges, func(r restorableRange) bool { return r.ToRevision >= revision }) {
			return fmt.Errorf("the bucket has %+v, and lacks revision %d", ranges, revision)
		}
		return nil
	})
}
