package chart

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

const podSecurity = "pod-security.kubernetes.io/enforce"

// inUse is what etcdplan's users have in the cluster, besides the chart's own objects.
const inUse = `
{apiVersion: etcdplan.dev/v1alpha1, kind: EtcdLifecyclePlan, metadata: {name: control-plane, namespace: etcdplan-system},
 spec: {staticPods: {}, scaling: {members: 3}, upgrade: {version: 3.6.17}, suspend: true}}
---
{apiVersion: etcdplan.dev/v1alpha1, kind: EtcdLifecyclePlan, metadata: {name: store, namespace: default},
 spec: {pods: {}, scaling: {members: 3}, upgrade: {version: 3.6.17}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: etcdplan-etcd-client, namespace: etcdplan-system}}`

const controlPlanePlan, podsPlan = "EtcdLifecyclePlan/" + namespace + "/control-plane", "EtcdLifecyclePlan/default/store"

type cluster struct {
	*kubeserver.Server
	t      *testing.T
	client client.Client
}

func newCluster(t *testing.T) cluster {
	server := kubeserver.Start(t, t.TempDir())
	c := cluster{server, t, must.Have(client.New(server.Config, client.Options{}))(t)}
	c.Await(t, func() error {
		return c.client.Get(t.Context(), client.ObjectKey{Name: "kube-system"}, &corev1.Namespace{})
	})
	return c
}

func (c cluster) helm(values string, arguments ...string) (string, error) {
	return helm(c.t, c.Kubeconfig, values, append([]string{"--namespace", namespace}, arguments...)...)
}

// install is the command of the manual, which both installs and upgrades.
func (c cluster) install(chart, values string, flags ...string) (string, error) {
	return c.helm(values, slices.Concat([]string{"upgrade", "--install", "etcdplan", chart, "--create-namespace"}, flags)...)
}

// create retries, because the API server serves a new CRD only after a moment.
func (c cluster) create(object *unstructured.Unstructured) {
	c.Await(c.t, func() error {
		return c.client.Create(c.t.Context(), object.DeepCopy(), client.FieldOwner("kubectl-client-side-apply"), client.FieldValidation("Strict"))
	})
}

// live returns the stored object, or nil if it is gone or is being deleted.
func (c cluster) live(object *unstructured.Unstructured) *unstructured.Unstructured {
	c.t.Helper()
	stored := object.DeepCopy()
	err := c.client.Get(c.t.Context(), client.ObjectKeyFromObject(object), stored)
	if apierrors.IsNotFound(err) || stored.GetDeletionTimestamp() != nil {
		return nil
	}
	must.Check(c.t, err)
	return stored
}

// uids returns the UIDs of those objects that exist.
func (c cluster) uids(of objects) map[string]types.UID {
	c.t.Helper()
	uids := map[string]types.UID{}
	for key, object := range of {
		if stored := c.live(object); stored != nil {
			uids[key] = stored.GetUID()
		}
	}
	return uids
}

func (c cluster) podSecurityLevel() string {
	var stored corev1.Namespace
	must.Check(c.t, c.client.Get(c.t.Context(), client.ObjectKey{Name: namespace}, &stored))
	return stored.Labels[podSecurity]
}

// olderChart returns a chart of v1.0.0, whose plans have no spec.suspend.
func olderChart(t *testing.T) string {
	dir := t.TempDir()
	must.Check(t, exec.Command("tar", "-xzf", chart, "-C", dir).Run())
	for _, file := range append(must.Have(filepath.Glob(dir+"/etcdplan/manifests/default/*"))(t), dir+"/etcdplan/Chart.yaml") {
		text := regexp.MustCompile(`(?m)(ersion: v?)1\.2\.3$`).ReplaceAll(must.Have(os.ReadFile(file))(t), []byte("${1}1.0.0"))
		must.Check(t, os.WriteFile(file, regexp.MustCompile(`(?m)^( +)suspend:$`).ReplaceAll(text, []byte("${1}former:")), 0o600))
	}
	return dir + "/etcdplan"
}

