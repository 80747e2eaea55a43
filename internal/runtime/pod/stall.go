package pod

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// EndStallCommand is the command that runs EndStall, and the name of its container.
const EndStallCommand = "end-stall"

// +kubebuilder:rbac:groups="",resources=pods/ephemeralcontainers,verbs=update

// watchForStall reports whether a new learner is silent. If so, it adds an ephemeral container that runs EndStall
// to the pod. The kubelet then restarts etcd within the pod, whereas a new pod would take as long as the stall.
func (m *member) watchForStall(ctx context.Context, members *etcd.Client) (silent bool, err error) {
	running := m.now.Sub(m.etcdState().State.Running.StartedAt.Time)
	if len(m.record.Peers) == 0 || running > runner.RestartHelpsFor || !runner.Stalls(ctx, members, m.clientURL()) {
		return false, nil
	}
	if m.requeueWithin(busyInterval); len(m.pod.Spec.EphemeralContainers) > 0 {
		return true, nil
	}
	image, err := m.jobs.Image(ctx)
	if err != nil {
		return true, err
	}
	pod := m.pod.DeepCopy()
	pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{
		TargetContainerName: podtemplate.Container,
		EphemeralContainerCommon: corev1.EphemeralContainerCommon{
			Name: EndStallCommand, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Args: []string{EndStallCommand},
			SecurityContext: kube.RestrictedContainer(),
		},
	}}
	err = m.client.SubResource("ephemeralcontainers").Update(ctx, pod)
	if err != nil && !apierrors.IsConflict(err) {
		// A policy may forbid ephemeral containers. The learner then only takes longer to serve.
		ctrl.LoggerFrom(ctx).Info("a new learner may stay silent for 7s", "why", err.Error())
	}
	return true, nil
}

// EndStall runs in a new learner's process namespace. It terminates etcd if etcd has caught up and still serves no
// client, and reports whether it did so.
func EndStall(ctx context.Context) (ended bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, runner.RestartHelpsFor)
	defer cancel()
	learner := etcd.NewClient(nil)
	defer learner.Close()
	// The metrics port answers even while the learner is stalled.
	for !learner.ReadsThroughLeader(ctx, fmt.Sprint("http://127.0.0.1:", metricsPort)) {
		if time.Sleep(runner.StalledAfter); ctx.Err() != nil {
			return false, nil
		}
	}

	// A learner that serves completes or rejects the handshake at once.
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: runner.StalledAfter}, "tcp", fmt.Sprint("127.0.0.1:", clientPort), nil)
	if err == nil {
		return false, conn.Close()
	}
	if timeout, is := errors.AsType[net.Error](err); !is || !timeout.Timeout() {
		return false, nil
	}
	if name, err := os.ReadFile("/proc/1/comm"); err != nil || strings.TrimSpace(string(name)) != podtemplate.Container {
		return false, errors.Join(errors.New("process 1 is not etcd, so this container does not share its processes"), err)
	}
	return true, syscall.Kill(1, syscall.SIGTERM)
}
