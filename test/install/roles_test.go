package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

const accounts = "system:serviceaccount:etcdplan-system:"

// escalations lists the permissions that give access to a Secret, an arbitrary pod, or another identity.
var escalations = []string{
	"get /secrets", "list /secrets", "watch /secrets", "create /secrets", "update /secrets", "patch /secrets",
	"create /pods", "update /pods", "patch /pods", "create /pods/exec", "create /pods/attach", "get /pods/log", "update /pods/ephemeralcontainers",
	"create batch/jobs", "create batch/cronjobs", "create apps/statefulsets", "update apps/statefulsets", "create apps/deployments", "patch apps/deployments",
	"create apps/daemonsets", "patch apps/daemonsets", "create apps/replicasets", "create /serviceaccounts/token", "impersonate /users", "get /nodes/proxy",
	"create rbac.authorization.k8s.io/rolebindings", "escalate rbac.authorization.k8s.io/roles",
}

func (e env) escalationsOf(t *testing.T, account, namespace string) (allowed []string) {
	for _, way := range escalations {
		verb, target, _ := strings.Cut(way, " ")
		parts := strings.Split(target+"/", "/")
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: accounts + account, Groups: []string{"system:authenticated"},
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: parts[0], Resource: parts[1], Subresource: parts[2]},
		}}
		if must.Check(t, e.client.Create(t.Context(), review)); review.Status.Allowed {
			allowed = append(allowed, way)
		}
	}
	return allowed
}

// startController runs the real controller under its own service account, and returns the path of its log.
func (e env) startController(t *testing.T) string {
	dir := t.TempDir()
	binary, kubeconfig := filepath.Join(dir, "etcdplan-controller"), filepath.Join(dir, "kubeconfig")
	if _, stderr, err := child.Output(t.Context(), exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "../../cmd/etcdplan-controller")); err != nil {
		t.Fatalf("%v\n%s", err, stderr)
	}
	config := must.Have(clientcmd.LoadFromFile(e.Kubeconfig))(t)
	config.AuthInfos["test"].Impersonate = accounts + "etcdplan-manager"
	must.Check(t, clientcmd.WriteToFile(*config, kubeconfig))

	log := must.Have(os.Create(filepath.Join(dir, "log")))(t)
	cmd := exec.Command(binary, "manager", "--image=registry.invalid/controller", "--listen=127.0.0.1:"+freeports.Reserve(t, 1)[0])
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + kubeconfig}, log
	manager := must.Have(child.Start(cmd))(t)
	e.Processes["the controller"] = manager
	t.Cleanup(func() { manager.Stop(0); _ = log.Close() })
	return log.Name()
}

func (e env) awaitMessage(t *testing.T, name, part string) (plan v1.EtcdLifecyclePlan) {
	t.Helper()
	e.Await(t, func() error {
		must.Check(t, e.client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: name}, &plan))
		if ready := meta.FindStatusCondition(plan.Status.Conditions, "Ready"); ready == nil || !strings.Contains(ready.Message, part) {
			return fmt.Errorf("%q is missing from %v", part, ready)
		}
		return nil
	})
	return plan
}

func TestTheDefaultInstall(t *testing.T) {
	e := newEnv(t)
	e.install(t, build(t, "default")...)
	log := e.startController(t)

	t.Run("gives no way in beyond its own namespace", func(t *testing.T) {
		for _, namespace := range []string{"", "default", "kube-system", "etcdplan-system"} {
			for _, account := range []string{"etcdplan-manager", "etcdplan-agent"} {
				var want []string
				if namespace == "etcdplan-system" && account == "etcdplan-manager" {
					want = []string{"get /secrets", "create /pods", "patch /pods", "create batch/jobs", "create apps/deployments"}
				}
				if got := e.escalationsOf(t, account, namespace); !slices.Equal(got, want) {
					t.Errorf("in %q, %s may %q, want %q", namespace, account, got, want)
				}
			}
		}
	})

	t.Run("tells a plan in pods what to apply", func(t *testing.T) {
		must.Check(t, kubectl(t.Context(), e.client, newPlan("store", specOf(t, "pods: {}"))))
		e.awaitMessage(t, "store", "apply install-pods.yaml")
		if text := string(must.Have(os.ReadFile(log))(t)); strings.Contains(text, "forbidden") || strings.Contains(text, "has stopped") {
			t.Errorf("the controller asks for what it may not have:\n%s", text)
		}
	})

	t.Run("runs that plan once it is applied", func(t *testing.T) {
		e.install(t, build(t, "rbac/pods")...)
		must.Check(t, e.client.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "default"}}))
		e.Await(t, func() error {
			var pods corev1.PodList
			must.Check(t, e.client.List(t.Context(), &pods))
			if len(pods.Items) == 0 || !slices.Contains(pods.Items[0].Spec.Containers[0].Args, "--peer-cert-allowed-cn=store-server.default") {
				return fmt.Errorf("no pod checks the members' flags: %v", pods.Items)
			}
			return nil
		})
	})

	t.Run("shows no password", func(t *testing.T) {
		must.Check(t, kubectl(t.Context(), e.client, newPlan("leaky", specOf(t, "pods: {}\nflags: {quota-backend-bytes: 'https://me:hunter2@example.com'}"))))
		plan := e.awaitMessage(t, "leaky", "@example.com")
		var events corev1.EventList
		e.Await(t, func() error {
			if must.Check(t, e.client.List(t.Context(), &events)); !strings.Contains(string(encode(events)), "@example.com") {
				return fmt.Errorf("no Event tells of it: %v", events.Items)
			}
			return nil
		})
		if shown := string(slices.Concat(encode(plan.Status), encode(events), must.Have(os.ReadFile(log))(t))); strings.Contains(shown, "hunter2") {
			t.Error(shown)
		}
	})
}

func TestNothingIsFetchedFromANameThatAnyoneCouldHold(t *testing.T) {
	fetched := regexp.MustCompile(`(?m)(?:"image":"|^(?:IMG|REPOSITORY) +\?= |newName: |ARCHIVE: https://|go install "?)([^/\s]*)`)
	for name, content := range map[string][]byte{
		"config/default": encode(build(t, "default")), "config/standalone": encode(build(t, "standalone")),
		"the Makefile":     must.Have(os.ReadFile("../../Makefile"))(t),
		"the Flux example": must.Have(os.ReadFile("../../examples/flux/cluster/etcdplan.yaml"))(t),
		"the workflow":     must.Have(os.ReadFile("../../examples/github/etcdplan.yaml"))(t),
	} {
		matches := fetched.FindAllSubmatch(content, -1)
		for _, match := range matches {
			if host := string(match[1]); !strings.HasSuffix(host, ".invalid") && host != "sigs.k8s.io" {
				t.Errorf("%s fetches from %s", name, host)
			}
		}
		if len(matches) == 0 {
			t.Errorf("%s names nothing to fetch", name)
		}
	}
}
