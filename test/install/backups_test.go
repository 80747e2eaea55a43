package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
	"github.com/etcdplan/etcdplan/test/must"
)

func hasReport(observed cluster.BackupObservation) bool {
	return observed.Worker != nil && observed.Problem == ""
}

func encrypted(bucket *v1.Bucket) {
	bucket.Encryption = &v1.Encryption{Recipients: []string{"age1public"}, SecretRef: &v1.SecretReference{Name: "age-identity"}}
}

func (b *backupEnv) account(labels map[string]string) *corev1.ServiceAccount {
	account := &corev1.ServiceAccount{ObjectMeta: b.meta("cloud")}
	account.Labels = labels
	b.create(account)
	b.work.Bucket.ServiceAccountName, b.work.Bucket.SecretRef.Name = account.Name, ""
	return account
}

// awaitRole waits until the API server lets the controller run backups in a namespace.
func (e env) awaitRole(t *testing.T, namespace string) {
	e.Await(t, func() error {
		if !slices.Contains(e.escalationsOf(t, "etcdplan-manager", namespace), "create apps/deployments") {
			return errors.New("the role has not taken effect")
		}
		return nil
	})
}

func TestBackups(t *testing.T) {
	e := newEnv(t)
	e.install(t, build(t, "default")...)
	e.Await(t, func() error {
		return e.client.Get(t.Context(), client.ObjectKey{Name: "system-cluster-critical"}, &schedulingv1.PriorityClass{})
	})
	e.awaitRole(t, "etcdplan-system")
	t.Run("a control plane needs only the default roles", func(t *testing.T) { onAControlPlane(e.backupsIn(t, "etcdplan-system")) })
	e.install(t, build(t, "rbac/pods")...)
	e.awaitRole(t, "default")

	// These mostly wait, so they run together, whatever -parallel says.
	cases := map[string]func(*backupEnv){
		"in-pods": inPods, "no-bucket": withNoBucket, "another-bucket": withAnotherBucket, "foreign-objects": withForeignObjects,
		"service-account": withAServiceAccount, "missing-secret": withAMissingSecret, "failing-pods": withFailingPods,
		"hidden-worker": withAHiddenWorker, "limit-range": withALimitRange, "restore-tests": withRestoreTests, "snapshot-jobs": withSnapshotJobs,
	}
	var running sync.WaitGroup
	for name, test := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(e.backupsIn(t, name)) }) })
	}
	running.Wait()
}

func onAControlPlane(b *backupEnv) {
	t := b.t
	var members []v1.EtcdMember
	for name, dir := range map[string]string{"n1": "/var/lib/etcdplan/backup", "n2": "/var/lib/etcdplan/backup", "no-agent": ""} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}}}
		node.Spec.Taints = []corev1.Taint{{Key: "everywhere", Effect: corev1.TaintEffectNoSchedule}, {Key: "only-" + name, Effect: corev1.TaintEffectNoSchedule}}
		b.create(node)
		members = append(members, v1.EtcdMember{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.ClusterLabel: b.key.Name}}, Status: v1.EtcdMemberStatus{BackupDir: dir},
		})
	}
	platform := must.Have(staticpod.New(b.manager, staticpod.Options{Namespace: b.key.Namespace, Backups: b.backups}))(t)
	b.apply = func(work *cluster.BackupWork) {
		must.Have(platform.Observe(t.Context(), b.key, plan.Plan{}, members))(t)
		must.Check(t, platform.Apply(t.Context(), b.key, cluster.DesiredState{Backup: work}))
	}
	b.work.Image = "registry.invalid/etcd:3.6.17"

	deployment := b.start()
	mentions(t, deployment, true, `"path":"/var/lib/etcdplan/backup/client"`, `"path":"/var/lib/etcdplan/backup/spool"`, `"values":["n1"]`, `"values":["n2"]`, `"key":"everywhere"`)
	mentions(t, deployment, false, "emptyDir", "no-agent", "only-n", corev1.TaintNodeUnschedulable, "hostNetwork")
	worker := b.runWorker(deployment)
	b.await(hasReport)
	if observed := must.Have(platform.Observe(t.Context(), b.key, plan.Plan{}, members))(t); !hasReport(observed.Backup) {
		t.Errorf("the Platform observes %+v", observed.Backup)
	}

	b.work.Worker.SnapshotRequest, b.work.Config.Version = "now", "3.7.4"
	b.apply(&b.work)
	worker.awaitRefresh()
	test := b.startTest("first", nil)
	mentions(t, test, true, `"image":"registry.invalid/etcd:3.6.17"`, `"readOnlyRootFilesystem":false`, `"workingDir":"/restore-test"`)
	mentions(t, test, false, "emptyDir", "backup/client", "priorityClassName")
	must.Equal(t, b.start().Generation, deployment.Generation)

	b.apply(&cluster.BackupWork{Off: true})
	b.awaitGone(deployment.Name, &appsv1.Deployment{})
	b.awaitGone(deployment.Name, &corev1.ConfigMap{})
	b.awaitGone(test.Name, &batchv1.Job{})

	exportsForARecovery(b, members[slices.IndexFunc(members, func(m v1.EtcdMember) bool { return m.Name == "n1" })])
}

