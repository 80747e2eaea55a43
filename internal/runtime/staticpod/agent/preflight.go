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
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	preflightPrefix = ownPrefix + "check-"
	// askKubeletEvery is the interval between reads of a preflight's mirror pod.
	askKubeletEvery = time.Second
	// preflightOverdue is when a slow image pull is reported. The pull continues.
	preflightOverdue = 3 * time.Minute
	// retryPreflightAfter is when a failed pull is tried again in a new pod. The kubelet's own back-off grows to
	// five minutes.
	retryPreflightAfter = 20 * time.Second
)

// preflight tests a configuration in a static pod, which pulls the image exactly as etcd's pod will. The pod
// stays while the configuration is wanted, which keeps the image on the host.
type preflight struct {
	config    v1.MemberConfig
	container corev1.Container
	// pod is nil if the configuration failed before a pod was needed.
	pod                *corev1.Pod
	startedAt, askedAt time.Time

	result *v1.CheckResult
	// settledAt is zero until the current pod has produced the result.
	settledAt time.Time
}

func (c *preflight) hasPod() bool { return c.pod != nil }

func (c *preflight) settle(reason, message string) {
	// The kubelet describes one failure in several ways, so the first message is kept to keep the status stable.
	if c.result == nil || c.result.Reason != reason || c.pod == nil {
		c.result = &v1.CheckResult{Revision: c.config.Revision, Reason: reason, Message: logs.PlainText(message)}
	}
	c.settledAt = time.Now()
}

func (a *agent) runPreflights(ctx context.Context, observed *observation, spec *v1.EtcdMemberSpec) {
	wanted := slices.Clone(spec.Checks)
	if in := spec.Instruction; in != nil && in.Sequence > a.journal.Sequence && in.Config != nil {
		wanted = append(wanted, *in.Config)
	}
	current := map[string]*preflight{}
	for _, config := range wanted {
		if (observed.etcd == nil && a.joinDefaults == nil) || current[config.Revision] != nil {
			continue
		}
		c := cmp.Or(a.preflights[config.Revision], &preflight{config: config})
		current[config.Revision] = c
		a.runPreflight(ctx, observed, c)
	}
	a.preflights = current
	// The kubelet stalls on a mirror pod that it cannot delete, as when its API server is away.
	if a.journal.Step == nil {
		a.removePreflightPods(current)
	}
}

func (a *agent) runPreflight(ctx context.Context, observed *observation, c *preflight) {
	if _, met := a.meets(observed.etcd, c.config); met {
		// The member already runs this configuration. The next status shows that, and has no result for it.
		*c = preflight{config: c.config, settledAt: time.Now()}
		return
	}
	container, reason, err := a.preflightContainer(observed, c.config)
	if err != nil {
		c.pod = nil
		c.settle(reason, err.Error())
		return
	}

	retry := c.result != nil && c.result.Reason == v1.ReasonImageUnavailable && !c.settledAt.IsZero() && time.Since(c.settledAt) > retryPreflightAfter
	if changed := !equality.Semantic.DeepEqual(container, c.container); changed || retry || c.pod == nil {
		if changed {
			c.result = nil
		}
		name := preflightPrefix + strings.ToLower(rand.Text()[:6])
		c.container, c.startedAt, c.settledAt = container, time.Now(), time.Time{}
		c.pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: name}}
		if err := a.writeOwnPod(name, corev1.PodSpec{Containers: []corev1.Container{container}, RestartPolicy: corev1.RestartPolicyNever}); err != nil {
			c.pod = nil
			c.settle(v1.ReasonHostError, "the manifest of the preflight pod cannot be written: "+err.Error())
		}
	} else if c.settledAt.IsZero() {
		a.readPreflight(ctx, c)
	}
}

