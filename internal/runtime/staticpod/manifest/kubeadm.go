package manifest

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

const (
	probeHost = "127.0.0.1"
	probePort = 2381
	// learnerMayTake is how long the kubelet leaves a new member alone.
	learnerMayTake = time.Hour
)

// KubeadmImage is the repository that kubeadm takes etcd from.
var KubeadmImage = imageref.Image{Repository: "registry.k8s.io/etcd"}

// KubeadmFlags are those that kubeadm sets by itself, beside the owned ones.
var KubeadmFlags = map[string]string{
	MetricsFlag:                      fmt.Sprintf("http://%s:%d", probeHost, probePort),
	"snapshot-count":                 "10000",
	"feature-gates":                  "InitialCorruptCheck=true",
	"watch-progress-notify-interval": "5s",
}

// Member is what a manifest must know that another tool's may not say.
type Member struct {
	Name, PeerURL, ClientURL string
	Version                  version.Version
	// DataDir and PKIDir are on the host.
	DataDir, PKIDir string
}

func (m Member) flags() map[string]string {
	flags := map[string]string{
		"name": m.Name, "data-dir": m.DataDir, "advertise-client-urls": m.ClientURL, "initial-advertise-peer-urls": m.PeerURL,
		"listen-client-urls": LoopbackURL(m.ClientURL) + "," + m.ClientURL, "listen-peer-urls": m.PeerURL,
	}
	for side, name := range map[string]string{"": "server", "peer-": "peer"} {
		flags[side+"cert-file"] = path.Join(m.PKIDir, name+".crt")
		flags[side+"key-file"] = path.Join(m.PKIDir, name+".key")
		flags[side+"trusted-ca-file"] = path.Join(m.PKIDir, "ca.crt")
		flags[side+"client-cert-auth"] = "true"
	}
	return flags
}

// LoopbackURL is where kubeadm's API server looks for etcd, in the family of a member's URL.
func LoopbackURL(clientURL string) string {
	if strings.Contains(clientURL, "[") {
		return DefaultURL("::1", ClientPort)
	}
	return DefaultURL(probeHost, ClientPort)
}

// New writes the manifest that kubeadm would have for a member, with the given settable flags.
func New(member Member, image string, settable map[string]string) ([]byte, error) {
	flags := member.flags()
	maps.Copy(flags, Settable(settable))
	pod := kubeadmPod(member)
	container := &pod.Spec.Containers[0]
	container.Command, container.ImagePullPolicy = []string{Etcd}, corev1.PullIfNotPresent
	// A learner is not ready, and a large database can take longer than kubeadm's four minutes.
	container.StartupProbe.FailureThreshold = int32(learnerMayTake/time.Second) / container.StartupProbe.PeriodSeconds
	return finish(pod, image, flags)
}

// FromLegacy writes the manifest that kubeadm would have for a member, with the image,
// listeners, tuning and resources of another tool's.
func FromLegacy(legacy *Program, member Member) ([]byte, error) {
	flags := Settable(legacy.Flags)
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if legacy.Scripted && !legacy.FromEnvironment(name) && strings.ContainsAny(flags[name], "$`") {
			return nil, fmt.Errorf("its script computes --%s; write the value out", name)
		}
	}
	variables := slices.Clone(legacy.Container.Env)
	for _, variable := range legacy.exported {
		flag := flagOfVariable(variable)
		if flag == "" || etcdflags.Owned(flag) {
			continue
		}
		if strings.ContainsAny(variable.Value, "$`") {
			return nil, fmt.Errorf("its script computes %s; write the value out", variable.Name)
		}
		variables = append(slices.DeleteFunc(variables, func(v corev1.EnvVar) bool { return v.Name == variable.Name }), variable)
	}
	if legacy.hidden != "" {
		return nil, fmt.Errorf("its script takes flags from %s; write them out", legacy.hidden)
	}
	if wal := legacy.Flags["wal-dir"]; wal != "" {
		return nil, fmt.Errorf("it keeps its log apart, in %s", wal)
	}

	listeners := func(flag, advertised string) string {
		if listed := legacy.Flags[flag]; listed != "" && !strings.Contains(listed, "$") {
			return listed
		}
		return "https://0.0.0.0" + advertised[strings.LastIndex(advertised, ":"):]
	}
	maps.Copy(flags, member.flags())
	flags["listen-client-urls"] = listeners("listen-client-urls", member.ClientURL)
	flags["listen-peer-urls"] = listeners("listen-peer-urls", member.PeerURL)

	pod := kubeadmPod(member)
	container := &pod.Spec.Containers[0]
	container.Command, container.ImagePullPolicy = []string{legacy.Binary}, legacy.Container.ImagePullPolicy
	if len(legacy.Container.Resources.Requests)+len(legacy.Container.Resources.Limits) > 0 {
		container.Resources = legacy.Container.Resources
	}
	// Not every variable that looks like a flag is one, so they stay variables.
	container.Env = slices.DeleteFunc(variables, func(v corev1.EnvVar) bool {
		return etcdflags.Owned(flagOfVariable(corev1.EnvVar{Name: v.Name}))
	})

	return finish(pod, legacy.Container.Image, flags)
}

