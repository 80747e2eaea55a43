package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

const (
	volumeDir, tlsDir = "/var/lib/etcd", "/etc/etcd/tls"
	dataCheck         = "data-check"
	// runsAnnotation names the configuration hash and the data directory of a pod. Nothing else decides whether a
	// pod is current, so a newer controller restarts no pod.
	runsAnnotation = "etcdplan.dev/runs"

	// proxyDelaySeconds is the time between a pod leaving the client Service and stopping, in which proxies learn
	// of the change.
	proxyDelaySeconds = 3
	// stopGrace is the pod's grace period in seconds. It is far above the 8s that etcd takes to drain its watches.
	stopGrace = 60
)

var dataMount = corev1.VolumeMount{Name: "data", MountPath: volumeDir}

func (m *member) runs(config *v1.MemberConfig) string {
	return config.Revision + " " + onVolume(m.record.DataDir)
}

func (m *member) dataVolume() corev1.Volume {
	return corev1.Volume{Name: dataMount.Name, VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: m.name()},
	}}
}

// templateOf parses a configuration's pod template. It repeats the planner's validation, since an EtcdMember can
// be edited.
func templateOf(config *v1.MemberConfig) (podtemplate.Template, error) {
	template, problems := podtemplate.Parse(config.Template)
	if len(problems) > 0 {
		return template, errors.New(plan.Describe(problems))
	}
	return template, nil
}

// basePod returns what a member's pod shares with its preflight pods and Jobs: where it may run, and as which
// user.
func basePod(template podtemplate.Template) corev1.PodSpec {
	given, security := template.Spec, kube.RestrictedPod()
	security.RunAsUser = cmp.Or(given.SecurityContext.RunAsUser, security.RunAsUser)
	security.RunAsGroup = cmp.Or(given.SecurityContext.RunAsGroup, security.RunAsUser)
	security.FSGroup, security.FSGroupChangePolicy = cmp.Or(given.SecurityContext.FSGroup, security.RunAsGroup), new(corev1.FSGroupChangeOnRootMismatch)
	return corev1.PodSpec{
		NodeSelector: given.NodeSelector, Tolerations: given.Tolerations, Affinity: &corev1.Affinity{NodeAffinity: given.Affinity.NodeAffinity},
		PriorityClassName: given.PriorityClassName, SchedulerName: given.SchedulerName, RuntimeClassName: given.RuntimeClassName,
		ImagePullSecrets: given.ImagePullSecrets, DNSConfig: given.DNSConfig, SecurityContext: security,
		// A Service named etcd-… would set variables that etcd takes for flags.
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
	}
}

func baseContainer(config *v1.MemberConfig, template podtemplate.Template, flags map[string]string) corev1.Container {
	container := corev1.Container{
		Name: podtemplate.Container, Image: cmp.Or(config.Image, imageref.KubeadmImage.At(config.Version).String()),
		// A member must be able to restart while its registry is unavailable.
		ImagePullPolicy: cmp.Or(template.Etcd().ImagePullPolicy, corev1.PullIfNotPresent),
		Command:         []string{"etcd"}, Args: etcdflags.Args(literalValues(flags)),
		SecurityContext: kube.RestrictedContainer(), TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	for _, variable := range template.Etcd().Env {
		container.Env = append(container.Env, corev1.EnvVar{Name: variable.Name, Value: kube.Literal(variable.Value)})
	}
	return container
}

// literalValues escapes the flags' values, so that the kubelet expands no $(VARIABLE) in them.
func literalValues(flags map[string]string) map[string]string {
	escaped := make(map[string]string, len(flags))
	for name, value := range flags {
		escaped[name] = kube.Literal(value)
	}
	return escaped
}

func (m *member) flags(config *v1.MemberConfig) map[string]string {
	flags := map[string]string{}
	maps.Copy(flags, config.Flags)
	maps.Copy(flags, map[string]string{
		"name": m.name(), "data-dir": m.record.DataDir,
		"listen-peer-urls": fmt.Sprint("https://0.0.0.0:", peerPort), "initial-advertise-peer-urls": m.peerURL(),
		"listen-client-urls": fmt.Sprint("https://0.0.0.0:", clientPort), "advertise-client-urls": m.clientURL(),
		"listen-metrics-urls":   fmt.Sprint("http://0.0.0.0:", metricsPort),
		"peer-client-cert-file": path.Join(tlsDir, peerCertKey), "peer-client-key-file": path.Join(tlsDir, peerKeyKey),
	})
	for _, side := range []string{"", "peer-"} {
		flags[side+"cert-file"], flags[side+"key-file"] = path.Join(tlsDir, certKey), path.Join(tlsDir, keyKey)
		flags[side+"trusted-ca-file"], flags[side+"client-cert-auth"] = path.Join(tlsDir, trustFile(config)), yes
	}
	return flags
}

func resourcesOf(template podtemplate.Template) corev1.ResourceRequirements {
	given := template.Etcd().Resources
	if given.Requests == nil && given.Limits == nil {
		given.Requests = resourceList("100m", "100Mi")
	}
	return corev1.ResourceRequirements{Requests: given.Requests, Limits: given.Limits}
}

// etcdContainer returns the member's container. It has no liveness probe, which would kill a member that loads a
// large database or waits for a quorum.
func (m *member) etcdContainer(config *v1.MemberConfig, template podtemplate.Template) corev1.Container {
	container := baseContainer(config, template, m.flags(config))
	for _, name := range []string{stateVariable, clusterVariable, tokenVariable} {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{
			ConfigMapKeyRef: &corev1.ConfigMapKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: m.name()}, Key: name},
		}})
	}
	container.Resources = resourcesOf(template)
	container.Ports = []corev1.ContainerPort{
		{Name: "client", ContainerPort: clientPort}, {Name: "peer", ContainerPort: peerPort}, {Name: "metrics", ContainerPort: metricsPort},
	}
	container.VolumeMounts = []corev1.VolumeMount{dataMount, {Name: "tls", MountPath: tlsDir, ReadOnly: true}}
	// The probe makes a linearizable read. It ignores NOSPACE, because a full database still serves reads, and the
	// deletions that fix it.
	container.ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(metricsPort), Path: "/health?exclude=NOSPACE"}},
		PeriodSeconds: 2, TimeoutSeconds: 2, FailureThreshold: 3,
	}
	container.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: proxyDelaySeconds}}}
	return container
}

