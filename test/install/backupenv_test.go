package install

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/pod"
	"github.com/etcdplan/etcdplan/test/must"
)

const controllerImage = "registry.invalid/controller"

// backupEnv is one plan's backups, which the real Workloads run under the controller's roles. The API server has no
// controllers and no kubelet, so the test plays their parts.
type backupEnv struct {
	env
	t       *testing.T
	key     client.ObjectKey
	work    cluster.BackupWork
	backups *workload.Workloads
	// manager has the controller's identity.
	manager *rest.Config
	// apply hands the work to the plan's Platform.
	apply   func(*cluster.BackupWork)
	endTerm context.CancelFunc

	mu       sync.Mutex
	requests []string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// backupsIn returns a plan in pods, in a namespace that enforces the restricted Pod Security Standard.
func (e env) backupsIn(t *testing.T, namespace string) *backupEnv {
	b := &backupEnv{env: e, t: t, key: client.ObjectKey{Namespace: namespace, Name: "store"}, manager: rest.CopyConfig(e.Config)}
	must.Check(t, client.IgnoreAlreadyExists(e.client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}})))
	b.create(&corev1.ServiceAccount{ObjectMeta: b.meta("default")}, &corev1.Secret{ObjectMeta: b.meta("bucket")})
	b.work = cluster.BackupWork{
		Worker: cluster.WorkerConfig{BackupID: "0123456789abcdef", ClusterID: "c1", URL: "s3://backups/etcd", Schedule: "0 * * * *"},
		Bucket: v1.Bucket{URL: "s3://backups/etcd", SecretRef: v1.SecretReference{Name: "bucket"}},
		Config: v1.MemberConfig{Version: "3.6.17"}, DBSize: 1 << 30,
	}

	b.manager.Impersonate.UserName = accounts + "etcdplan-manager"
	counted := rest.CopyConfig(b.manager)
	counted.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if _, resource, is := strings.Cut(request.URL.Path, "/namespaces/"+namespace+"/"); is {
				b.mu.Lock()
				b.requests = append(b.requests, request.Method+" "+resource)
				b.mu.Unlock()
			}
			return next.RoundTrip(request)
		})
	})
	image := func(context.Context) (string, error) { return controllerImage, nil }
	b.backups = workload.New(must.Have(client.New(counted, client.Options{Scheme: kube.Scheme()}))(t), image)
	b.lead()

	pods := must.Have(pod.New(b.manager, "etcdplan-system", image))(t)
	pods.Backups = b.backups
	b.apply = func(work *cluster.BackupWork) {
		must.Check(t, pods.Apply(t.Context(), b.key, cluster.DesiredState{Backup: work}))
	}
	return b
}

// lead begins a new term, in which the controller remembers nothing.
func (b *backupEnv) lead() {
	if b.endTerm != nil {
		b.endTerm()
	}
	var term context.Context
	term, b.endTerm = context.WithCancel(b.t.Context())
	b.backups.Lead(term)
}

// takeRequests returns the requests that the Workloads have made since the last call.
func (b *backupEnv) takeRequests() (made []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	made, b.requests = b.requests, nil
	return made
}

func (b *backupEnv) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: b.key.Namespace, Name: name}
}

func (b *backupEnv) create(objects ...client.Object) {
	b.t.Helper()
	for _, object := range objects {
		must.Check(b.t, b.client.Create(b.t.Context(), object))
	}
}

func (b *backupEnv) get(name string, object client.Object) error {
	return b.client.Get(b.t.Context(), client.ObjectKey{Namespace: b.key.Namespace, Name: name}, object)
}

func (b *backupEnv) setStatus(object client.Object, status string) {
	b.t.Helper()
	must.Check(b.t, b.client.Status().Patch(b.t.Context(), object, client.RawPatch(client.Merge.Type(), must.Have(yaml.YAMLToJSON([]byte("status: "+status)))(b.t))))
}

func (b *backupEnv) awaitGone(name string, object client.Object) {
	b.t.Helper()
	b.Await(b.t, func() error {
		if err := b.get(name, object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s is still there (%w)", name, err)
		}
		return nil
	})
}