func inPods(b *backupEnv) {
	t := b.t
	encrypted(&b.work.Bucket)
	b.work.Config.Template = `{"metadata":{"labels":{"app":"members-only"}},"spec":{"nodeSelector":{"pool":"etcd"},"imagePullSecrets":[{"name":"registry"}]}}`
	deployment := b.start()
	mentions(t, deployment, true, `"pool":"etcd"`, `"name":"registry"`, `"secretName":"store-client"`, `"automountServiceAccountToken":false`, `"memory":"128Mi"`, controllerImage)
	mentions(t, deployment, false, "age-identity", "members-only", "etcdplan.dev/serving", "etcdplan.dev/member", "--cloud-identity", "ownerReferences")
	must.Equal(t, deployment.Spec.Template.Labels["etcdplan.dev/role"], "backup")
	worker := b.runWorker(deployment)
	b.await(hasReport)

	b.work.Worker.SnapshotRequest = "now"
	b.apply(&b.work)
	worker.awaitRefresh()
	b.await(func(observed cluster.BackupObservation) bool { return observed.Worker.Answer.Request == "now" })
	must.Equal(t, b.start().Generation, deployment.Generation)

	// The next controller finds everything in place, although the database has grown.
	b.lead()
	b.work.DBSize++
	b.apply(&b.work)
	b.await(hasReport)
	b.takeRequests()
	var made []string
	b.Await(t, func() error {
		b.work.DBSize++
		b.apply(&b.work)
		if made = append(made, b.takeRequests()...); !slices.Contains(made, "GET pods") {
			return fmt.Errorf("the objects have not been read again: %q", made)
		}
		return nil
	})
	must.Equal(t, made, []string{"GET deployments/store-backup-worker", "GET secrets/bucket", "GET configmaps/store-backup-worker", "GET pods"})

	// A controller that has lost its Lease removes nothing, and the next one does.
	b.endTerm()
	b.apply(&cluster.BackupWork{Off: true})
	b.lead()
	b.apply(nil)
	b.Await(t, func() error {
		if made = append(made, b.takeRequests()...); made[len(made)-1] != "GET pods" || len(made) == 4 {
			return errors.New("the worker has not been looked at")
		}
		return nil
	})
	must.Check(t, b.get(deployment.Name, deployment))
	b.apply(&cluster.BackupWork{Off: true})
	b.awaitGone(deployment.Name, &appsv1.Deployment{})
	b.awaitGone(deployment.Name, &corev1.ConfigMap{})
}

func withNoBucket(b *backupEnv) {
	var made []string
	// The objects of a plan with a bucket are read every 20 s.
	for end := time.Now().Add(25 * time.Second); time.Now().Before(end); time.Sleep(time.Second) {
		b.apply(&cluster.BackupWork{Off: true})
		must.Equal(b.t, b.backups.Observe(b.key), cluster.BackupObservation{})
		made = append(made, b.takeRequests()...)
	}
	must.Equal(b.t, made, []string{"GET deployments/store-backup-worker"})
}

func withAnotherBucket(b *backupEnv) {
	worker := b.runWorker(b.start())
	b.await(hasReport)
	b.work.Worker.URL, b.work.Bucket.URL = "s3://other/etcd", "s3://other/etcd"
	b.apply(&b.work)
	must.Equal(b.t, b.backups.Observe(b.key), cluster.BackupObservation{})
	worker.awaitRefresh()
	must.Equal(b.t, b.await(hasReport).Worker.Location, "s3://other/etcd")
}

