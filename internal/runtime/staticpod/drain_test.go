package staticpod

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clientset "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/test/must"
)

const replicaSet = "{apiVersion: apps/v1, kind: ReplicaSet, controller: true}"

func podOf(t *testing.T, name, owner, volume, status string) runtime.Object {
	namespace := "shop"
	if name == "dns" {
		namespace = "kube-system"
	}
	pod := &corev1.Pod{}
	must.Check(t, yaml.Unmarshal(fmt.Appendf(nil, `{metadata: {name: %[1]s, namespace: %[2]s, uid: %[1]s, labels: {app: %[1]s}, ownerReferences: [%[3]s]},
		spec: {nodeName: n1, volumes: [%[4]s]}, status: {%[5]s}}`, name, namespace, owner, volume, status), pod))
	return pod
}

func service(namespace, name, selector string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s}, spec: {selector: {%s}}}", namespace, name, selector)
}

func webhook(kind, name, fields string) string {
	return fmt.Sprintf("{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: %s}, webhooks: [{name: %[2]s, %s}]}", kind, name, fields)
}

// drained runs a drain to its end, and returns the pods that are left and what it said of them.
func drained(t *testing.T, strict bool, pods []runtime.Object, objects ...string) (left, said []string) {
	others := fake.NewClientBuilder().WithScheme(kube.Scheme())
	for _, text := range objects {
		object := &unstructured.Unstructured{}
		must.Check(t, yaml.Unmarshal([]byte(text), object))
		others.WithObjects(object)
	}
	api := clientset.NewClientset(pods...)
	api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		eviction := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
		return true, nil, api.Tracker().Delete(action.GetResource(), eviction.Namespace, eviction.Name)
	})

	job := &drainJob{order: planner.Drain{Host: "n1", Strict: strict, Patience: time.Minute}, client: api, reader: others.Build()}
	job.run(t.Context())
	for _, pod := range must.Have(api.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}))(t).Items {
		left = append(left, pod.Name)
	}
	slices.Sort(left)
	return left, job.progress().Staying
}

func TestOnlyAStrictDrainLosesAnything(t *testing.T) {
	pods := []runtime.Object{
		podOf(t, "web", replicaSet, "{name: config, configMap: {name: web}}", ""),
		podOf(t, "db", "{apiVersion: apps/v1, kind: StatefulSet, controller: true}", "{name: data, persistentVolumeClaim: {claimName: db}}", ""),
		podOf(t, "bare", "", "", ""),
		podOf(t, "finished", "", "", "phase: Succeeded"),
		podOf(t, "job", "{apiVersion: batch/v1, kind: Job, controller: true}", "", ""),
		podOf(t, "scratch", replicaSet, "{name: tmp, emptyDir: {}}", ""),
		podOf(t, "memory", replicaSet, "{name: tmp, emptyDir: {medium: Memory}}", ""),
		podOf(t, "ephemeral", replicaSet, "{name: tmp, ephemeral: {}}", ""),
		podOf(t, "policy", replicaSet, "", ""),
		podOf(t, "injector", replicaSet, "", "podIPs: [{ip: 192.0.2.1}]"),
		podOf(t, "advice", replicaSet, "", ""),
		podOf(t, "metrics", replicaSet, "", ""),
		podOf(t, "dns", replicaSet, "", ""),
	}
	objects := []string{
		service("shop", "policy", "app: policy"), webhook("Validating", "policy", "clientConfig: {service: {namespace: shop, name: policy}}"),
		service("shop", "injector", ""), webhook("Mutating", "injector", "failurePolicy: Fail, clientConfig: {url: 'https://injector.shop.svc:8443/pods'}"),
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, endpoints: [{addresses: [192.0.2.1]}],
		  metadata: {namespace: shop, name: injector, labels: {kubernetes.io/service-name: injector}}}`,
		service("shop", "advice", "app: advice"), webhook("Validating", "advice", "failurePolicy: Ignore, clientConfig: {service: {namespace: shop, name: advice}}"),
		service("other", "web", "app: web"), webhook("Validating", "other", "clientConfig: {service: {namespace: other, name: web}}"),
		webhook("Validating", "stale", "clientConfig: {service: {namespace: shop, name: gone}}"),
		webhook("Validating", "outside", "clientConfig: {url: 'https://policy.invalid'}, rules: [{apiGroups: [apps], resources: ['*']}]"),
		service("shop", "metrics", "app: metrics"),
		"{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.metrics}, spec: {service: {namespace: shop, name: metrics}}}",
		"{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.apps}}",
		service("kube-system", "kube-dns", "app: dns"),
	}

	left, said := drained(t, false, pods, objects...)
	if diff := cmp.Diff(strings.Fields("bare dns ephemeral finished injector job memory metrics policy scratch"), left); diff != "" {
		t.Errorf("pods left (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff([]string{
		"kube-system/dns (a webhook or an aggregated API may need the cluster's DNS)",
		"shop/bare (no controller would create it again)",
		"shop/ephemeral (its volume tmp would be deleted)",
		"shop/injector (it serves the webhook injector)",
		"shop/job (its Job may not create it again)",
		"shop/memory (its volume tmp would be deleted)",
		"shop/metrics (it serves the API v1.metrics)",
		"shop/policy (it serves the webhook policy)",
		"shop/scratch (its volume tmp would be deleted)",
	}, said); diff != "" {
		t.Errorf("pods named (-want +got):\n%s", diff)
	}

	if left, said := drained(t, true, pods, objects...); len(left)+len(said) > 0 {
		t.Errorf("a strict drain left %q, and said %q", left, said)
	}
}

func TestAWebhookAtAURLMayBeAnyPod(t *testing.T) {
	_, said := drained(t, false, []runtime.Object{podOf(t, "web", replicaSet, "", "")},
		webhook("Validating", "nodes", "clientConfig: {url: 'https://192.0.2.1:30443'}, rules: [{apiGroups: [''], resources: [nodes]}]"))
	if diff := cmp.Diff([]string{"shop/web (it may serve the webhook nodes, which has only a URL)"}, said); diff != "" {
		t.Errorf("pods named (-want +got):\n%s", diff)
	}
}
