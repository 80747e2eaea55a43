//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

// objectsIn returns the snapshots from before version changes, without the worker's objects.
func objectsIn(t testing.TB, store *s3server.Server) (keys []string) {
	t.Helper()
	for _, object := range must.Have(store.Client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: &store.Bucket}))(t).Contents {
		if strings.HasSuffix(*object.Key, ".db") {
			keys = append(keys, *object.Key)
		}
	}
	return keys
}

func TestPodsRestoreAndMigrate(t *testing.T) {
	c := newPodCluster(t)
	store := s3server.StartSeaweedFS(t, hubAddress)
	var snapshot string
	var saved map[string]string
	var revision int64
	expectRestored := func(version string) {
		c.t.Helper()
		c.awaitReady()
		c.awaitPods(int(c.plan().Spec.Scaling.Members), version)
		restored, _ := c.contents()
		expect(c.t, "the keys and values", restored, saved)
		stale := <-c.etcdClient().Watch(c.t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(revision+1000))
		expect(c.t, "a watch from before the restore", fmt.Sprint(stale.Err()), rpctypes.ErrCompacted.Error())
	}

	c.scenario("TheGateTakesASnapshot", func(t *testing.T) {
		c.createNamespace(t, "restore")
		c.putSecret("bucket", store.Secret())
		c.apply(inPods(oneMember, uploadingTo(store.URL("etcd"), 5)))
		c.awaitReady()
		etcd := c.etcdClient()
		for i := range 200 {
			must.Have(etcd.Put(t.Context(), fmt.Sprint("/key/", i), rand.Text()))(t)
		}
		saved, revision = c.contents()
		c.edit(toVersion(v37))
		snapshot = c.awaitReady().Status.Snapshot
		expect(t, "status.snapshot", snapshot, store.URL(strings.Join(objectsIn(t, store), " ")))
	})

	c.scenario("ALoneMembersNodeCanBeDrained", func(*testing.T) {
		must.Check(c.t, c.evict(c.oldestMember()))
		c.awaitPods(1, v37)
	})

	c.scenario("AClusterThatExistsIsNotOverwritten", func(t *testing.T) {
		must.Have(c.etcdClient().Put(t.Context(), "/later", "stays"))(t)
		undisturbed := c.samePods()
		c.edit(restoring(snapshot))
		c.awaitReady()
		c.kubectlInNamespace("delete", "etcdjournals,etcdmembers", "--all")
		c.expectSteps("Adopt")
		c.awaitReady()
		now, _ := c.contents()
		expect(t, "a later write", now["/later"], "stays")
		must.Check(t, undisturbed())
	})

	c.scenario("ANewControllerRestartsNoEtcd", func(*testing.T) {
		undisturbed, noStep := c.samePods(), c.noNewStep()
		c.installRelease("install-standalone.yaml")
		c.awaitRelease("manager")
		c.throughout(aWhile, func() error { return errors.Join(noStep(), undisturbed()) })
	})

	c.scenario("BadSnapshotsCreateNothing", func(t *testing.T) {
		c.key.Name = "copy"
		content := must.Have(io.ReadAll(must.Have(store.Client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &store.Bucket, Key: &objectsIn(t, store)[0]}))(t).Body))(t)
		must.Have(store.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &store.Bucket, Key: new("short.db"), Body: bytes.NewReader(content[:len(content)/2])}))(t)

		c.apply(inPods(restoring(store.URL("short.db"))))
		c.awaitWaiting(v1.ReasonSnapshotFailed, "cut short")
		c.edit(restoring(snapshot), toVersion(v35))
		c.awaitWaiting(v1.ReasonSnapshotFailed, "etcd 3.6")
		expect(t, "members", len(c.memberPods()), 0)
	})

	c.scenario("RestoreIntoANewPlan", func(*testing.T) {
		c.edit(toVersion(v36))
		expectRestored(v36)
	})

	// These are the commands under "Keep the plan's name" in docs/guides/restore.md.
	c.scenario("RecoverFromLostQuorum", func(t *testing.T) {
		declared, lost := c.plan().Spec, c.plan().Status.ClusterID
		credentials := c.secret("-client").Data
		survivor := c.oldestMember()
		for member := range c.memberPods() {
			if n, dir := c.volumeOf(member); member != survivor {
				n.sh(`rm -rf "$1"/*`, dir)
				c.kubectlInNamespace("delete", "pod", member+"-0", "--force", "--grace-period=0")
			}
		}
		c.awaitWaiting(v1.ReasonQuorumLost, "has lost its data")

		selector := "--selector=" + v1.ClusterLabel + "=" + c.key.Name
		c.kubectlInNamespace("delete", "etcdlifecycleplan,etcdjournal", c.key.Name)
		c.kubectlInNamespace("delete", "etcdmembers,statefulsets,configmaps", selector)
		c.kubectlInNamespace("delete", "services", selector+",etcdplan.dev/member")
		c.kubectlInNamespace("label", "persistentvolumeclaims", selector, "etcdplan.dev/retired=true")
		c.apply(declared)
		expectRestored(v36)
		expect(t, "it has the old ID", c.plan().Status.ClusterID == lost, false)
		expect(t, "the applications' Secret", c.secret("-client").Data, credentials)
		c.expectRetired(survivor)
	})

	c.scenario("ALineLeftInGitRestoresNothingByItself", func(*testing.T) {
		declared, ran := c.plan().Spec, c.plan().Status.ClusterID
		c.kubectl("", "delete", "namespace", c.key.Namespace)
		c.kubectl("", "create", "namespace", c.key.Namespace)
		c.putSecret("bucket", store.Secret())
		c.apply(declared)
		c.awaitStalled(v1.ReasonSnapshotOutdated, ran)
		c.kubectlInNamespace("annotate", "etcdlifecycleplan", c.key.Name, "reconcile.fluxcd.io/requestedAt=now")
		expectRestored(v36)
		c.deleteNamespace()
	})

	c.scenario("Migration", func(t *testing.T) { c.expectMigration(t) })
}

