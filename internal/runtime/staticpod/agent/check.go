package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	checkPrefix = ownPrefix + "check-"
	// askKubeletEvery paces the reads of a check's mirror pod.
	askKubeletEvery = time.Second
	// checkOverdue is when a pull is worth a word. It goes on meanwhile.
	checkOverdue = 3 * time.Minute
	// retryCheckAfter beats the kubelet's own back-off, which grows to five minutes.
	retryCheckAfter = 20 * time.Second
)

// check tries a configuration out as a static pod, which pulls the image exactly as etcd's
// will. The pod stays until it is no longer wanted, which keeps the image on the host.
type check struct {
	config    v1.MemberConfig
	container corev1.Container
	// pod is nil if the configuration failed before one was needed.
	pod                *corev1.Pod
	startedAt, askedAt time.Time

	result *v1.CheckResult
	// settledAt is zero until this very pod has given the result.
	settledAt time.Time
}

func (c *check) hasPod() bool { return c.pod != nil }

func (c *check) settle(reason, message string) {
	// The kubelet words one failure in several ways, and a status must not churn.
	if c.result == nil || c.result.Reason != reason || c.pod == nil {
		c.result = &v1.CheckResult{Revision: c.config.Revision, Reason: reason, Message: logs.PlainText(message)}
	}
	c.settledAt = time.Now()
}

func (a *agent) runChecks(ctx context.Context, seen *view, spec *v1.EtcdMemberSpec) {
	wanted := slices.Clone(spec.Checks)
	if in := spec.Instruction; in != nil && in.Sequence > a.journal.Sequence && in.Config != nil {
		wanted = append(wanted, *in.Config)
	}
	current := map[string]*check{}
	for _, config := range wanted {
		if seen.etcd == nil && a.vacancy == nil || current[config.Revision] != nil {
			continue
		}
		c := cmp.Or(a.checks[config.Revision], &check{config: config})
		current[config.Revision] = c
		a.runCheck(ctx, seen, c)
	}
	a.checks = current
	// The kubelet stalls on a mirror pod that it cannot delete, as when its API server is away.
	if a.journal.Step == nil {
		a.removeCheckPods(current)
	}
}

func (a *agent) runCheck(ctx context.Context, seen *view, c *check) {
	if _, met := a.meets(seen.etcd, c.config); met {
		// It runs already, which the next status says in place of a result.
		*c = check{config: c.config, settledAt: time.Now()}
		return
	}
	container, reason, err := a.trialOf(seen, c.config)
	if err != nil {
		c.pod = nil
		c.settle(reason, err.Error())
		return
	}

	retry := c.result != nil && c.result.Reason == v1.ReasonImageUnavailable && !c.settledAt.IsZero() && time.Since(c.settledAt) > retryCheckAfter
	if changed := !equality.Semantic.DeepEqual(container, c.container); changed || retry || c.pod == nil {
		if changed {
			c.result = nil
		}
		name := checkPrefix + strings.ToLower(rand.Text()[:6])
		c.container, c.startedAt, c.settledAt = container, time.Now(), time.Time{}
		c.pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: name}}
		if err := a.writeOwnPod(name, corev1.PodSpec{Containers: []corev1.Container{container}, RestartPolicy: corev1.RestartPolicyNever}); err != nil {
			c.pod = nil
			c.settle(v1.ReasonHostError, "the manifest of a check cannot be written: "+err.Error())
		}
	} else if c.settledAt.IsZero() {
		a.readCheck(ctx, c)
	}
}

// trialOf gives the container no volume, so it can touch no data.
func (a *agent) trialOf(seen *view, config v1.MemberConfig) (trial corev1.Container, reason string, err error) {
	current, rendered := seen.etcd, side{}
	if current != nil {
		rendered, err = a.render(current, config)
	} else if err = a.canCertify(a.address(seen)); err == nil {
		rendered, err = a.renderNewcomer(seen, config, "", nil)
	}
	if err != nil {
		return trial, v1.ReasonHostError, err
	}
	next, err := rendered.parse(manifest.Etcd)
	if err != nil {
		return trial, v1.ReasonHostError, err
	}
	if current != nil && next.Flags[manifest.MetricsFlag] != current.Flags[manifest.MetricsFlag] && current.ServesProbes() && !next.ServesProbes() {
		return trial, v1.ReasonInvalidFlags, fmt.Errorf("--%s must keep the address that the kubelet probes", manifest.MetricsFlag)
	}

	flags := manifest.Settable(next.Flags)
	maps.DeleteFunc(flags, func(name, _ string) bool { return next.Scripted || next.FromEnvironment(name) })
	return corev1.Container{
		Name: manifest.Etcd, Image: next.Container.Image, ImagePullPolicy: next.Container.ImagePullPolicy,
		Command: append([]string{next.Binary}, runner.TrialArgs(etcdflags.Args(flags))...), Env: next.Container.Env,
		SecurityContext: kube.RestrictedContainer(),
	}, "", nil
}

