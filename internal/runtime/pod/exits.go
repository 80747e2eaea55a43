package pod

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
)

const (
	// lastLogAnnotation caches a container's ID and its last log lines on the pod, so that the log is read only
	// once.
	lastLogAnnotation = "etcdplan.dev/last-words"
	// dumpLines is how many lines of the log are read. A crash prints the stack of every goroutine after etcd's
	// last message.
	dumpLines = 20000
	// logTimeout bounds the wait for a log, since the node may be dead.
	logTimeout = 2 * time.Second
)

func (m *member) describeExits(ctx context.Context, status *v1.EtcdMemberStatus) error {
	etcd := m.etcdState()
	end := latestEnd(etcd)
	if end == nil {
		return nil
	}
	status.Exits = max(etcd.RestartCount, 1)
	status.CrashLooping = etcd.RestartCount >= crashLoopAfter && !m.hasSettled()
	if end.Reason == "OOMKilled" {
		status.LastExit = "killed because it ran out of memory"
		return nil
	}
	message, err := m.terminationMessage(ctx, end)
	status.LastExit = strings.TrimSuffix(fmt.Sprintf("exit status %d: %s", end.ExitCode, message), ": ")
	return err
}

// terminationMessage returns why etcd exited. It reads the log, since the kubelet's message is only the last 2
// KiB, and is empty after exit status 0.
func (m *member) terminationMessage(ctx context.Context, end *corev1.ContainerStateTerminated) (string, error) {
	if message, known := strings.CutPrefix(m.pod.Annotations[lastLogAnnotation], end.ContainerID+" "); known {
		return message, nil
	}
	log, err := m.logOfLatestEnd(ctx)
	// If the log is gone, the kubelet sends an error text as if it were the log.
	if err != nil || strings.HasPrefix(log, "unable to retrieve container logs") {
		return cmp.Or(logs.TerminationMessage(end.Message), logs.PlainText("its log cannot be read: "+cmp.Or(log, fmt.Sprint(err)))), nil
	}
	message := cmp.Or(logs.TerminationMessage(log), logs.TerminationMessage(end.Message))
	if m.etcdState().State.Terminated != nil {
		// The message is not cached, because the kubelet may have restarted etcd meanwhile, and sent the new run's
		// log.
		return message, nil
	}
	before := m.pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&m.pod.ObjectMeta, lastLogAnnotation, end.ContainerID+" "+message)
	return message, client.IgnoreNotFound(m.client.Patch(ctx, m.pod, client.MergeFrom(before)))
}

func (m *member) logOfLatestEnd(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	log, err := m.logs.CoreV1().Pods(m.pod.Namespace).GetLogs(m.pod.Name, &corev1.PodLogOptions{
		Container: podtemplate.Container, Previous: m.etcdState().State.Terminated == nil, TailLines: new(int64(dumpLines)),
	}).Do(ctx).Raw()
	if err != nil {
		return "", err
	}
	return string(log), nil
}
