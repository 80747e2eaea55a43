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
	// retryCheckAfter beats the kubelet's own back-off, which grows to five minutes.
	retryCheckAfter = time.Minute
	// checkOverdue gives up on a node that may have died. A pull goes on meanwhile.
	checkOverdue = 3 * time.Minute
)

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// runChecks tries each configuration out in a pod of its own. A result stands while it is
// tried again, and a pod stays only until it has passed.
func (m *member) runChecks(ctx context.Context) (results []v1.CheckResult, err error) {
	unwanted := slices.Clone(m.trials)
	for _, config := range m.spec.Checks {
		earlier := slices.IndexFunc(m.reported.Checks, func(r v1.CheckResult) bool { return r.Revision == config.Revision })
		if earlier >= 0 && m.reported.Checks[earlier].Reason == "" {
			results = append(results, m.reported.Checks[earlier])
			continue
		}

		isItsPod := func(pod corev1.Pod) bool { return pod.Name == m.trialName(&config) }
		unwanted = slices.DeleteFunc(unwanted, isItsPod)
		var result *v1.CheckResult
		if i := slices.IndexFunc(m.trials, isItsPod); i >= 0 {
			result, err = m.readTrial(ctx, &config, &m.trials[i])
		} else {
			result, err = m.startTrial(ctx, &config)
		}
		if err != nil {
			return nil, err
		}
		m.againWithin(waitInterval)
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

func (m *member) trialName(config *v1.MemberConfig) string {
	return m.name() + "-check-" + config.Revision
}

func verdict(config *v1.MemberConfig, reason, message string) *v1.CheckResult {
	return &v1.CheckResult{Revision: config.Revision, Reason: reason, Message: logs.PlainText(message)}
}

// startTrial gives the pod no volume, so it can touch no data.
func (m *member) startTrial(ctx context.Context, config *v1.MemberConfig) (*v1.CheckResult, error) {
	member, err := m.podTemplate(config)
	if err != nil {
		return verdict(config, v1.ReasonInvalidPlan, err.Error()), nil
	}
	meta := m.metaOf("-check-"+config.Revision, roleCheck)
	err = m.client.Create(ctx, &appsv1.StatefulSet{ObjectMeta: *meta.DeepCopy(), Spec: m.setAround(member)}, client.DryRunAll)
	if apierrors.IsInvalid(err) {
		return verdict(config, v1.ReasonInvalidPlan, strings.ReplaceAll(causesOf(err), "spec.template.", "")), nil
	}

	template, _ := templateOf(config) // podTemplate has read it
	container := baseContainer(config, template, config.Flags)
	container.Args = runner.TrialArgs(container.Args)
	container.Resources = corev1.ResourceRequirements{Requests: amounts("10m", "32Mi"), Limits: amounts("500m", "128Mi")}
	meta.Annotations = template.Metadata.Annotations
	pod := &corev1.Pod{ObjectMeta: meta, Spec: basePod(template)}
	// With no grace, it can be deleted from a dead node too.
	pod.Spec.Containers, pod.Spec.RestartPolicy, pod.Spec.TerminationGracePeriodSeconds = []corev1.Container{container}, corev1.RestartPolicyNever, new(int64(0))
	if node := m.pod.Spec.NodeName; node != "" {
		// Where the member is likely to return, so that the image is there before it stops.
		affinity := cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
		affinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: corev1.NodeSelectorTerm{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
		}}}
		pod.Spec.Affinity.NodeAffinity = affinity
	}

	if err = m.client.Create(ctx, pod); apierrors.IsForbidden(err) {
		// A LimitRange may refuse so small a pod, and the plan can choose only the member's size.
		pod.Spec.Containers[0].Resources = resourcesOf(template)
		err = m.client.Create(ctx, pod)
	}
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsAlreadyExists(err) {
		return verdict(config, v1.ReasonHostError, err.Error()), nil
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

func (m *member) readTrial(ctx context.Context, config *v1.MemberConfig, pod *corev1.Pod) (*v1.CheckResult, error) {
	result := m.judgeTrial(ctx, config, pod)
	if isWorthRetrying(pod, result, m.now) {
		return result, m.remove(ctx, pod)
	}
	return result, nil
}

func isWorthRetrying(pod *corev1.Pod, result *v1.CheckResult, now time.Time) bool {
	switch age := now.Sub(pod.CreationTimestamp.Time); {
	case pod.Spec.NodeName == "" || result != nil && (result.Reason == "" || result.Reason == v1.ReasonInvalidFlags):
		// The scheduler tries again by itself, and flags stay as they are.
		return false
	case result == nil || pod.Status.Phase == corev1.PodPending && result.Reason != v1.ReasonImageUnavailable:
		return age > checkOverdue
	default:
		return age > retryCheckAfter
	}
}

func (m *member) judgeTrial(ctx context.Context, config *v1.MemberConfig, pod *corev1.Pod) *v1.CheckResult {
	image, end := pod.Spec.Containers[0].Image, containerState(pod).State.Terminated
	if _, cannot := kube.CannotPull(pod); cannot {
		return verdict(config, v1.ReasonImageUnavailable, image+" cannot be pulled")
	}
	switch waiting := kube.WhyPending(pod, m.now); {
	case waiting != "":
		return verdict(config, v1.ReasonHostError, waiting)
	case end == nil && pod.Status.Phase == corev1.PodFailed:
		return verdict(config, v1.ReasonHostError, pod.Status.Message)
	case end == nil:
		return nil
	}

	output, err := m.logs.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: podtemplate.Container, LimitBytes: new(int64(4096))}).DoRaw(ctx)
	complaint := logs.LastWords(string(output))
	switch {
	case err != nil:
		return verdict(config, v1.ReasonHostError, "the log of its check cannot be read: "+err.Error())
	case end.ExitCode != 0 && strings.Contains(complaint, "flag"):
		return verdict(config, v1.ReasonInvalidFlags, complaint)
	case end.ExitCode != 0:
		return verdict(config, v1.ReasonImageUnavailable, fmt.Sprintf("%s does not run as etcd: %s", image, cmp.Or(complaint, end.Message, end.Reason)))
	}
	_, stated, _ := strings.Cut(string(output), "etcd Version: ")
	stated, _, _ = strings.Cut(stated, "\n")
	if err := runner.CheckStatedVersion(config, image, stated); err != nil {
		return verdict(config, v1.ReasonImageUnavailable, err.Error())
	}
	return verdict(config, "", "")
}
