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
	// lastWords holds a container's ID and its last words, so that its log is read once.
	lastWords = "etcdplan.dev/last-words"
	// dumpLines may follow etcd's last words, since a crash prints the stack of every goroutine.
	dumpLines = 20000
	// logArrivesIn ends the wait for a node that may be dead.
	logArrivesIn = 2 * time.Second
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
		status.LastExit = "killed for want of memory"
		return nil
	}
	words, err := m.lastWordsOf(ctx, end)
	status.LastExit = strings.TrimSuffix(fmt.Sprintf("exit status %d: %s", end.ExitCode, words), ": ")
	return err
}

// lastWordsOf reads the log, since the kubelet's message is only its last 2 KiB, and is empty after exit status 0.
func (m *member) lastWordsOf(ctx context.Context, end *corev1.ContainerStateTerminated) (string, error) {
	if words, known := strings.CutPrefix(m.pod.Annotations[lastWords], end.ContainerID+" "); known {
		return words, nil
	}
	log, err := m.logOfLatestEnd(ctx)
	// The kubelet reports a log that is gone in place of the log.
	if err != nil || strings.HasPrefix(log, "unable to retrieve container logs") {
		return cmp.Or(logs.LastWords(end.Message), logs.PlainText("its log cannot be read: "+cmp.Or(log, fmt.Sprint(err)))), nil
	}
	words := cmp.Or(logs.LastWords(log), logs.LastWords(end.Message))
	if m.etcdState().State.Terminated != nil {
		// The kubelet may have started etcd again meanwhile, and sent that run's log.
		return words, nil
	}
	before := m.pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&m.pod.ObjectMeta, lastWords, end.ContainerID+" "+words)
	return words, client.IgnoreNotFound(m.client.Patch(ctx, m.pod, client.MergeFrom(before)))
}

func (m *member) logOfLatestEnd(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, logArrivesIn)
	defer cancel()
	log, err := m.logs.CoreV1().Pods(m.pod.Namespace).GetLogs(m.pod.Name, &corev1.PodLogOptions{
		Container: podtemplate.Container, Previous: m.etcdState().State.Terminated == nil, TailLines: new(int64(dumpLines)),
	}).Do(ctx).Raw()
	if err != nil {
		return "", err
	}
	return string(log), nil
}
