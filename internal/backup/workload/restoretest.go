package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

const (
	// testAnnotation identifies the test that a Job runs. Every test's Job has the same name, so a new controller finds it.
	testAnnotation = "etcdplan.dev/restore-test"
	scratchDir     = "/restore-test"
	// testRetries is how often a test starts again after its pod was taken away. A drain says nothing about a backup.
	testRetries = 2
)

// testState is what a keeper knows about the latest restore test.
type testState struct {
	id      string
	dueAt   time.Time
	retries int
	result  *v1.RestoreTest
	// noJob is true if the plan is known to have no Job.
	noJob bool
}

// testID identifies the test that is due, or is empty.
func testID(wanted order) string {
	if wanted.Test == "" {
		return ""
	}
	return digest(encode([]string{wanted.Test, bucketDigest(wanted.Worker)}))
}

func (t *testState) isDue(wanted order) bool {
	return wanted.Test != "" && (t.id != testID(wanted) || t.result == nil)
}

func (k *keeper) testName() string { return k.name("-restore-test") }

// followTest starts the test that is due, and collects its result. A Job stays until the plan has taken its result,
// so a test runs only once even if the controller dies.
func (k *keeper) followTest(ctx context.Context, wanted order) error {
	test := &k.test
	if id := testID(wanted); id != test.id {
		*test = testState{id: id, dueAt: time.Now(), noJob: test.noJob}
	}
	switch {
	case test.id == "":
		return k.removeTest(ctx)
	case test.result != nil:
		return nil
	case wanted.site.Problem != "":
		if time.Since(test.dueAt) > patience {
			test.fail(wanted.site.Problem)
		}
		return nil
	}

	var found batchv1.Job
	if err := k.read(ctx, k.testName(), &found); err != nil {
		return err
	}
	test.noJob = false
	if ran := found.Annotations[testAnnotation]; exists(&found) && ran == "" {
		test.fail(fmt.Sprintf("a Job named %s exists, and does not belong to this plan; delete the Job", found.Name))
		return nil
	} else if exists(&found) && ran != test.id && found.Labels[v1.ClusterLabel] == k.key.Name {
		if err := k.removeTest(ctx); err != nil {
			return err
		}
		test.noJob = false
	}

	switch progress, err := k.jobs.Follow(ctx, k.testJob(wanted)); {
	case err != nil:
		return err
	case progress.Interrupted && test.retries < testRetries:
		test.retries++
		return k.removeTest(ctx)
	case progress.Failure != "":
		test.fail(progress.Failure)
	case progress.Location != "":
		var result v1.RestoreTest
		if err := json.Unmarshal([]byte(progress.Location), &result); err != nil || result.Time.IsZero() {
			test.fail("its Job ended with a result that cannot be read")
		} else {
			test.result = &result
		}
	}
	return nil
}

func (t *testState) fail(cause string) {
	t.result = &v1.RestoreTest{
		Time: metav1.Now().Rfc3339Copy(), Duration: metav1.Duration{Duration: time.Since(t.dueAt).Round(time.Second)}, Message: "the test could not run: " + cause,
	}
}

func (k *keeper) removeTest(ctx context.Context) error {
	if k.test.noJob {
		return nil
	}
	var found batchv1.Job
	err := k.read(ctx, k.testName(), &found)
	if err == nil && found.Annotations[testAnnotation] != "" {
		err = k.jobs.Remove(ctx, k.meta(k.testName(), roleTester, Site{}))
	}
	k.test.noJob = err == nil
	return err
}

// testJob returns the Job, which runs the controller's program in etcd's image. It gets no credentials for etcd.
func (k *keeper) testJob(wanted order) job.Job {
	site, bucket, guest := wanted.site, wanted.Bucket, wanted.site.Etcd
	bucket.URL, bucket.Time, bucket.Revision, guest.WorkingDir = wanted.Worker.URL, "", 0, scratchDir
	meta := k.meta(k.testName(), roleTester, site)
	meta.Annotations = maps.Clone(site.Annotations)
	metav1.SetMetaDataAnnotation(&meta, testAnnotation, testID(wanted))

	// The export needs up to 256 MiB. etcd then indexes every revision, and may hold as much as the database in
	// its heap meanwhile. The request is lower, since most of that is page cache, and a test should give way to
	// everything else on its node.
	size := wanted.DBSize >> 20
	test := job.Job{
		Meta: meta, Bucket: &bucket, Restores: true, Guest: &guest, Pod: *site.Pod.DeepCopy(), Admitted: site.Admitted,
		Memory: fmt.Sprint(512+2*size, "Mi"), MemoryRequest: fmt.Sprint(128+size/4, "Mi"),
		Args: []string{"test", "--backup-id=" + wanted.Worker.BackupID, "--version=" + wanted.Config.Version, fmt.Sprint("--size=", wanted.DBSize), "--scratch-dir=" + scratchDir},
	}
	if len(wanted.Worker.Recipients) > 0 {
		test.Args = append(test.Args, "--encrypted")
	}
	if site.Scratch != nil {
		test.Pod.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: *site.Scratch}}
		test.Mounts = []corev1.VolumeMount{{Name: "scratch", MountPath: scratchDir}}
	}
	return test
}
