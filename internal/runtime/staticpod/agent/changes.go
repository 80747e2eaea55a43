package agent

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// changeLasts is the longest time for which another tool's restart blocks the agent's restarts.
const changeLasts = 3 * time.Minute

// change tracks one manifest between observations, to notice when another tool restarts its pod.
type change struct {
	pod *corev1.Pod
	// uid is the UID of the pod that ran before the change.
	uid string
	// since is zero unless a change is taking effect.
	since time.Time
}

func (a *agent) followChanges(observed *observation) {
	a.followChange(manifest.Etcd, observed.etcd, observed.etcdRun, observed.etcdServes())
	a.followChange(manifest.APIServer, observed.apiServer, observed.apiServerRun, observed.apiServerReady)
}

func (a *agent) followChange(program string, current *staticPod, latest run, serves bool) {
	if current == nil {
		return
	}
	known, step := a.changes[program], a.journal.Step
	if known == nil || (step != nil && step.Program == program) {
		a.changes[program] = &change{pod: current.Pod, uid: latest.pod}
		return
	}
	if !equality.Semantic.DeepEqual(known.pod, current.Pod) {
		a.Log.Info("another tool has changed a manifest", "file", current.File)
		known.pod, known.since = current.Pod, time.Now()
	}
	if restarted := latest.pod != known.uid; (restarted && (serves || latest.restarts >= crashLoopAfter)) || time.Since(known.since) > changeLasts {
		known.uid, known.since = latest.pod, time.Time{}
	}
}

func (a *agent) isChanging(program string) bool {
	return a.changes[program] != nil && !a.changes[program].since.IsZero()
}