func TestPodsWithALargeDatabase(t *testing.T) {
	c := newPodCluster(t)
	store := s3server.StartSeaweedFS(t, hubAddress)
	c.createNamespace(t, "large")
	c.putSecret("bucket", store.Secret())
	c.apply(inPods(oneMember, uploadingTo(store.URL(""), 5)))
	c.awaitReady()

	const size = 1 << 30
	fill.Etcd(t, c.etcdClient(), size, 1<<20)

	c.scenario("ASnapshotFitsItsLimit", func(t *testing.T) {
		c.edit(toVersion(v37))
		c.eventually(func() error {
			var limits []string
			for _, pod := range list(c, &corev1.PodList{}, client.InNamespace(c.key.Namespace), client.MatchingLabels{"etcdplan.dev/role": "snapshot"}).Items {
				limits = append(limits, pod.Spec.Containers[0].Resources.Limits.Memory().String())
			}
			return same("the Job's limit", limits, []string{"128Mi"})
		})
		c.awaitReady()
		c.expectSteps("Snapshot Restart")
		stored := *must.Have(store.Client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: &store.Bucket, Key: &objectsIn(t, store)[0]}))(t).ContentLength
		expect(t, "the snapshot holds it all", stored > size, true)
	})

	c.scenario("ALearnerIsLeftToCatchUp", func(t *testing.T) {
		c.edit(members(2))
		c.awaitReady()
		c.expectSteps("AddLearner Promote")
		c.awaitPods(2, v37)
		for name, status := range c.probePods() {
			expect(t, name+" holds it all", status.DBSize > size, true)
			expect(t, "restarts of "+name, c.memberPods()[name].Status.ContainerStatuses[0].RestartCount, 0)
		}
	})
}

func TestStaticPodsUploadTheirSnapshot(t *testing.T) {
	c := newCluster(t, 1, v36, loopback)
	store := s3server.StartSeaweedFS(t, hubAddress)
	c.adoptWith(oneMember, drain(v1.DrainNone))

	undisturbed := c.untouched(c.nodes)
	c.edit(toVersion(v37), uploadingTo(store.URL("control-plane"), 5))
	c.awaitWaiting(v1.ReasonSnapshotFailed, "there is no Secret bucket")
	must.Check(t, undisturbed())

	c.putSecret("bucket", store.Secret())
	location := c.awaitReady().Status.Snapshot
	c.expectAllOn(v37)
	objects := objectsIn(t, store)
	expect(t, "status.snapshot", []string{location}, []string{store.URL(strings.Join(objects, " "))})
	c.awaitPassedTest()
	c.eventually(func() error { return same("Jobs", c.kubectlInNamespace("get", "jobs", "-o", "name"), "") })
}
