package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// newPodBeginsWithin is several times what a kubelet needs to begin a pod that has no predecessor to wait for.
	newPodBeginsWithin = 4 * time.Second
	// A container that has had up to fewRestarts waits at most 20 s for its next start, well within oldPodRunsWithin.
	fewRestarts, oldPodRunsWithin = 2, 45 * time.Second
	// logsLagBy is the time in which a stopped container's last lines reach its log.
	logsLagBy = 500 * time.Millisecond
)

// startNode ends the stop, and starts these manifests. One that is nil is not started. It returns once the kubelet
// has begun each pod, or has been given all the help there is. If the node is not stopped, it only writes the
// manifests that are missing.
func (a *agent) startNode(ctx context.Context, etcd, apiServer []byte) error {
	note, err := a.loadStopNote()
	if err != nil {
		return err
	}
	next := &stopNote{Starting: true, StoppedAt: time.Now()}
	if note != nil {
		if next.StoppedAt = note.StoppedAt; note.Starting {
			return a.finishStart(ctx, note)
		}
	}
	for _, pod := range []stoppedPod{{Program: manifest.Etcd, File: etcdFile, Content: etcd}, {Program: manifest.APIServer, File: apiServerFile, Content: apiServer}} {
		if _, err := os.Stat(a.manifestPath(pod.File)); pod.Content == nil || (note == nil && err == nil) {
			continue
		}
		if _, err := manifest.ParseProgram(pod.Content, pod.Program); err != nil {
			return fmt.Errorf("%s: %w", pod.File, err)
		}
		next.Pods = append(next.Pods, pod)
	}
	return a.beginStart(ctx, note, next)
}

// resumeNode undoes the stop that the node named by has ordered. It does nothing if another node has taken the stop
// over, and fails if the node's cluster has been replaced.
func (a *agent) resumeNode(ctx context.Context, by string) error {
	note, err := a.loadStopNote()
	switch {
	case note == nil:
		return err
	case note.Starting:
		return a.finishStart(ctx, note)
	case note.Replaced != nil:
		return fmt.Errorf("its cluster has been replaced by the cluster %s, so its etcd stays stopped", note.Replaced.ClusterID)
	case note.By != by:
		return nil
	}
	return a.undoStop(ctx, note)
}

// undoStop starts the pods that a stop has taken out of the manifests directory.
func (a *agent) undoStop(ctx context.Context, note *stopNote) error {
	pods := slices.DeleteFunc(slices.Clone(note.Pods), func(pod stoppedPod) bool { return pod.WasAway })
	start := &stopNote{Starting: true, StoppedAt: note.StoppedAt, Pods: pods}
	if note.isForRenewal() {
		start.By = note.By
	}
	return a.beginStart(ctx, note, start)
}

// beginStart replaces the note of the stop, which may be nil, with the note of the start.
func (a *agent) beginStart(ctx context.Context, stop, start *stopNote) error {
	if start.StoppedAt.IsZero() {
		if err := a.finishStop(ctx, stop); err != nil {
			return err
		}
		start.StoppedAt = stop.StoppedAt
	}
	agentRuns := a.agentRuns(ctx)
	for i := range start.Pods {
		pod := &start.Pods[i]
		if err := a.planStart(pod, stop.pod(pod.Program), agentRuns); err != nil {
			return fmt.Errorf("%s: %w", pod.File, err)
		}
	}
	if err := a.saveStopNote(start); err != nil {
		return err
	}
	return a.finishStart(ctx, start)
}

// planStart gives a manifest the form in which it does not wait out a back-off. stopped is the manifest that was
// stopped, or nil.
func (a *agent) planStart(pod *stoppedPod, stopped *staticPod, deletesPods bool) (err error) {
	parsed := pod.parse()
	if pod.Content, err = unpinned(parsed, pod.Program); err != nil {
		return err
	}
	instance, last := a.latestInstance(parsed)
	pod.OldPod, pod.Changed = instance.UID, stopped == nil || !bytes.Equal(stopped.Content, pod.Content)
	switch {
	case deletesPods && last.restarts > 0:
		pod.Changed = true
		pod.Content, err = manifest.Renew(pod.Content, pod.Program, time.Now().UTC().Format(time.RFC3339))
	case !pod.Changed && last.restarts > fewRestarts:
		// Trying the manifest as it is first could leave the pod with two containers.
		pod.OldPod = ""
		pod.Content, err = manifest.Succeed(pod.Content, pod.Program, instance)
	}
	return err
}

// unpinned returns a manifest's content with no UID.
func unpinned(pod *staticPod, program string) ([]byte, error) {
	if pod.Pod.UID == "" {
		return pod.Content, nil
	}
	return manifest.Release(pod.Content, program)
}

