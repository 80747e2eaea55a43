package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// schedulingTimeout is how long a pod may be unscheduled before that is reported. A volume may have to be
	// provisioned first.
	schedulingTimeout = 10 * time.Second
	startTimeout      = 2 * time.Minute

	// Unprivileged is the user and group of every pod that need not be root.
	Unprivileged = 65532
)

// RestrictedPod returns a pod's security context. Together with RestrictedContainer, it meets the restricted
// Pod Security Standard.
func RestrictedPod() *corev1.PodSecurityContext {
	return &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(int64(Unprivileged)),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

// RestrictedContainer returns the security context of a container that has no capabilities, and can write
// only to its volumes.
func RestrictedContainer() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

// IsReady reports whether a pod is Ready. The pod may be nil.
func IsReady(pod *corev1.Pod) bool {
	return pod != nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// CannotPull reports whether a pod waits for an image that it has failed to get.
func CannotPull(pod *corev1.Pod) (image string, cannot bool) {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil &&
			slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, waiting.Reason) {
			return container.Image, true
		}
	}
	return "", false
}

// WhyPending returns what keeps a pod from starting, or "" if the pod may be about to start. It mostly uses
// its own messages, because the kubelet words one failure in several ways, and the status would keep
// changing.
func WhyPending(pod *corev1.Pod, now time.Time) string {
	if pod.Status.Phase != corev1.PodPending {
		return ""
	}
	age := now.Sub(pod.CreationTimestamp.Time)
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type != corev1.PodScheduled:
		case condition.Status == corev1.ConditionTrue:
			age = now.Sub(condition.LastTransitionTime.Time)
		case age > schedulingTimeout:
			return "no node can take its pod: " + cmp.Or(condition.Message, condition.Reason)
		}
	}
	if image, cannot := CannotPull(pod); cannot {
		return fmt.Sprintf("the image %s cannot be pulled", image)
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch waiting := container.State.Waiting; {
		case waiting == nil:
			return ""
		case waiting.Reason == "CreateContainerConfigError" || waiting.Reason == "CreateContainerError":
			return waiting.Message
		}
	}
	if age > startTimeout {
		return fmt.Sprintf("the pod %s has not started within %s; see its Events", pod.Name, startTimeout)
	}
	return ""
}

// Literal escapes an argument or the value of a variable, so that the kubelet expands nothing in it.
func Literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// SecretVolume returns a volume for a Secret that only the pod's owner and its fsGroup can read.
func SecretVolume(name, secret string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret, DefaultMode: new(int32(0o440))}}}
}

// Component returns the labels of the controller's pods or the agent's pods.
func Component(name string) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "etcdplan", "app.kubernetes.io/component": name}
}