// preflightContainer returns the container that tests a configuration. The container has no volume, so it
// cannot touch any data.
func (a *agent) preflightContainer(observed *observation, config v1.MemberConfig) (container corev1.Container, reason string, err error) {
	current, rendered := observed.etcd, manifestFile{}
	if current != nil {
		rendered, err = a.render(current, config)
	} else if err = a.canCertify(a.address(observed)); err == nil {
		rendered, err = a.renderNewMember(observed, config, "", nil)
	}
	if err != nil {
		return container, v1.ReasonHostError, err
	}
	next, err := rendered.parse(manifest.Etcd)
	if err != nil {
		return container, v1.ReasonHostError, err
	}
	if current != nil && next.Flags[manifest.MetricsFlag] != current.Flags[manifest.MetricsFlag] && current.ServesProbes() && !next.ServesProbes() {
		return container, v1.ReasonInvalidFlags, fmt.Errorf("--%s must keep the address that the kubelet probes", manifest.MetricsFlag)
	}

	flags := manifest.Settable(next.Flags)
	maps.DeleteFunc(flags, func(name, _ string) bool { return next.Scripted || next.FromEnvironment(name) })
	return corev1.Container{
		Name: manifest.Etcd, Image: next.Container.Image, ImagePullPolicy: next.Container.ImagePullPolicy,
		Command: append([]string{next.Binary}, runner.PreflightArgs(etcdflags.Args(flags))...), Env: next.Container.Env,
		SecurityContext: kube.RestrictedContainer(),
	}, "", nil
}

// readPreflight looks for the result. It reads success from the log, which is quicker, and failure from the
// mirror pod.
func (a *agent) readPreflight(ctx context.Context, c *preflight) {
	output := a.latestRun(c.pod, c.container.Name).output()
	if _, rest, ok := strings.Cut(output, "etcd Version: "); ok && strings.Contains(rest, "\n") {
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
		overdue = "the kubelet does not run the preflight pod: " + mirror.Status.Message
	} else if len(mirror.Status.ContainerStatuses) > 0 {
		state = mirror.Status.ContainerStatuses[0].State
	}
	lastError := logs.TerminationMessage(output)
	switch {
	case state.Terminated != nil && state.Terminated.ExitCode != 0 && strings.Contains(lastError, "flag"):
		c.settle(v1.ReasonInvalidFlags, lastError)
	case state.Terminated != nil && time.Since(state.Terminated.FinishedAt.Time) > 2*askKubeletEvery:
		c.settle(v1.ReasonImageUnavailable, fmt.Sprintf("%s does not run as etcd: %s", c.container.Image, cmp.Or(lastError, state.Terminated.Message, "the container logged nothing")))
	case state.Waiting != nil && state.Waiting.Reason != "ContainerCreating":
		c.settle(v1.ReasonImageUnavailable, c.container.Image+": "+cmp.Or(state.Waiting.Message, state.Waiting.Reason))
	case time.Since(c.startedAt) > preflightOverdue && c.result == nil:
		c.result = &v1.CheckResult{Revision: c.config.Revision, Reason: v1.ReasonImageUnavailable, Message: logs.PlainText(overdue)}
	}
}

func (a *agent) preflightResult(revision string) *v1.CheckResult {
	if c := a.preflights[revision]; c != nil {
		return c.result
	}
	return nil
}

func (a *agent) passedPreflight(config *v1.MemberConfig) error {
	switch result := a.preflightResult(config.Revision); {
	case result == nil:
		return runner.ErrPending
	case result.Reason != "":
		return errors.New(result.Message)
	default:
		return nil
	}
}

func (a *agent) preflightResults(wanted []v1.MemberConfig) []v1.CheckResult {
	var results []v1.CheckResult
	for _, config := range wanted {
		if result := a.preflightResult(config.Revision); result != nil {
			results = append(results, *result)
		}
	}
	return results
}

func (a *agent) pendingPreflights() []*preflight {
	return slices.DeleteFunc(slices.Collect(maps.Values(a.preflights)), func(c *preflight) bool { return c.result != nil || c.pod == nil })
}

func (a *agent) hasOutput(c *preflight) bool {
	return a.latestRun(c.pod, c.container.Name).output() != ""
}

func (a *agent) removePreflightPods(except map[string]*preflight) {
	paths, _ := filepath.Glob(a.manifestPath(preflightPrefix + "*.yaml"))
	for _, c := range except {
		paths = slices.DeleteFunc(paths, func(path string) bool { return c.pod != nil && filepath.Base(path) == c.pod.Name+".yaml" })
	}
	for _, path := range paths {
		if err := fsutil.RemoveDurably(path); err != nil {
			a.Log.Error(err, "could not remove a preflight pod's manifest")
		}
	}
}