// readCheck takes success from the log, which is quicker, and failure from the mirror pod.
func (a *agent) readCheck(ctx context.Context, c *check) {
	output := a.latestRun(c.pod, c.container.Name).output()
	if _, rest, found := strings.Cut(output, "etcd Version: "); found && strings.Contains(rest, "\n") {
		stated, _, _ := strings.Cut(rest, "\n")
		if err := runner.CheckStatedVersion(&c.config, c.container.Image, stated); err != nil {
			c.settle(v1.ReasonImageUnavailable, err.Error())
		} else {
			c.settle("", "")
		}
		return
	}
	if time.Since(c.askedAt) < askKubeletEvery || time.Since(c.startedAt) < askKubeletEvery {
		return
	}
	c.askedAt = time.Now()

	var state corev1.ContainerState
	overdue := "the kubelet has yet to pull and run " + c.container.Image
	if mirror, err := a.link.pod(ctx, a.mirrorName(c.pod.Name)); err != nil {
		overdue += ", and its pod cannot be read: " + err.Error()
	} else if mirror.Status.Phase == corev1.PodFailed && mirror.Status.Message != "" {
		overdue = "the kubelet does not run its check: " + mirror.Status.Message
	} else if len(mirror.Status.ContainerStatuses) > 0 {
		state = mirror.Status.ContainerStatuses[0].State
	}
	complaint := logs.LastWords(output)
	switch {
	case state.Terminated != nil && state.Terminated.ExitCode != 0 && strings.Contains(complaint, "flag"):
		c.settle(v1.ReasonInvalidFlags, complaint)
	case state.Terminated != nil && time.Since(state.Terminated.FinishedAt.Time) > 2*askKubeletEvery:
		c.settle(v1.ReasonImageUnavailable, fmt.Sprintf("%s does not run as etcd: %s", c.container.Image, cmp.Or(complaint, state.Terminated.Message, "it says nothing")))
	case state.Waiting != nil && state.Waiting.Reason != "ContainerCreating":
		c.settle(v1.ReasonImageUnavailable, c.container.Image+": "+cmp.Or(state.Waiting.Message, state.Waiting.Reason))
	case time.Since(c.startedAt) > checkOverdue && c.result == nil:
		c.result = &v1.CheckResult{Revision: c.config.Revision, Reason: v1.ReasonImageUnavailable, Message: logs.PlainText(overdue)}
	}
}

func (a *agent) checkResult(revision string) *v1.CheckResult {
	if c := a.checks[revision]; c != nil {
		return c.result
	}
	return nil
}

func (a *agent) passedCheck(config *v1.MemberConfig) error {
	switch result := a.checkResult(config.Revision); {
	case result == nil:
		return runner.ErrPending
	case result.Reason != "":
		return errors.New(result.Message)
	default:
		return nil
	}
}

func (a *agent) checkResults(wanted []v1.MemberConfig) []v1.CheckResult {
	var results []v1.CheckResult
	for _, config := range wanted {
		if result := a.checkResult(config.Revision); result != nil {
			results = append(results, *result)
		}
	}
	return results
}

func (a *agent) pendingChecks() []*check {
	return slices.DeleteFunc(slices.Collect(maps.Values(a.checks)), func(c *check) bool { return c.result != nil || c.pod == nil })
}

func (a *agent) hasSpoken(c *check) bool { return a.latestRun(c.pod, c.container.Name).output() != "" }

func (a *agent) removeCheckPods(except map[string]*check) {
	paths, _ := filepath.Glob(a.manifestPath(checkPrefix + "*.yaml"))
	for _, c := range except {
		paths = slices.DeleteFunc(paths, func(path string) bool { return c.pod != nil && filepath.Base(path) == c.pod.Name+".yaml" })
	}
	for _, path := range paths {
		if err := removeDurably(path); err != nil {
			a.Log.Error(err, "could not remove a check's manifest")
		}
	}
}
