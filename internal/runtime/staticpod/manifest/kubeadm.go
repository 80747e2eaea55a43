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
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

const (
	probeHost = "127.0.0.1"
	probePort = 2381
	// learnerStartupTimeout is how long the startup probe of a new member may fail before the kubelet restarts the
	// member.
	learnerStartupTimeout = time.Hour
)

// KubeadmFlags are the flags that kubeadm sets by default, apart from those that etcdplan owns.
var KubeadmFlags = map[string]string{
	MetricsFlag:                      fmt.Sprintf("http://%s:%d", probeHost, probePort),
	"snapshot-count":                 "10000",
	"feature-gates":                  "InitialCorruptCheck=true",
	"watch-progress-notify-interval": "5s",
}

// Member holds the identity and the directories that a new manifest needs. Another tool's manifest may not show
// them.
type Member struct {
	Name, PeerURL, ClientURL string
	Version                  version.Version
	// DataDir and PKIDir are paths on the node.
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

// LoopbackURL returns the URL at which kubeadm's API server looks for etcd, in the IP family of clientURL.
func LoopbackURL(clientURL string) string {
	if strings.Contains(clientURL, "[") {
		return DefaultURL("::1", ClientPort)
	}
	return DefaultURL(probeHost, ClientPort)
}

// New returns the manifest that kubeadm would write for a member, with the given settable flags.
func New(member Member, image string, settable map[string]string) ([]byte, error) {
	flags := member.flags()
	maps.Copy(flags, Settable(settable))
	pod := kubeadmPod(member)
	container := &pod.Spec.Containers[0]
	container.Command, container.ImagePullPolicy = []string{Etcd}, corev1.PullIfNotPresent
	// A learner is not ready, and copying a large database can take longer than the four minutes that kubeadm's
	// startup probe allows.
	container.StartupProbe.FailureThreshold = int32(learnerStartupTimeout/time.Second) / container.StartupProbe.PeriodSeconds
	return marshalWithProbes(pod, image, flags)
}

// FromLegacy returns the manifest that kubeadm would write for a member, but with the image, listeners, flags and
// resources from another tool's manifest.
func FromLegacy(legacy *Program, member Member) ([]byte, error) {
	flags := Settable(legacy.Flags)
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if legacy.Scripted && !legacy.FromEnvironment(name) && strings.ContainsAny(flags[name], "$`") {
			return nil, fmt.Errorf("its script computes --%s; write the literal value in the manifest", name)
		}
	}
	variables := slices.Clone(legacy.Container.Env)
	for _, variable := range legacy.exported {
		flag := flagOfVariable(variable)
		if flag == "" || etcdflags.Owned(flag) {
			continue
		}
		if strings.ContainsAny(variable.Value, "$`") {
			return nil, fmt.Errorf("its script computes %s; write the literal value in the manifest", variable.Name)
		}
		variables = append(slices.DeleteFunc(variables, func(v corev1.EnvVar) bool { return v.Name == variable.Name }), variable)
	}
	if legacy.hidden != "" {
		return nil, fmt.Errorf("its script takes flags from %s; write those flags in the manifest", legacy.hidden)
	}
	if wal := legacy.Flags["wal-dir"]; wal != "" {
		return nil, fmt.Errorf("it keeps its write-ahead log outside the data directory, in %s", wal)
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
	// Variables are not converted to flags, because not every ETCD_ variable has a flag.
	container.Env = slices.DeleteFunc(variables, func(v corev1.EnvVar) bool {
		return etcdflags.Owned(flagOfVariable(corev1.EnvVar{Name: v.Name}))
	})

	return marshalWithProbes(pod, legacy.Container.Image, flags)
}

// marshalWithProbes sets the image and the flags, and returns the pod as YAML. If no listener serves the kubelet's
// probes, it adds one.
func marshalWithProbes(pod *corev1.Pod, image string, flags map[string]string) ([]byte, error) {
	program := Find(pod, Etcd)
	program.Set(image, flags)
	if !program.ServesProbes() {
		for _, listener := range program.URLs(MetricsFlag) {
			if ip := addressOf(listener.Hostname()); listener.Port() == strconv.Itoa(probePort) && (ip.IsUnspecified() || ip.Equal(addressOf(probeHost))) {
				return nil, fmt.Errorf("its metrics at %s take the port that the kubelet must probe without TLS; move the metrics to another port", listener)
			}
		}
		flags[MetricsFlag] = strings.TrimPrefix(flags[MetricsFlag]+","+KubeadmFlags[MetricsFlag], ",")
		program.Set(image, flags)
	}
	return yaml.Marshal(pod)
}

// kubeadmPod returns kubeadm's pod for etcd, without an image or a command. It has the names, the labels and the
// annotation by which kubeadm finds a member.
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
