package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

const (
	// retryCheckAfter is when a failed preflight pod is replaced. That is sooner than the kubelet's own back-off,
	// which grows to five minutes.
	retryCheckAfter = time.Minute
	// checkOverdue is when a preflight pod without a result is replaced, since its node may have died. An image
	// pull goes on meanwhile.
	checkOverdue = 3 * time.Minute
)

func resourceList(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// runPreflights tests each configuration in a pod of its own. A failed result stays in the status while the check
// is retried. The pod is deleted once it has passed.
func (m *member) runPreflights(ctx context.Context) (results []v1.CheckResult, err error) {
	unwanted := slices.Clone(m.preflightPods)
	for _, config := range m.spec.Checks {
		earlier := slices.IndexFunc(m.reported.Checks, func(r v1.CheckResult) bool { return r.Revision == config.Revision })
		if earlier >= 0 && m.reported.Checks[earlier].Reason == "" {
			results = append(results, m.reported.Checks[earlier])
			continue
		}

		isItsPod := func(pod corev1.Pod) bool { return pod.Name == m.preflightName(&config) }
		unwanted = slices.DeleteFunc(unwanted, isItsPod)
		var result *v1.CheckResult
		if i := slices.IndexFunc(m.preflightPods, isItsPod); i >= 0 {
			result, err = m.readPreflight(ctx, &config, &m.preflightPods[i])
		} else {
			result, err = m.startPreflight(ctx, &config)
		}
		if err != nil {
			return nil, err
		}
		m.requeueWithin(waitInterval)
		if earlier >= 0 && (result == nil || result.Reason == m.reported.Checks[earlier].Reason) {
			result = &m.reported.Checks[earlier]
		}
		if result != nil {
			results = append(results, *result)
		}
	}
	for _, pod := range unwanted {
		err = errors.Join(err, m.remove(ctx, &pod))
	}
	return results, err
}

func (m *member) preflightName(config *v1.MemberConfig) string {
	return m.name() + "-check-" + config.Revision
}

func checkResult(config *v1.MemberConfig, reason, message string) *v1.CheckResult {
	return &v1.CheckResult{Revision: config.Revision, Reason: reason, Message: logs.PlainText(message)}
}

// startPreflight creates a preflight pod. The pod has no volume, so it cannot touch any data.
func (m *member) startPreflight(ctx context.Context, config *v1.MemberConfig) (*v1.CheckResult, error) {
	member, err := m.podTemplate(config)
	if err != nil {
		return checkResult(config, v1.ReasonInvalidPlan, err.Error()), nil
	}
	meta := m.metaOf("-check-"+config.Revision, roleCheck)
	err = m.client.Create(ctx, &appsv1.StatefulSet{ObjectMeta: *meta.DeepCopy(), Spec: m.statefulSetFor(member)}, client.DryRunAll)
	if apierrors.IsInvalid(err) {
		return checkResult(config, v1.ReasonInvalidPlan, strings.ReplaceAll(causesOf(err), "spec.template.", "")), nil
	}

	template, _ := templateOf(config) // podTemplate has validated it
	container := baseContainer(config, template, config.Flags)
	container.Args = runner.PreflightArgs(container.Args)
	container.Resources = corev1.ResourceRequirements{Requests: resourceList("10m", "32Mi"), Limits: resourceList("500m", "128Mi")}
	meta.Annotations = template.Metadata.Annotations
	pod := &corev1.Pod{ObjectMeta: meta, Spec: basePod(template)}
	// Without a grace period, the pod can be deleted even from a dead node.
	pod.Spec.Containers, pod.Spec.RestartPolicy, pod.Spec.TerminationGracePeriodSeconds = []corev1.Container{container}, corev1.RestartPolicyNever, new(int64(0))
	if node := m.pod.Spec.NodeName; node != "" {
		// The pod prefers the node to which the member is likely to return, so that the image is pulled before the
		// member stops.
		affinity := cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
		affinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: corev1.NodeSelectorTerm{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
		}}}
		pod.Spec.Affinity.NodeAffinity = affinity
	}

	if err = m.client.Create(ctx, pod); apierrors.IsForbidden(err) {
		// A LimitRange may reject so small a pod. The member's own resources are the only ones that the plan can
		// adjust.
		pod.Spec.Containers[0].Resources = resourcesOf(template)
		err = m.client.Create(ctx, pod)
	}
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsAlreadyExists(err) {
		return checkResult(config, v1.ReasonHostError, err.Error()), nil
	}
	return nil, err
}

func causesOf(err error) string {
	status, is := errors.AsType[*apierrors.StatusError](err)
	if !is || status.ErrStatus.Details == nil || len(status.ErrStatus.Details.Causes) == 0 {
		return err.Error()
	}
	cause := status.ErrStatus.Details.Causes[0]
	return cause.Field + ": " + cause.Message
}

func (m *member) readPreflight(ctx context.Context, config *v1.MemberConfig, pod *corev1.Pod) (*v1.CheckResult, error) {
	result := m.preflightResult(ctx, config, pod)
	if isWorthRetrying(pod, result, m.now) {
		return result, m.remove(ctx, pod)
	}
	return result, nil
}

func isWorthRetrying(pod *corev1.Pod, result *v1.CheckResult, now time.Time) bool {
	switch age := now.Sub(pod.CreationTimestamp.Time); {
	case pod.Spec.NodeName == "" || (result != nil && (result.Reason == "" || result.Reason == v1.ReasonInvalidFlags)):
		// The scheduler retries an unscheduled pod by itself, and a new pod would have the same flags.
		return false
	case result == nil || (pod.Status.Phase == corev1.PodPending && result.Reason != v1.ReasonImageUnavailable):
		return age > checkOverdue
	default:
		return age > retryCheckAfter
	}
}

func (m *member) preflightResult(ctx context.Context, config *v1.MemberConfig, pod *corev1.Pod) *v1.CheckResult {
	image, end := pod.Spec.Containers[0].Image, containerState(pod).State.Terminated
	if _, cannot := kube.CannotPull(pod); cannot {
		return checkResult(config, v1.ReasonImageUnavailable, image+" cannot be pulled")
	}
	switch waiting := kube.WhyPending(pod, m.now); {
	case waiting != "":
		return checkResult(config, v1.ReasonHostError, waiting)
	case end == nil && pod.Status.Phase == corev1.PodFailed:
		return checkResult(config, v1.ReasonHostError, pod.Status.Message)
	case end == nil:
		return nil
	}

	output, err := m.logs.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: podtemplate.Container, LimitBytes: new(int64(4096))}).DoRaw(ctx)
	lastLines := logs.TerminationMessage(string(output))
	switch {
	case err != nil:
		return checkResult(config, v1.ReasonHostError, "the log of its preflight pod cannot be read: "+err.Error())
	case end.ExitCode != 0 && strings.Contains(lastLines, "flag"):
		return checkResult(config, v1.ReasonInvalidFlags, lastLines)
	case end.ExitCode != 0:
		return checkResult(config, v1.ReasonImageUnavailable, fmt.Sprintf("%s does not run as etcd: %s", image, cmp.Or(lastLines, end.Message, end.Reason)))
	}
	_, stated, _ := strings.Cut(string(output), "etcd Version: ")
	stated, _, _ = strings.Cut(stated, "\n")
	if err := runner.CheckStatedVersion(config, image, stated); err != nil {
		return checkResult(config, v1.ReasonImageUnavailable, err.Error())
	}
	return checkResult(config, "", "")
}
