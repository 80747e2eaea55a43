package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// newPodBeginsWithin is several times what a kubelet needs to begin a pod that has no predecessor to wait for.
const newPodBeginsWithin = 4 * time.Second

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
	pods := slices.DeleteFunc(slices.Clone(note.Pods), func(pod stoppedPod) bool { return pod.WasAway })
	return a.beginStart(ctx, note, &stopNote{Starting: true, StoppedAt: note.StoppedAt, Pods: pods})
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
		parsed := pod.parse()
		var err error
		pod.Content, err = unpinned(parsed, pod.Program)
		// A new pod has no back-off, but only a kubelet that deletes pods can start one.
		if _, last := a.latestInstance(parsed); err == nil && agentRuns && last.restarts > 0 {
			pod.Content, err = manifest.Renew(pod.Content, pod.Program, time.Now().UTC().Format(time.RFC3339))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", pod.File, err)
		}
	}
	if err := a.saveStopNote(start); err != nil {
		return err
	}
	return a.finishStart(ctx, start)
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
		return instance.UID != "" && !a.hasBegunSince(pod, note.StoppedAt)
	}
	// A pod that has to wait for its predecessor starts 10 s late.
	if deletesPods && !waitUntil(ctx, note.StoppedAt, nudgeAfterData, func() bool { return !slices.ContainsFunc(note.Pods, keeps) }) {
		return ctx.Err()
	}

	a.Log.Info("starting the pods that a recovery has stopped", "pods", len(note.Pods))
	for _, pod := range note.Pods {
		if _, err := os.Stat(a.manifestPath(pod.File)); errors.Is(err, fs.ErrNotExist) {
			if err := writeAtomically(a.manifestPath(pod.File), pod.Content, private); err != nil {
				return err
			}
		}
		delete(a.changes, pod.Program)
	}
	if !waitUntil(ctx, time.Now(), patience, func() bool { return !slices.ContainsFunc(note.Pods, keeps) }) {
		return ctx.Err()
	}
	for _, pod := range note.Pods {
		if !keeps(pod) {
			continue
		}
		a.Log.Info("the kubelet keeps the stopped pod; running the manifest in that pod", "program", pod.Program)
		stopped, _ := a.latestInstance(pod.parse())
		pinned, err := manifest.Succeed(pod.Content, pod.Program, stopped)
		if err == nil {
			err = writeAtomically(a.manifestPath(pod.File), pinned, private)
		}
		if err != nil {
			return err
		}
	}
	return removeDurably(a.manifestPath(stopFile))
}

// hasBegunSince reports whether the kubelet has begun a pod or a container for the manifest since a moment.
func (a *agent) hasBegunSince(pod stoppedPod, since time.Time) bool {
	parsed := pod.parse()
	instance, latest := a.latestInstance(parsed)
	// The kubelet makes a new pod's directory well before the log. It changes the old pod's directory as it cleans up.
	isNew := func(dir string) bool { return uidOf(dir) != instance.UID && modifiedAt(dir).After(since) }
	return modifiedAt(latest.log).After(since.Add(logsLagBy)) || slices.ContainsFunc(a.podLogDirs(parsed.Pod), isNew) || a.programRuns(pod.Program, parsed)
}

// logsLagBy is the time in which a stopped container's last lines reach its log.
const logsLagBy = 500 * time.Millisecond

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
		sleep(ctx, busyInterval/5)
	}
	return true
}

// waitUntil waits for a condition, but no longer than limit from a moment. It returns false if ctx ends first.
func waitUntil(ctx context.Context, from time.Time, limit time.Duration, condition func() bool) bool {
	// The moment may be from before the clock was set back.
	for end := time.Now().Add(limit - max(0, time.Since(from))); time.Now().Before(end) && !condition(); {
		if !sleep(ctx, busyInterval/2) {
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
			err = writeAtomically(a.manifestPath(pod.File), content, private)
		}
		observed.addFault(err)
	}
}