// await returns the first observation that fits.
func (b *backupEnv) await(fits func(cluster.BackupObservation) bool) (observed cluster.BackupObservation) {
	b.t.Helper()
	b.Await(b.t, func() error {
		if observed = b.backups.Observe(b.key); !fits(observed) {
			return fmt.Errorf("in %s, the observation is %+v", b.key.Namespace, observed)
		}
		return nil
	})
	return observed
}

func (b *backupEnv) awaitProblem(part string) {
	b.t.Helper()
	b.await(func(observed cluster.BackupObservation) bool { return strings.Contains(observed.Problem, part) })
}

// start applies the work, and returns the worker's Deployment.
func (b *backupEnv) start() *appsv1.Deployment {
	b.t.Helper()
	b.apply(&b.work)
	deployment := &appsv1.Deployment{}
	b.Await(b.t, func() error { return b.get("store-backup-worker", deployment) })
	return deployment
}

// createPod creates a template's pod, as its controller would, which proves that the namespace admits the pod.
func (b *backupEnv) createPod(name string, template corev1.PodTemplateSpec, status string) *corev1.Pod {
	b.t.Helper()
	created := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
	created.Namespace, created.Name = b.key.Namespace, name
	b.create(created)
	b.setStatus(created, status)
	return created
}

// fakeWorker has a real worker's link to the controller, and reports the configuration that it was given.
type fakeWorker struct {
	*backupEnv
	link *workload.Link
	pod  *corev1.Pod
	// hidden makes the worker drop every request, as a NetworkPolicy would.
	hidden atomic.Bool
}

func (b *backupEnv) runWorker(deployment *appsv1.Deployment) *fakeWorker {
	w := &fakeWorker{backupEnv: b, link: &workload.Link{File: filepath.Join(b.t.TempDir(), "worker.json")}}
	w.mountConfig()
	server := httptest.NewServer(w.link.Handler(func() cluster.WorkerReport {
		if w.hidden.Load() {
			panic(http.ErrAbortHandler)
		}
		config, _ := w.link.Config()
		return cluster.WorkerReport{Location: config.URL, Answer: &v1.SnapshotAnswer{Request: config.SnapshotRequest}}
	}))
	b.t.Cleanup(server.Close)
	template := *deployment.Spec.Template.DeepCopy()
	template.Spec.Containers[0].Ports[0].ContainerPort = int32(server.Listener.Addr().(*net.TCPAddr).Port)
	w.pod = b.createPod("worker", template, `{phase: Running, podIP: 127.0.0.1, conditions: [{type: Ready, status: "True"}]}`)
	return w
}

func (w *fakeWorker) mountConfig() {
	var config corev1.ConfigMap
	must.Check(w.t, w.get("store-backup-worker", &config))
	next := w.link.File + ".next"
	must.Check(w.t, errors.Join(os.WriteFile(next, []byte(config.Data["worker.json"]), 0o600), os.Rename(next, w.link.File)))
	must.Have(w.link.Config())(w.t)
}

// awaitRefresh plays a kubelet that refreshes volumes only when their pod changes.
func (w *fakeWorker) awaitRefresh() {
	w.t.Helper()
	seen := w.pod.ResourceVersion
	w.Await(w.t, func() error {
		if must.Check(w.t, w.get(w.pod.Name, w.pod)); w.pod.ResourceVersion == seen {
			return errors.New("the pod has not changed")
		}
		return nil
	})
	w.mountConfig()
}

// startTest makes a restore test due, and returns its Job. other is a Job that does not count.
func (b *backupEnv) startTest(id string, other *batchv1.Job) *batchv1.Job {
	b.t.Helper()
	b.work.Test = id
	b.apply(&b.work)
	job := &batchv1.Job{}
	b.Await(b.t, func() error {
		if err := b.get("store-restore-test", job); err != nil || other == nil || job.UID != other.UID {
			return err
		}
		return errors.New("the Job is still the earlier one")
	})
	return job
}

func (b *backupEnv) awaitResult() *v1.RestoreTest {
	b.t.Helper()
	return b.await(func(observed cluster.BackupObservation) bool {
		return observed.Test == b.work.Test && observed.TestResult != nil
	}).TestResult
}

func mentions(t *testing.T, value any, wanted bool, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := string(encode(value)); strings.Contains(text, part) != wanted {
			t.Errorf("whether %q is mentioned is not %t: %s", part, wanted, text)
		}
	}
}
