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
	// The kubelet has finished with a pod just after it deletes its log, or else some seconds
	// after its process lets go.
	nudgeAfterLog, nudgeAfterData = 200 * time.Millisecond, 3 * time.Second
	// kubeletRetriesAfter is just short of its earliest retry of a pod that had to wait.
	kubeletRetriesAfter = 9800 * time.Millisecond
)

// awaitReturn follows a step whose new manifest is written. Once the timeout has passed, it
// undoes the step, or halts where it cannot.
func (a *agent) awaitReturn(ctx context.Context, seen *view, s *step) bool {
	lack := a.lacks(seen, s)
	switch {
	case s.Unpinned != nil && time.Since(a.progress.writtenAt) < pinnedAtMost:
		return lack == "" && a.unpin(ctx, seen, s)
	case lack != "" && a.kubeletClings(seen, s):
		a.pin(seen, s)
	case lack == "" && (a.isHandingBack() || a.isReconnecting(seen, s)):
		return false
	case lack == "":
		a.Log.Info("it has returned", "program", s.Program, "after", time.Since(a.progress.writtenAt).Round(time.Millisecond).String())
		a.end(s)
	case time.Since(a.progress.writtenAt) < s.Instruction.Timeout.Duration:
		a.nudge(seen, s)
		return false
	case s.Undoing:
		a.Log.Error(errors.New(lack), "the old manifest has not returned either", "snapshot", s.Instruction.Snapshot)
		a.end(s)
	default:
		if obstacle := a.cannotUndo(ctx, seen, s); obstacle != nil {
			a.halt(s, lack+", and "+obstacle.Error())
		} else {
			a.undo(seen, s, lack)
		}
	}
	return true
}

// isNew reports whether the kubelet has started a pod other than the one before the step.
func (s *step) isNew(r run) bool { return r.pod != "" && r.pod != s.OldPod }

// lacks is what keeps the step from being over: first etcd, then its node's API server.
func (a *agent) lacks(seen *view, s *step) string {
	if s.Program == manifest.APIServer {
		if s.isNew(seen.apiServerRun) && seen.apiServerReady {
			return ""
		}
		if a.noteAPIServerOutage(); !s.isNew(seen.apiServerRun) {
			return "the kubelet has not started it"
		}
		return a.whyNoAPIServer(seen)
	}

	wasBack := a.progress.etcdIsBack
	isNew := s.isNew(seen.etcdRun)
	a.progress.etcdIsBack = isNew && seen.etcdServes() && seen.answer.Version == version.Of(s.To.Config.Version)
	if a.progress.etcdIsBack && a.progress.etcdBackAt.IsZero() {
		a.progress.etcdBackAt, a.progress.keptConnected = time.Now(), 2*a.relayedConnections() > s.Clients
		if s.Clients > 0 && !a.progress.keptConnected {
			a.noteAPIServerOutage()
		}
	}
	switch {
	case !isNew:
		return "the kubelet has not started it"
	case !seen.etcdAnswers():
		return cmp.Or(a.lastExit(seen), "etcd "+seen.answer.Error)
	case !seen.etcdServes():
		return "etcd cannot confirm a quorum"
	case !a.progress.etcdIsBack:
		return "etcd reports version " + seen.answer.Version.String()
	case s.AwaitAPIServer && seen.apiServer != nil && (!wasBack || !seen.apiServerReady):
		return "its node's API server is not ready: " + a.whyNoAPIServer(seen)
	default:
		return ""
	}
}

// nudge saves about 10 s. The kubelet retries a pod that had to wait for its predecessor
// only that much later, but takes one up at once whose manifest has gone and come back.
func (a *agent) nudge(seen *view, s *step) {
	if a.progress.nudged || s.Program != manifest.Etcd || s.OldPod == "" {
		return
	}
	if seen.dataInUse {
		a.progress.oldRanAt = time.Now()
	}
	logGone := a.progress.log.freeFor(seen.dataInUse || seen.etcdRun.pod != "", nudgeAfterLog)
	if !a.progress.data.freeFor(seen.dataInUse, nudgeAfterData) && !logGone {
		return
	}
	a.progress.nudged = true
	missedTheStop := time.Since(a.progress.oldRanAt) > 2*nudgeAfterData
	if missedTheStop || a.apiServerIsCutOff(s) && time.Since(a.progress.writtenAt) > kubeletRetriesAfter {
		// The kubelet may have begun, and be waiting for its API server. It would start etcd, and stop it at once.
		return
	}
	if !a.hasBegunNewPod(seen.etcd.Pod, s) {
		a.logFailure(rewriteAnew(a.manifestPath(s.To.File), s.To.Content))
	}
}
