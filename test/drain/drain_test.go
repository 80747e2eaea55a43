// Package drain_test drains a node of a real API server, which has no kubelet and no controllers.
package drain_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

const replicaSet = "apiVersion: apps/v1, kind: ReplicaSet"

var planKey = client.ObjectKey{Namespace: "etcdplan-system", Name: "control-plane"}

// pod returns a pod with no grace period, so that its eviction needs no kubelet.
func pod(namespace, name, controller, volume string) string {
	if controller != "" {
		controller = "{" + controller + ", name: owner, uid: owner, controller: true}"
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %[2]s, labels: {app: %[2]s}, ownerReferences: [%s]},
		spec: {nodeName: n1, terminationGracePeriodSeconds: 0, containers: [{name: main, image: none}], volumes: [%s]}}`, namespace, name, controller, volume)
}

func service(namespace, name, selector string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s}, spec: {ports: [{port: 443}], selector: {%s}}}", namespace, name, selector)
}

// webhook returns a webhook configuration. The webhook is never called, because the test makes no request that a rule
// covers.
func webhook(kind, name, fields string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: %s},
		webhooks: [{name: %[2]s.test.invalid, sideEffects: None, admissionReviewVersions: [v1], %s}]}`, kind, name, fields)
}

func atAURL(name, group, resource string) string {
	return webhook("Validating", name, fmt.Sprintf(
		"clientConfig: {url: 'https://127.0.0.1:1'}, rules: [{apiGroups: [%q], apiVersions: [v1], resources: [%q], operations: [UPDATE]}]", group, resource))
}

type testCluster struct {
	server   *kubeserver.Server
	api      client.Client
	platform *staticpod.Platform
	sequence int64
}

func (c *testCluster) create(t *testing.T, objects ...string) {
	t.Helper()
	for _, text := range objects {
		object := &unstructured.Unstructured{}
		must.Check(t, yaml.Unmarshal([]byte(text), object))
		must.Check(t, c.api.Create(t.Context(), object))
	}
}

func (c *testCluster) setStatus(t *testing.T, name, status string) {
	t.Helper()
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	must.Check(t, c.api.Status().Patch(t.Context(), object, client.RawPatch(client.Merge.Type(), []byte(`{"status": `+status+`}`))))
}

// drain drains the node. It returns the pods that are left, and the drain's report on them.
func (c *testCluster) drain(t *testing.T, strict bool) (left, said []string) {
	t.Helper()
	c.sequence++
	order := &cluster.Drain{Sequence: c.sequence, Host: "n1", Strict: strict, Timeout: time.Minute}
	must.Check(t, c.platform.Apply(t.Context(), planKey, cluster.DesiredState{Drain: order}))
	members := []v1.EtcdMember{{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{v1.ClusterLabel: planKey.Name}}}}
	c.server.Await(t, func() error {
		progress := must.Have(c.platform.Observe(t.Context(), planKey, plan.Plan{}, members))(t).Drain
		if said = progress.Remaining; progress.Sequence != c.sequence || !progress.Done {
			return errors.New("the drain waits for " + strings.Join(said, ", "))
		}
		return nil
	})

	var pods corev1.PodList
	must.Check(t, c.api.List(t.Context(), &pods))
	for _, pod := range pods.Items {
		left = append(left, pod.Name)
	}
	slices.Sort(left)
	return left, said
}

func expect(t *testing.T, what string, got, want []string) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestOnlyAStrictDrainLosesAnything(t *testing.T) {
	c := &testCluster{server: kubeserver.Start(t, t.TempDir())}
	c.api = must.Have(client.New(c.server.Config, client.Options{}))(t)
	c.platform = must.Have(staticpod.New(c.server.Config, staticpod.Options{Namespace: planKey.Namespace}))(t)
	t.Cleanup(c.platform.Pause)
	for _, namespace := range []string{"default", "kube-system"} {
		c.server.Await(t, func() error {
			return c.api.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}})
		})
	}
	c.create(t,
		pod("default", "web", replicaSet, "{name: config, configMap: {name: web}}"),
		pod("default", "db", "apiVersion: apps/v1, kind: StatefulSet", "{name: data, persistentVolumeClaim: {claimName: db}}"),
		pod("default", "bare", "", ""),
		pod("default", "finished", "", ""),
		pod("default", "job", "apiVersion: batch/v1, kind: Job", ""),
		pod("default", "scratch", replicaSet, "{name: tmp, emptyDir: {}}"),
		pod("default", "memory", replicaSet, "{name: tmp, emptyDir: {medium: Memory}}"),
		pod("default", "ephemeral", replicaSet,
			"{name: tmp, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}"),

		pod("default", "policy", replicaSet, ""), service("default", "policy", "app: policy"),
		webhook("Validating", "policy", "clientConfig: {service: {namespace: default, name: policy}}"),
		pod("default", "injector", replicaSet, ""), service("default", "injector", ""),
		webhook("Mutating", "injector", "clientConfig: {url: 'https://injector.default.svc:8443/pods'}"),
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [198.51.100.1]}],
		  metadata: {namespace: default, name: injector, labels: {kubernetes.io/service-name: injector}}}`,
		pod("default", "metrics", replicaSet, ""), service("default", "metrics", "app: metrics"),
		`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.test.invalid},
		  spec: {group: test.invalid, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: metrics}}}`,
		pod("kube-system", "dns", replicaSet, ""), service("kube-system", "kube-dns", "app: dns"),

		// None of these keeps a pod.
		pod("default", "advice", replicaSet, ""), service("default", "advice", "app: advice"),
		webhook("Validating", "advice", "failurePolicy: Ignore, clientConfig: {service: {namespace: default, name: advice}}"),
		service("kube-system", "web", "app: web"), webhook("Validating", "other", "clientConfig: {service: {namespace: kube-system, name: web}}"),
		webhook("Validating", "stale", "clientConfig: {service: {namespace: default, name: gone}}"),
		atAURL("unrelated", "apps", "*"),
	)
	c.setStatus(t, "finished", `{"phase": "Succeeded"}`)
	c.setStatus(t, "injector", `{"podIP": "198.51.100.1", "podIPs": [{"ip": "198.51.100.1"}]}`)

	left, said := c.drain(t, false)
	expect(t, "pods left", left, strings.Fields("bare dns ephemeral finished injector job memory metrics policy scratch"))
	expect(t, "pods named", said, []string{
		"default/bare (no controller would create it again)",
		"default/ephemeral (its volume tmp would be deleted)",
		"default/injector (it serves the webhook injector.test.invalid)",
		"default/job (its Job may not create it again)",
		"default/memory (its volume tmp would be deleted)",
		"default/metrics (it serves the API v1.test.invalid)",
		"default/policy (it serves the webhook policy.test.invalid)",
		"default/scratch (its volume tmp would be deleted)",
		"kube-system/dns (a webhook or an aggregated API may need the cluster's DNS)",
	})

	left, said = c.drain(t, true)
	expect(t, "pods left or named by a strict drain", append(left, said...), nil)

	c.create(t, pod("default", "web", replicaSet, ""), atAURL("nodes", "", "nodes"))
	_, said = c.drain(t, false)
	expect(t, "pods named beside a webhook at a URL", said, []string{"default/web (it may serve the webhook nodes.test.invalid, which has only a URL)"})
}
