package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	// The kubelet has finished with a pod nudgeAfterLog after it deletes the pod's log, or else nudgeAfterData
	// after the process releases the database.
	nudgeAfterLog, nudgeAfterData = 200 * time.Millisecond, 3 * time.Second
	// kubeletRetriesAfter is just short of the kubelet's earliest retry of a pod that had to wait.
	kubeletRetriesAfter = 9800 * time.Millisecond
)

// awaitReturn waits for the program to become healthy on the step's new manifest. Once the timeout has passed,
// it rolls the step back, or halts if a rollback is not possible.
func (a *agent) awaitReturn(ctx context.Context, observed *observation, s *step) bool {
	cause := a.whyNotBack(observed, s)
	if cause == "" && s.Trust != nil && s.Program == manifest.Etcd {
		cause = a.whyUnproven(ctx, observed)
	}
	switch {
	case s.Unpinned != nil && time.Since(a.progress.writtenAt) < pinnedAtMost:
		return cause == "" && a.unpin(ctx, observed, s)
	case cause != "" && a.kubeletKeepsFailedPod(observed, s):
		a.pin(observed, s)
	case cause == "" && (a.isHandingBack() || a.isReconnecting(observed, s)):
		return false
	case cause == "":
		a.Log.Info("the program is healthy after the restart", "program", s.Program, "after", time.Since(a.progress.writtenAt).Round(time.Millisecond).String())
		a.end(s)
	case time.Since(a.progress.writtenAt) < s.Instruction.Timeout.Duration:
		a.nudge(observed, s)
		return false
	case s.RollingBack:
		a.Log.Error(errors.New(cause), "the program has not become healthy on the old manifest either", "snapshot", s.Instruction.Snapshot)
		a.end(s)
	default:
		if blocker := a.canRollBack(ctx, observed, s); blocker != nil {
			a.halt(s, cause+", and "+blocker.Error())
		} else {
			a.rollBack(observed, s, cause)
		}
	}
	return true
}

// isNew reports whether the kubelet has started a pod other than the one before the step.
func (s *step) isNew(r run) bool { return r.pod != "" && r.pod != s.OldPod }

// whyNotBack says why the step is not over, or returns "" if it is. It checks etcd first, and then the node's
// API server.
func (a *agent) whyNotBack(observed *observation, s *step) string {
	if s.Program == manifest.APIServer {
		if s.isNew(observed.apiServerRun) && observed.apiServerReady {
			return ""
		}
		if a.noteAPIServerOutage(); !s.isNew(observed.apiServerRun) {
			return "the kubelet has not started the pod"
		}
		return a.whyNoAPIServer(observed)
	}

	wasBack := a.progress.etcdIsBack
	isNew := s.isNew(observed.etcdRun)
	a.progress.etcdIsBack = isNew && observed.etcdServes() && observed.etcdStatus.Version == version.Of(s.To.Config.Version)
	if a.progress.etcdIsBack && a.progress.etcdBackAt.IsZero() {
		a.progress.etcdBackAt, a.progress.keptConnected = time.Now(), 2*a.relayedConnections() > s.Clients
		if s.Clients > 0 && !a.progress.keptConnected {
			a.noteAPIServerOutage()
		}
	}
	switch {
	case !isNew:
		return "the kubelet has not started the pod"
	case !observed.etcdAnswers():
		return cmp.Or(a.lastExit(observed), "etcd "+observed.etcdStatus.Error)
	case !observed.etcdServes():
		return "etcd cannot confirm a quorum"
	case !a.progress.etcdIsBack:
		return "etcd reports version " + observed.etcdStatus.Version.String()
	case s.AwaitAPIServer && observed.apiServer != nil && (!wasBack || !observed.apiServerReady):
		return "its node's API server is not ready: " + a.whyNoAPIServer(observed)
	default:
		return ""
	}
}

// nudge removes and rewrites the new manifest once the old pod has gone, which saves about 10 s. The kubelet
// waits that long to retry a pod that had to wait for its predecessor, but starts a pod at once if its
// manifest has gone and come back.
func (a *agent) nudge(observed *observation, s *step) {
	if a.progress.nudged || s.Program != manifest.Etcd || s.OldPod == "" {
		return
	}
	if observed.dataInUse {
		a.progress.oldRanAt = time.Now()
	}
	logGone := a.progress.log.freeFor(observed.dataInUse || observed.etcdRun.pod != "", nudgeAfterLog)
	if !a.progress.data.freeFor(observed.dataInUse, nudgeAfterData) && !logGone {
		return
	}
	a.progress.nudged = true
	missedTheStop := time.Since(a.progress.oldRanAt) > 2*nudgeAfterData
	if missedTheStop || (a.apiServerIsCutOff(s) && time.Since(a.progress.writtenAt) > kubeletRetriesAfter) {
		// The kubelet may have begun the new pod, and be waiting for its API server. After a nudge it would start
		// etcd, and stop it at once.
		return
	}
	if !a.hasBegunNewPod(observed.etcd.Pod, s) {
		a.logFailure(rewriteAnew(a.manifestPath(s.To.File), s.To.Content))
	}
}