// spread spreads the members over nodes and zones. That is only a preference, so that a cluster with few nodes
// still has members. A template can require it.
func (m *member) spread(pod *corev1.PodSpec, template podtemplate.Template) {
	staying := &metav1.LabelSelector{MatchLabels: m.labels(), MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: leavingLabel, Operator: metav1.LabelSelectorOpDoesNotExist},
	}}
	staying.MatchLabels[roleLabel] = roleMember
	apart := func(weight int32, key string) corev1.WeightedPodAffinityTerm {
		return corev1.WeightedPodAffinityTerm{Weight: weight, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: staying}}
	}
	pod.Affinity.PodAffinity, pod.TopologySpreadConstraints = template.Spec.Affinity.PodAffinity, template.Spec.TopologySpreadConstraints
	pod.Affinity.PodAntiAffinity = cmp.Or(template.Spec.Affinity.PodAntiAffinity, &corev1.PodAntiAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{apart(100, corev1.LabelHostname), apart(50, corev1.LabelTopologyZone)},
	})
}

func (m *member) podTemplate(config *v1.MemberConfig) (corev1.PodTemplateSpec, error) {
	template, err := templateOf(config)
	pod := corev1.PodTemplateSpec{Spec: basePod(template)}
	pod.Labels, pod.Annotations = map[string]string{"app.kubernetes.io/name": "etcd"}, map[string]string{}
	maps.Copy(pod.Labels, template.Metadata.Labels)
	maps.Copy(pod.Labels, m.ownMeta().Labels)
	if m.setStateLabels(pod.Labels); m.defragmenting() != nil {
		delete(pod.Labels, servingLabel)
	}
	maps.Copy(pod.Annotations, template.Metadata.Annotations)
	pod.Annotations[runsAnnotation] = m.runs(config)

	m.spread(&pod.Spec, template)
	pod.Spec.Containers = []corev1.Container{m.etcdContainer(config, template)}
	pod.Spec.Volumes = []corev1.Volume{m.dataVolume(), kube.SecretVolume("tls", m.serverName())}
	pod.Spec.TerminationGracePeriodSeconds = new(int64(stopGrace))
	return pod, err
}

func (m *member) statefulSetFor(pod corev1.PodTemplateSpec) appsv1.StatefulSetSpec {
	spec := appsv1.StatefulSetSpec{
		Replicas: new(int32(1)), Selector: &metav1.LabelSelector{MatchLabels: m.ownMeta().Labels}, ServiceName: m.name(), Template: pod,
		PodManagementPolicy: appsv1.ParallelPodManagement, RevisionHistoryLimit: new(int32(1)),
		UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
	}
	// If the PVC is being deleted, only the pod keeps it from disappearing, so the pod is not stopped.
	if (m.spec.Pod.Stopped && m.pvc.DeletionTimestamp == nil) || m.fenceStopsPod() {
		*spec.Replicas = 0
	}
	return spec
}

func (m *member) setSpec(ctx context.Context) (appsv1.StatefulSetSpec, error) {
	pod, err := m.podTemplate(m.record.Config)
	if err == nil && m.record.Newer != nil {
		// Only the data can tell whether an older etcd may start on it, and only after the newer etcd has stopped.
		// So an init container checks.
		var image string
		image, err = m.jobs.Image(ctx)
		check := job.Container(image, "", "readable", "--data-dir="+m.record.DataDir, "--version="+m.record.Config.Version)
		check.Name, check.VolumeMounts, check.Env = dataCheck, []corev1.VolumeMount{dataMount}, nil
		check.Resources = pod.Spec.Containers[0].Resources
		pod.Spec.InitContainers = []corev1.Container{check}
	}
	return m.statefulSetFor(pod), err
}
