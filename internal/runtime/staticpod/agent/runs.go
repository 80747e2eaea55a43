package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

// run is one start of a static pod's container. Its log is the only trace that the agent can read without the
// API server or the container runtime's socket.
type run struct {
	// pod is the pod's UID, which changes with its manifest. It is empty if nothing has run.
	pod string
	// restarts counts the runs before it in this pod.
	restarts int
	log      string
}

// podLogDirs returns a static pod's log directories. The kubelet makes one for each UID, before the container
// starts.
func (o Options) podLogDirs(pod *corev1.Pod) []string {
	// Names hold no pattern characters, so the pattern is valid.
	dirs, _ := filepath.Glob(filepath.Join(o.PodLogsDir, pod.Namespace+"_"+o.mirrorName(pod.Name)+"_*"))
	return dirs
}

// hasBegunNewPod reports whether the kubelet has begun to start the step's new pod. It makes the
// pod's log directory well before it starts etcd, but leaves those of earlier pods for a minute.
func (o Options) hasBegunNewPod(pod *corev1.Pod, s *step) bool {
	return slices.ContainsFunc(o.podLogDirs(pod), func(dir string) bool {
		info, err := os.Stat(dir)
		// A manifest that has run before gets its old directory again.
		logs, _ := filepath.Glob(filepath.Join(dir, "*", "*.log"))
		return uidOf(dir) != s.OldPod && ((err == nil && info.ModTime().After(s.BeganAt)) || len(logs) > 0)
	})
}

func (o Options) mirrorName(podName string) string {
	return podName + "-" + strings.ToLower(o.Node)
}

func uidOf(podLogDir string) string { return podLogDir[strings.LastIndex(podLogDir, "_")+1:] }

func (a *agent) latestRun(pod *corev1.Pod, container string) run {
	var latest run
	var writtenAt time.Time
	for _, dir := range a.podLogDirs(pod) {
		logs, _ := filepath.Glob(filepath.Join(dir, container, "*.log"))
		for _, log := range logs {
			restarts, err := strconv.Atoi(strings.TrimSuffix(filepath.Base(log), ".log"))
			info, statErr := os.Stat(log)
			if statErr != nil {
				info, statErr = os.Lstat(log)
			}
			if err == nil && statErr == nil && !info.ModTime().Before(writtenAt) {
				latest, writtenAt = run{uidOf(dir), restarts, log}, info.ModTime()
			}
		}
	}
	return latest
}

func (a *agent) runOf(manifest *staticPod) run {
	if manifest == nil {
		return run{}
	}
	return a.latestRun(manifest.Pod, manifest.Container.Name)
}

func (r run) output() string { return logs.LogTail(r.log, 0) }

func (r run) terminationMessage() string { return logs.TerminationMessageIn(r.log, 0) }

// unreachable returns an error if the log is a link that the agent cannot follow. cri-dockerd makes each log a
// link into Docker's own directory.
func (r run) unreachable() error {
	if target, err := os.Readlink(r.log); err == nil {
		if _, err := os.Stat(r.log); err != nil {
			return fmt.Errorf("etcd's log is a link into %s, which must be mounted in the agent at the same path (%w)", filepath.Dir(filepath.Dir(target)), errors.Unwrap(err))
		}
	}
	return nil
}