func withForeignObjects(b *backupEnv) {
	foreign := &corev1.ConfigMap{ObjectMeta: b.meta("store-backup-worker"), Data: map[string]string{"theirs": "yes"}}
	foreign.Labels = map[string]string{v1.ClusterLabel: b.key.Name}
	b.create(foreign)
	b.apply(&b.work)
	b.awaitProblem("a ConfigMap named store-backup-worker exists, and does not belong to this plan")
	b.takeRequests()
	b.apply(&cluster.BackupWork{Off: true})
	var made []string
	b.Await(b.t, func() error {
		if made = append(made, b.takeRequests()...); !slices.Contains(made, "GET jobs/store-restore-test") {
			return errors.New("nothing has been removed")
		}
		return nil
	})
	after := &corev1.ConfigMap{}
	must.Check(b.t, b.get(foreign.Name, after))
	must.Equal(b.t, after.ResourceVersion, foreign.ResourceVersion)
}

func withAServiceAccount(b *backupEnv) {
	t := b.t
	b.work.Worker.URL, b.work.Bucket = "azblob://backups/etcd", v1.Bucket{URL: "azblob://backups/etcd", ServiceAccountName: "missing"}
	b.apply(&b.work)
	b.awaitProblem("there is no ServiceAccount missing")
	account := b.account(map[string]string{v1.BackupsLabel: "false"})
	b.apply(&b.work)
	b.awaitProblem("the ServiceAccount cloud lacks the label etcdplan.dev/backups=true")
	mentions(t, b.takeRequests(), false, "POST")

	account.Labels[v1.BackupsLabel] = "true"
	must.Check(t, b.client.Update(t.Context(), account))
	for _, object := range []client.Object{b.start(), b.startTest("first", nil)} {
		mentions(t, object, true, `"serviceAccountName":"cloud"`, "--cloud-identity", `"azure.workload.identity/use":"true"`, `"automountServiceAccountToken":false`)
		mentions(t, object, false, "--credentials-dir")
	}

	// The label counts even for a plan that has been deleted, and for a controller that never saw that plan.
	b.lead()
	account.Labels = nil
	must.Check(t, b.client.Update(t.Context(), account))
	b.apply(nil)
	b.awaitGone("store-backup-worker", &appsv1.Deployment{})
	b.awaitGone("store-restore-test", &batchv1.Job{})
}

func withAMissingSecret(b *backupEnv) {
	b.work.Bucket.SecretRef.Name = "late"
	worker := b.runWorker(b.start())
	b.awaitProblem("there is no Secret late in the namespace missing-secret; create it")
	b.await(func(observed cluster.BackupObservation) bool { return observed.Worker != nil })
	b.create(&corev1.Secret{ObjectMeta: b.meta("late")})
	worker.awaitRefresh()
	b.await(hasReport)
}

func withFailingPods(b *backupEnv) {
	deployment := b.start()
	b.setStatus(deployment, `{conditions: [{type: ReplicaFailure, status: "True", message: 'pods "store-x1" is forbidden: exceeded quota: small'}]}`)
	b.awaitProblem("rejects the backup worker's pod: exceeded quota: small")
	pod := b.createPod("worker", deployment.Spec.Template, `{phase: Pending, conditions: [{type: PodScheduled, status: "False", message: no room}]}`)
	b.awaitProblem("cannot start: no node can take its pod: no room")
	b.setStatus(pod, `{conditions: null, containerStatuses: [{name: worker, image: ours, state: {waiting: {reason: ImagePullBackOff}}}]}`)
	b.awaitProblem("cannot start: the image ours cannot be pulled")
	b.setStatus(pod, `{phase: Running, containerStatuses: [{name: worker, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}},
		lastState: {terminated: {exitCode: 137, reason: OOMKilled}}}]}`)
	b.awaitProblem("keeps ending (exit code 137, OOMKilled)")
}

func withAHiddenWorker(b *backupEnv) {
	worker := b.runWorker(b.start())
	b.await(hasReport)
	worker.hidden.Store(true)
	since := time.Now()
	observed := b.await(func(observed cluster.BackupObservation) bool { return observed.Problem != "" })
	mentions(b.t, observed.Problem, true, "NetworkPolicies", "port 8080", "etcdplan.dev/role=backup")
	if waited := time.Since(since); waited < 20*time.Second || observed.Worker == nil {
		b.t.Errorf("after %s, the observation is %+v", waited, observed)
	}
	worker.hidden.Store(false)
	b.await(hasReport)
}

