package chart

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	nodeagent "github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/test/must"
)

func isKept(object *unstructured.Unstructured) bool {
	return object.GetKind() == "Namespace" || object.GetKind() == "CustomResourceDefinition"
}

// The only difference is that the chart marks the CRDs and the namespace to be kept.
func TestTheChartEqualsTheManifests(t *testing.T) {
	t.Parallel()
	install := released(t, "install.yaml")
	for values, manifests := range map[string][]string{
		"":                      {install},
		"pods: {enabled: true}": {install, released(t, "install-pods.yaml")},
		"{pods: {enabled: true}, agent: {enabled: false}}": {released(t, "install-standalone.yaml")},
		"monitoring: {enabled: true}":                      {install, released(t, "install-monitoring.yaml")},
	} {
		want := parse(t, manifests...)
		for _, object := range want {
			if isKept(object) {
				annotations := map[string]string{"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}
				maps.Copy(annotations, object.GetAnnotations())
				object.SetAnnotations(annotations)
			}
		}
		must.Equal(t, render(t, values), want)
	}
}

func TestHelmFindsNoFaultInTheChart(t *testing.T) {
	t.Parallel()
	must.Have(helm(t, os.DevNull, "monitoring: {enabled: true}", "lint", "--strict", "--kube-version", "1.34.0", chart))(t)
}

func TestTheImage(t *testing.T) {
	t.Parallel()
	own := regexp.MustCompile(`@sha256:\w+`).FindString(released(t, "install.yaml"))
	other := "sha256:" + strings.Repeat("0", 64)
	for image, want := range map[string]string{
		"{repository: 'mirror.example.com:5000/etcdplan'}": "mirror.example.com:5000/etcdplan:v1.2.3" + own,
		"{tag: patched}":                        repository + ":patched",
		"{tag: patched, digest: " + other + "}": repository + ":patched@" + other,
	} {
		rendered := render(t, "image: "+image)
		must.Equal(t, typed[appsv1.Deployment](t, rendered[manager]).Spec.Template.Spec.Containers[0].Image, want)
		must.Equal(t, typed[appsv1.DaemonSet](t, rendered[agent]).Spec.Template.Spec.Containers[0].Image, want)
	}
}

func TestValuesReachThePods(t *testing.T) {
	t.Parallel()
	defaults, rendered := parse(t, released(t, "install.yaml")), render(t, `
image: {pullPolicy: Never, pullSecrets: [one, two]}
manager:
  replicas: 1
  resources: {requests: {cpu: 1}, limits: null}
  tolerations: [{key: dedicated, value: etcd}]
  nodeSelector: {zone: "1"}
agent:
  resources: {limits: {memory: 1Gi}}
  tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]`)
	wantManager, wantAgent := typed[appsv1.Deployment](t, defaults[manager]), typed[appsv1.DaemonSet](t, defaults[agent])
	managerPod, agentPod := &wantManager.Spec.Template.Spec, &wantAgent.Spec.Template.Spec
	for _, pod := range []*corev1.PodSpec{managerPod, agentPod} {
		pod.Containers[0].ImagePullPolicy, pod.ImagePullSecrets = corev1.PullNever, []corev1.LocalObjectReference{{Name: "one"}, {Name: "two"}}
	}
	wantManager.Spec.Replicas, managerPod.NodeSelector["zone"] = new(int32(1)), "1"
	managerPod.Containers[0].Resources.Requests["cpu"], managerPod.Containers[0].Resources.Limits = resource.MustParse("1"), nil
	managerPod.Tolerations = append(managerPod.Tolerations, corev1.Toleration{Key: "dedicated", Value: "etcd"})
	agentPod.Containers[0].Resources.Limits = corev1.ResourceList{"memory": resource.MustParse("1Gi")}
	agentPod.Tolerations = []corev1.Toleration{{Key: "node-role.kubernetes.io/control-plane", Operator: corev1.TolerationOpExists}}

	must.Equal(t, typed[appsv1.Deployment](t, rendered[manager]), wantManager)
	must.Equal(t, typed[appsv1.DaemonSet](t, rendered[agent]), wantAgent)
}

// The paths have the characters that YAML and Helm's templates would act on.
func TestEachPathMovesItsVolumeItsMountAndItsFlag(t *testing.T) {
	t.Parallel()
	moved := func(path string) string { return `/mnt/{{ "it's" }} #1` + path }
	want := typed[appsv1.DaemonSet](t, parse(t, released(t, "install.yaml"))[agent])
	pod, paths := &want.Spec.Template.Spec, map[string]string{}
	for _, volume := range pod.Volumes {
		volume.HostPath.Path = moved(volume.HostPath.Path)
		paths[strings.Replace(volume.Name, "-logs", "Logs", 1)] = volume.HostPath.Path + "/"
	}
	container := &pod.Containers[0]
	for i, mount := range container.VolumeMounts {
		container.VolumeMounts[i].MountPath = moved(mount.MountPath)
	}
	for _, dir := range new(nodeagent.Options).Dirs() {
		container.Args = append(container.Args, "--"+dir.Flag+"="+moved(dir.Default))
	}

	values := must.Have(yaml.Marshal(map[string]any{"agent": map[string]any{"paths": paths}}))(t)
	must.Equal(t, typed[appsv1.DaemonSet](t, render(t, string(values))[agent]), want)
}

func TestEachPartOfMonitoringCanBeLeftOut(t *testing.T) {
	t.Parallel()
	install := parse(t, released(t, "install.yaml"))
	for value, want := range map[string][]string{
		"monitors":  {"ConfigMap", "PrometheusRule"},
		"rules":     {"ConfigMap", "PodMonitor", "ServiceMonitor"},
		"dashboard": {"PodMonitor", "PrometheusRule", "ServiceMonitor"},
	} {
		kinds := map[string]bool{}
		for key, object := range render(t, "monitoring: {enabled: true, labels: {release: prometheus}, "+value+": false}") {
			if install[key] == nil {
				kinds[object.GetKind()] = true
			}
			must.Equal(t, object.GetLabels()["release"] == "prometheus", install[key] == nil)
		}
		must.Equal(t, slices.Sorted(maps.Keys(kinds)), want)
	}
}

func TestTheNamespaceCanBeLeftOut(t *testing.T) {
	t.Parallel()
	want := parse(t, released(t, "install.yaml"))
	delete(want, "Namespace//"+namespace)
	must.Equal(t, slices.Sorted(maps.Keys(render(t, "namespace: {manage: false}"))), slices.Sorted(maps.Keys(want)))
}

func TestBadValuesAreNamed(t *testing.T) {
	t.Parallel()
	for values, complaints := range map[string][]string{
		"{agent: {path: {data: /mnt}}, pods: {enabled: 'no'}, image: {tag: 1.2}}": {"'path' not allowed", "/pods/enabled", "/image/tag"},
		"agent: {paths: {data: null}}":                                            {"missing property 'data'"},
		"agent: {enabled: false}":                                                 {"set one of them to true"},
		"image: {repository: 'registry.example.com/controller:v1', tag: 'v1@sha256:0', digest: abc}": {
			"image.repository", "with no tag", "image.tag", "image.digest: \"abc\"",
		},
		"agent: {paths: {data: mnt/etcd, pki: /, state: /var/log/pods/, manifests: /$(HOME)}}": {
			`agent.paths.data: "mnt/etcd" cannot`, `agent.paths.pki: "/" cannot`, "is also agent.paths.podLogs", "agent.paths.manifests",
		},
		"{agent: {tolerations: [{key: dedicated}]}, manager: {resources: {limits: {memory: 1GB}}}}": {
			"would keep the agent off the control plane", `manager.resources.limits.memory: "1GB" is not a quantity`,
		},
	} {
		_, err := template(t, values)
		expectError(t, err, complaints...)
	}

	_, err := template(t, "", "--namespace", "etcd", "--kube-version", "1.31.4-vendor.1")
	expectError(t, err, "use --namespace etcdplan-system", "the agent needs Kubernetes 1.32")
	_, err = helm(t, os.DevNull, "", "template", root+"/config/chart", "--kube-version", "1.34.0")
	expectError(t, err, "run `make dist`")
}

func TestEveryValueIsDocumented(t *testing.T) {
	var values map[string]any
	must.Check(t, yaml.Unmarshal(must.Have(os.ReadFile(root+"/config/chart/values.yaml"))(t), &values))
	var names []string
	var collect func(prefix string, values map[string]any)
	collect = func(prefix string, values map[string]any) {
		for name, value := range values {
			if inner, _ := value.(map[string]any); len(inner) > 0 && name != "resources" {
				collect(prefix+name+".", inner)
			} else {
				names = append(names, prefix+name)
			}
		}
	}
	collect("", values)

	var documented []string
	page := string(must.Have(os.ReadFile(root + "/docs/reference/chart.md"))(t))
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+\\.[\\w.]+)` \\|").FindAllStringSubmatch(page, -1) {
		documented = append(documented, row[1])
	}
	must.Equal(t, slices.Sorted(slices.Values(documented)), slices.Sorted(slices.Values(names)))
}