// finish sees to it that etcd serves the kubelet's probes.
func finish(pod *corev1.Pod, image string, flags map[string]string) ([]byte, error) {
	program := Find(pod, Etcd)
	program.Set(image, flags)
	if !program.ServesProbes() {
		for _, listener := range program.URLs(MetricsFlag) {
			if ip := addressOf(listener.Hostname()); listener.Port() == strconv.Itoa(probePort) && (ip.IsUnspecified() || ip.Equal(addressOf(probeHost))) {
				return nil, fmt.Errorf("its metrics at %s take the port that the kubelet is to probe without TLS; move them", listener)
			}
		}
		flags[MetricsFlag] = strings.TrimPrefix(flags[MetricsFlag]+","+KubeadmFlags[MetricsFlag], ",")
		program.Set(image, flags)
	}
	return yaml.Marshal(pod)
}

// kubeadmPod has the names, labels and annotation by which kubeadm finds a member.
func kubeadmPod(member Member) *corev1.Pod {
	live, ready := "/livez", "/readyz"
	if member.Version.Less(version.Of("3.5.11")) {
		live, ready = "/health?exclude=NOSPACE&serializable=true", "/health?exclude=NOSPACE"
	}
	probe := func(path string, period, failures int32) *corev1.Probe {
		get := &corev1.HTTPGetAction{Host: probeHost, Path: path, Port: intstr.FromString("probe-port"), Scheme: corev1.URISchemeHTTP}
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: get}, PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 15}
	}
	volume := func(name, dir string) corev1.Volume {
		hostPath := &corev1.HostPathVolumeSource{Path: dir, Type: new(corev1.HostPathDirectoryOrCreate)}
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: hostPath}}
	}

	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: Etcd, Namespace: metav1.NamespaceSystem,
			Labels:      map[string]string{"component": Etcd, "tier": "control-plane"},
			Annotations: map[string]string{"kubeadm.kubernetes.io/etcd.advertise-client-urls": member.ClientURL},
		},
		Spec: corev1.PodSpec{
			HostNetwork: true, PriorityClassName: "system-node-critical", Priority: new(int32(2000001000)),
			SecurityContext: &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
			Volumes:         []corev1.Volume{volume("etcd-certs", member.PKIDir), volume("etcd-data", member.DataDir)},
			Containers: []corev1.Container{{
				Name:          Etcd,
				Ports:         []corev1.ContainerPort{{Name: "probe-port", ContainerPort: probePort, Protocol: corev1.ProtocolTCP}},
				LivenessProbe: probe(live, 10, 8), ReadinessProbe: probe(ready, 1, 3), StartupProbe: probe(ready, 10, 24),
				VolumeMounts: []corev1.VolumeMount{{Name: "etcd-data", MountPath: member.DataDir}, {Name: "etcd-certs", MountPath: member.PKIDir}},
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("100Mi"),
				}},
			}},
		},
	}
}