// finishStart writes the note's manifests. If the kubelet begins no pod for one, the manifest gets the stopped pod's
// UID, so that the kubelet runs it in that pod.
func (a *agent) finishStart(ctx context.Context, note *stopNote) error {
	// The kubelet runs the agent only if it has had an API server. Such a kubelet deletes the stopped pods.
	deletesPods, patience := a.agentRuns(ctx), newPodBeginsWithin
	if deletesPods {
		patience = failedPodGoesWithin
	}
	keeps := func(pod stoppedPod) bool {
		instance, _ := a.latestInstance(pod.parse())
		return pod.OldPod != "" && instance.UID == pod.OldPod && !a.hasBegunSince(pod, note.StoppedAt)
	}
	// A pod that has to wait for its predecessor starts 10 s late.
	if deletesPods && !waitUntil(ctx, note.StoppedAt, nudgeAfterData, func() bool { return !slices.ContainsFunc(note.Pods, keeps) }) {
		return ctx.Err()
	}

	a.Log.Info("starting the pods that a recovery has stopped", "pods", len(note.Pods))
	for _, pod := range note.Pods {
		if _, err := os.Stat(a.manifestPath(pod.File)); errors.Is(err, fs.ErrNotExist) {
			if err := fsutil.WriteAtomically(a.manifestPath(pod.File), pod.Content, private); err != nil {
				return err
			}
		}
		delete(a.changes, pod.Program)
	}
	for writtenAt, waiting := time.Now(), slices.Clone(note.Pods); ; {
		if waiting = slices.DeleteFunc(waiting, func(pod stoppedPod) bool { return !keeps(pod) }); len(waiting) == 0 {
			return fsutil.RemoveDurably(a.manifestPath(stopFile))
		}
		waited := time.Since(writtenAt)
		if i := slices.IndexFunc(waiting, func(pod stoppedPod) bool { return waited > oldPodRunsWithin || (pod.Changed && waited > patience) }); i >= 0 {
			if err := a.runInOldPod(waiting[i]); err != nil {
				return err
			}
			waiting = slices.Delete(waiting, i, i+1)
		} else if !sleep.For(ctx, busyInterval/2) {
			return ctx.Err()
		}
	}
}

// runInOldPod pins a manifest to the stopped pod's UID.
func (a *agent) runInOldPod(pod stoppedPod) error {
	parsed := pod.parse()
	written, err := os.ReadFile(a.manifestPath(pod.File))
	// An interrupted start may have pinned it. A changed manifest may also give the old UID, and run by itself.
	if err != nil || !bytes.Equal(written, pod.Content) || a.programRuns(pod.Program, parsed) {
		return err
	}
	a.Log.Info("the kubelet keeps the stopped pod; running the manifest in that pod", "program", pod.Program)
	stopped, _ := a.latestInstance(parsed)
	pinned, err := manifest.Succeed(pod.Content, pod.Program, stopped)
	if err != nil {
		return err
	}
	return fsutil.WriteAtomically(a.manifestPath(pod.File), pinned, private)
}

// hasBegunSince reports whether the kubelet has begun a pod or a container for the manifest since a moment.
func (a *agent) hasBegunSince(pod stoppedPod, since time.Time) bool {
	parsed := pod.parse()
	_, latest := a.latestInstance(parsed)
	// The kubelet makes a new pod's directory well before the log. It changes the old pod's directory as it cleans up.
	isNew := func(dir string) bool { return uidOf(dir) != pod.OldPod && modifiedAt(dir).After(since) }
	// A kubelet that was slow to start the old container may run it for a moment after the stop. That says nothing of
	// a changed manifest.
	return slices.ContainsFunc(a.podLogDirs(parsed.Pod), isNew) || (!pod.Changed && modifiedAt(latest.log).After(since.Add(logsLagBy)))
}

// agentRuns reports whether the node's agent runs. The standby takes the agent's lock too, but not while ticks are
// held off for longer than a moment.
func (a *agent) agentRuns(ctx context.Context) bool {
	if a.link != nil || a.standsIn {
		return a.link != nil
	}
	for range 3 {
		if unlock, _ := a.lockState(); unlock != nil { // after an error, the longer wait is the safer one
			unlock()
			return false
		}
		sleep.For(ctx, busyInterval/5)
	}
	return true
}

// waitUntil waits for a condition, but no longer than limit from a moment. It returns false if ctx ends first.
func waitUntil(ctx context.Context, from time.Time, limit time.Duration, condition func() bool) bool {
	// The moment may be from before the clock was set back.
	for end := time.Now().Add(limit - max(0, time.Since(from))); time.Now().Before(end) && !condition(); {
		if !sleep.For(ctx, busyInterval/2) {
			return false
		}
	}
	return true
}

// apiServerFor returns the API server's manifest for a new cluster, whose voters have these client URLs. An API
// server that uses the node's own member is left as it is. Any other list may name members of the old cluster.
func apiServerFor(server *staticPod, voters []string) ([]byte, error) {
	if server == nil {
		return nil, nil
	}
	if loopbackAddress(server.Flags[etcdServersFlag]).IsValid() {
		return server.Content, nil
	}
	return withEndpoints(server, voters)
}

func withEndpoints(server *staticPod, endpoints []string) ([]byte, error) {
	list := strings.Join(slices.Sorted(slices.Values(endpoints)), ",")
	if list == server.Flags[etcdServersFlag] {
		return server.Content, nil
	}
	return manifest.Edit(server.Content, manifest.APIServer, server.Container.Image, with(server.Flags, etcdServersFlag, list))
}

// releaseEdited takes the UID out of a pinned manifest that another tool has edited, so that the kubelet restarts the
// pod, as that tool expects.
func (a *agent) releaseEdited(observed *observation) {
	for program, pod := range map[string]*staticPod{manifest.Etcd: observed.etcd, manifest.APIServer: observed.apiServer} {
		if a.journal.Step != nil || pod == nil || pod.Pod.UID == "" || !manifest.EditedWhilePinned(pod.Content) {
			continue
		}
		a.Log.Info("another tool has edited a pinned manifest; removing its UID, so that the edit takes effect", "file", pod.File)
		content, err := manifest.Release(pod.Content, program)
		if err == nil {
			err = fsutil.WriteAtomically(a.manifestPath(pod.File), content, private)
		}
		observed.addFault(err)
	}
}
