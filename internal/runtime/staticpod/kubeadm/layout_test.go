package kubeadm_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/test/must"
)

const pki = "/etc/kubernetes/pki/etcd"

// storing returns a member whose paths in the container differ from its paths on the node.
func storing(node, dataDir, pkiDir string) corev1.Pod {
	pod := etcd(node, "3.6.5", "--data-dir=/data --trusted-ca-file=/tls/ca.crt")
	for name, dir := range map[string]string{"data": dataDir, "tls": pkiDir} {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	return pod
}

func describe(t *testing.T, config string, pods ...corev1.Pod) kubeadm.Description {
	t.Helper()
	described := must.Have(kubeadm.Describe(nil, pods, must.Have(kubeadm.Read(configMap(config)))(t), v365))(t)
	described.Name, described.Namespace = "main", "etcdplan-system"
	return described
}

func TestKubeadmsDefaultLayoutNeedsNoPatch(t *testing.T) {
	described := describe(t, v1beta4+"kubernetesVersion: v1.34.3\netcd: {local: {dataDir: /var/lib/etcd/}}", storing("a", "/var/lib/etcd", pki))
	must.Equal(t, len(described.Dirs)+len(described.Assumptions)+len(described.Warnings), 0)
}

func TestThePrintedPatchMovesTheAgentsDirectories(t *testing.T) {
	plan := must.Have(describe(t, "", storing("a", "/mnt/fast: etcd", "/srv/pki/etcd")).Plan())(t)
	must.Equal(t, regexp.MustCompile(`agent\.paths\..*`).FindAllString(string(plan), -1), []string{`agent.paths.data: "/mnt/fast: etcd"`, `agent.paths.pki: "/srv/pki/etcd"`})
	var patch strings.Builder
	for _, oneLine := range regexp.MustCompile(`(?m)^#   (.*\n)`).FindAllSubmatch(plan, -1) {
		patch.Write(oneLine[1])
	}

	shipped := must.Have(os.ReadFile("../../../../config/agent/agent.yaml"))(t)
	asJSON := func(text []byte) []byte { return must.Have(yaml.YAMLToJSON(text))(t) }
	var got, want appsv1.DaemonSet
	must.Check(t, yaml.UnmarshalStrict(must.Have(strategicpatch.StrategicMergePatch(asJSON(shipped), asJSON([]byte(patch.String())), got))(t), &got))
	must.Check(t, yaml.Unmarshal(shipped, &want))

	agent, moved := &want.Spec.Template.Spec.Containers[0], map[string]string{"data": "/mnt/fast: etcd", "pki": "/srv/pki/etcd"}
	agent.Args = append(agent.Args, "--data-dir="+moved["data"], "--pki-dir="+moved["pki"])
	for i, mount := range agent.VolumeMounts {
		if dir := moved[mount.Name]; dir != "" {
			agent.VolumeMounts[i].MountPath, agent.VolumeMounts[i].MountPropagation = dir, new(corev1.MountPropagationHostToContainer)
		}
	}
	for _, volume := range want.Spec.Template.Spec.Volumes {
		if dir := moved[volume.Name]; dir != "" {
			volume.HostPath.Path = dir
		}
	}
	for _, spec := range []corev1.PodSpec{got.Spec.Template.Spec, want.Spec.Template.Spec} {
		slices.SortFunc(spec.Volumes, func(a, b corev1.Volume) int { return strings.Compare(a.Name, b.Name) })
		slices.SortFunc(spec.Containers[0].VolumeMounts, func(a, b corev1.VolumeMount) int { return strings.Compare(a.Name, b.Name) })
	}
	must.Equal(t, got, want)
}

func TestDescribeWarnsOfTheNextNode(t *testing.T) {
	for name, test := range map[string]struct{ config, dataDir, want string }{
		"data that was moved by hand": {"etcd: {local: {}}", "/mnt/etcd", "data in /mnt/etcd, but kubeadm's next join or upgrade would use /var/lib/etcd; correct etcd.local.dataDir"},
		"data that has yet to move":   {"etcd: {local: {dataDir: /mnt/etcd}}", "/var/lib/etcd", "would use /mnt/etcd"},
		"data that kubeadm moved":     {"etcd: {local: {dataDir: /mnt/etcd}}", "/mnt/etcd", ""},
		"data that a flag moved":      {"etcd: {local: {dataDir: /mnt, extraArgs: [{name: data-dir, value: /mnt/etcd}]}}", "/mnt/etcd", ""},
		"certificates":                {"certificatesDir: /srv/pki", "/var/lib/etcd", "would use /srv/pki/etcd; correct certificatesDir"},
		"a newer kubeadm":             {"kubernetesVersion: v1.37.0", "/var/lib/etcd", "etcd 3.6 is older than the 3.7 that kubeadm 1.37 comes with"},
	} {
		t.Run(name, func(t *testing.T) {
			got := strings.Join(describe(t, v1beta4+test.config, storing("a", test.dataDir, pki)).Warnings, "\n")
			if !strings.Contains(got, test.want) || test.want == "" && got != "" {
				t.Errorf("got the warnings %q, want %q", got, test.want)
			}
		})
	}
}