func TestFromInstallToUninstall(t *testing.T) {
	t.Parallel()
	c, own, used := newCluster(t), parse(t, released(t, "install.yaml"), released(t, "install-pods.yaml")), parse(t, inUse)
	const withPods = "pods: {enabled: true}"

	_, err := helm(t, c.Kubeconfig, "monitoring: {enabled: true}", "install", "etcdplan", chart)
	expectError(t, err, "use --namespace etcdplan-system", "no CRD for PodMonitor", "monitoring.rules=false")

	must.Have(c.install(olderChart(t), withPods))(t)
	must.Equal(t, len(c.uids(own)), len(own))
	must.Equal(t, c.podSecurityLevel(), "privileged")
	c.create(used[podsPlan])
	expectError(t, c.client.Create(t.Context(), used[controlPlanePlan].DeepCopy(), client.FieldValidation("Strict")), `unknown field "spec.suspend"`)

	// An upgrade brings the new CRDs and the new image, even if it reuses the values.
	must.Have(c.install(chart, "", "--reuse-values"))(t)
	c.create(used[controlPlanePlan])
	c.create(used["Secret/"+namespace+"/etcdplan-etcd-client"])
	image := func(of *unstructured.Unstructured) string {
		return typed[appsv1.DaemonSet](t, of).Spec.Template.Spec.Containers[0].Image
	}
	must.Equal(t, image(c.live(own[agent])), image(own[agent]))

	// An upgrade takes nothing away that a plan needs.
	_, err = c.install(chart, "manager: {replicas: 1}")
	expectError(t, err, "the plan default/store needs pods.enabled=true")
	_, err = c.install(chart, "{agent: {enabled: false}, pods: {enabled: true}}")
	expectError(t, err, "the plan etcdplan-system/control-plane needs agent.enabled=true")
	_, err = c.install(chart, "agent: {paths: {state: /mnt/etcdplan}}", "--reuse-values")
	expectError(t, err, "needs agent.paths.state=/var/lib/etcdplan;")

	// Any other path can be corrected, but not forgotten.
	must.Have(c.install(chart, "agent: {paths: {data: /mnt/a, pki: /mnt/b, manifests: /mnt/c, podLogs: /mnt/d, dockerLogs: /mnt/e}}", "--reuse-values"))(t)
	_, err = c.install(chart, withPods)
	expectError(t, err, "control-plane needs agent.paths.", "paths.data=/mnt/a", "paths.pki=/mnt/b", "paths.manifests=/mnt/c", "paths.podLogs=/mnt/d", "paths.dockerLogs=/mnt/e")
	must.Have(c.install(chart, "agent: {paths: {data: /var/lib/etcd/}}", "--reuse-values", "--dry-run=server"))(t)

	// An uninstall removes everything but the CRDs and the namespace, and a new installation takes those up again.
	kept, inUseBefore := c.uids(own), c.uids(used)
	for key, object := range own {
		if !isKept(object) {
			delete(kept, key)
		}
	}
	must.Equal(t, len(kept), 4)
	must.Have(c.helm("", "uninstall", "etcdplan"))(t)
	must.Equal(t, c.uids(own), kept)
	must.Have(c.install(chart, withPods))(t)
	must.Equal(t, len(c.uids(own)), len(own))
	must.Equal(t, c.uids(used), inUseBefore)

	// A released plan needs nothing.
	release := client.RawPatch(types.MergePatchType, []byte(`{"status": {"phase": "Released"}}`))
	must.Check(t, c.client.Status().Patch(t.Context(), used[podsPlan].DeepCopy(), release))
	must.Have(c.install(chart, "namespace: {manage: false}"))(t)
	must.Equal(t, c.live(own["ClusterRole//etcdplan-pods"]), nil)
	must.Equal(t, c.podSecurityLevel(), "privileged")
}

func TestTheChartTakesOverFromTheManifests(t *testing.T) {
	t.Parallel()
	older := strings.ReplaceAll(released(t, "install.yaml"), ":v1.2.3@", ":v1.0.0@")
	c, own := newCluster(t), parse(t, older)

	// The namespace is the user's, as it is when a pull secret must be there first.
	space := own["Namespace//"+namespace]
	space.SetLabels(map[string]string{podSecurity: "baseline"})
	c.create(space)
	_, err := c.install(chart, "")
	expectError(t, err, "level baseline", "kubectl label --overwrite namespace etcdplan-system "+podSecurity+"=privileged")
	unlabel := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {%q: null}}}`, podSecurity))
	must.Check(t, c.client.Patch(t.Context(), space.DeepCopy(), unlabel))
	notes := must.Have(c.install(chart, "", "--dry-run=server"))(t)
	must.Equal(t, strings.Contains(notes, "The chart has left the namespace alone"), true)

	for _, object := range own {
		if object != space {
			c.create(object)
		}
	}
	before := c.uids(own)
	must.Have(c.install(chart, "", "--take-ownership", "--force-conflicts"))(t)
	must.Equal(t, c.uids(own), before)
	must.Equal(t, strings.Contains(typed[appsv1.Deployment](t, c.live(own[manager])).Spec.Template.Spec.Containers[0].Image, ":v1.2.3@"), true)

	must.Have(c.helm("", "uninstall", "etcdplan"))(t)
	for key, object := range own {
		if exists := c.live(object) != nil; exists != isKept(object) {
			t.Errorf("after the uninstall, %s exists: %t", key, exists)
		}
	}
}