func withALimitRange(b *backupEnv) {
	b.create(&corev1.LimitRange{ObjectMeta: b.meta("large"), Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{
		Type: corev1.LimitTypeContainer, Min: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")},
	}}}})
	b.work.Config.Template = `{"spec":{"containers":[{"name":"etcd","resources":{"requests":{"memory":"2Gi"}}}]}}`
	b.Await(b.t, func() error {
		probe := &corev1.Pod{ObjectMeta: b.meta("probe"), Spec: corev1.PodSpec{SecurityContext: kube.RestrictedPod(), Containers: []corev1.Container{job.Container("any", "")}}}
		if err := b.client.Create(b.t.Context(), probe, client.DryRunAll); err == nil || !strings.Contains(err.Error(), "minimum memory") {
			return fmt.Errorf("the LimitRange has not taken effect: %w", err)
		}
		return nil
	})
	b.runWorker(b.start())
	b.createPod("test", b.startTest("first", nil).Spec.Template, `{}`)
}

func withRestoreTests(b *backupEnv) {
	t := b.t
	encrypted(&b.work.Bucket)
	b.work.Test = "no identity"
	b.start()
	if result := b.awaitResult(); result.Passed || !strings.Contains(result.Message, "could not run: there is no Secret age-identity") {
		t.Errorf("the result is %+v", result)
	}

	b.create(&corev1.Secret{ObjectMeta: b.meta("age-identity")})
	drained := b.startTest("first", nil)
	mentions(t, drained, true, `"image":"registry.k8s.io/etcd:3.6.17-0"`, controllerImage, `"secretName":"age-identity"`, "--identity-dir=", `"memory":"2560Mi"`)
	mentions(t, drained, false, "store-client", `"readOnlyRootFilesystem":false`)
	// The API server keeps a deleted pod until a kubelet has stopped it.
	drained.Spec.Template.Spec.NodeName = "n1"
	must.Check(t, b.client.Delete(t.Context(), b.createPod("drained", drained.Spec.Template, `{phase: Running}`)))

	first := b.startTest("first", drained)
	b.createPod("first", first.Spec.Template, `{phase: Succeeded, containerStatuses: [{name: snapshot, state: {terminated: {exitCode: 0,
		message: '{"time":"2030-01-01T00:00:00Z","passed":true,"duration":"3s","revision":7}'}}}]}`)
	for range 2 {
		if result := b.awaitResult(); !result.Passed || result.Revision != 7 || result.Duration.Duration != 3*time.Second {
			t.Errorf("the result is %+v", result)
		}
		// The next controller takes the same Job's result.
		b.lead()
		b.apply(&b.work)
	}

	second := b.startTest("second", first)
	b.createPod("second", second.Spec.Template, `{phase: Failed, containerStatuses: [{name: snapshot, state: {terminated: {exitCode: 137, reason: OOMKilled}}}]}`)
	if result := b.awaitResult(); result.Passed || !strings.Contains(result.Message, "OOMKilled") {
		t.Errorf("the result is %+v", result)
	}
	b.work.Test = ""
	b.apply(&b.work)
	b.awaitGone(second.Name, &batchv1.Job{})
}

func withSnapshotJobs(b *backupEnv) {
	t := b.t
	runner := job.Runner{
		Client: must.Have(client.New(b.manager, client.Options{}))(t), Image: func(context.Context) (string, error) { return controllerImage, nil },
	}
	follow := func(name string, restores bool) (*batchv1.Job, string) {
		progress := must.Have(runner.Follow(t.Context(), job.Job{
			Meta: b.meta(name), Bucket: &b.work.Bucket, Restores: restores, Pod: corev1.PodSpec{SecurityContext: kube.RestrictedPod()},
		}))(t)
		started := &batchv1.Job{}
		must.Equal(t, b.get(name, started) == nil, progress.Failure == "")
		return started, progress.Failure
	}
	encrypted(&b.work.Bucket)
	b.work.Bucket.Time = "2030-01-01T00:00:00Z"
	account := b.account(nil)
	_, failure := follow("save", false)
	mentions(t, failure, true, "lacks the label")

	account.Labels = map[string]string{v1.BackupsLabel: "true"}
	must.Check(t, b.client.Update(t.Context(), account))
	save, _ := follow("save", false)
	mentions(t, save, true, "--recipient=age1public", "--cloud-identity", `"serviceAccountName":"cloud"`)
	mentions(t, save, false, "age-identity", "--time", "--credentials-dir", "azure")

	_, failure = follow("restore", true)
	mentions(t, failure, true, "there is no Secret age-identity", "encryption.secretRef")
	b.create(&corev1.Secret{ObjectMeta: b.meta("age-identity")})
	restore, _ := follow("restore", true)
	mentions(t, restore, true, "--identity-dir=", `"secretName":"age-identity"`, "--time=2030-01-01T00:00:00Z")
	mentions(t, restore, false, "--recipient", "--revision")
}
