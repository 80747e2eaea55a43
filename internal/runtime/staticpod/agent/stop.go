package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// A recovery stops etcd and the API server together, so that no API server serves from the old cluster's cache.
//
// Whoever calls the functions in this file and in startagain.go must be a tick, or must hold ticks off.

const (
	// stopFile holds the stopNote. It lies among the manifests, so that `kubeadm reset` ends the stop.
	stopFile = ".etcdplan-stopped.json"
	// haltWithin is several times what a kubelet takes whose calls to the API server hang.
	haltWithin = 2 * time.Minute
	// foreignPortAfter ends the wait for the API server's port, which may be a load balancer's.
	foreignPortAfter = time.Minute
)

// stopNote records that etcd and the API server are to stay stopped. A tick finishes whatever the note has begun.
type stopNote struct {
	// By names the node whose recovery has ordered the stop.
	By string `json:"by,omitempty"`
	// ClusterID is the cluster that the node was in.
	ClusterID string `json:"clusterID,omitempty"`
	// Replaced is the epoch that has replaced that cluster. The stop then cannot be undone.
	Replaced *epoch `json:"replaced,omitempty"`

	Pods []stoppedPod `json:"pods"`
	// StoppedAt is zero until both programs have stopped, and their manifests are gone.
	StoppedAt time.Time `json:"stoppedAt,omitzero"`
	// Starting is true once the pods are to run again.
	Starting bool `json:"starting,omitempty"`
}

// stoppedPod is the manifest of etcd or of the API server.
type stoppedPod struct {
	Program string `json:"program"`
	File    string `json:"file"`
	Content []byte `json:"content"`
	// WasAway means that the manifest was not in the directory, so undoing the stop does not write it.
	WasAway bool `json:"wasAway,omitempty"`

	// The next fields are set for a start. OldPod is the UID of the pod that was stopped, if the kubelet has one.
	// Changed means that Content is not that pod's manifest.
	OldPod  string `json:"oldPod,omitempty"`
	Changed bool   `json:"changed,omitempty"`
}

func (p stoppedPod) parse() *staticPod {
	pod, _ := manifestFile{File: p.File, Content: p.Content}.parse(p.Program) // it was parsed before it was kept
	return pod
}

// pod returns the kept manifest of a program, or nil. The note may be nil.
func (n *stopNote) pod(program string) *staticPod {
	if n == nil {
		return nil
	}
	if i := slices.IndexFunc(n.Pods, func(p stoppedPod) bool { return p.Program == program }); i >= 0 {
		return n.Pods[i].parse()
	}
	return nil
}

// keep puts a manifest into the note, in place of the program's earlier manifest.
func (n *stopNote) keep(program string, pod *staticPod, wasAway bool) {
	n.Pods = slices.DeleteFunc(n.Pods, func(p stoppedPod) bool { return p.Program == program })
	n.Pods = append(n.Pods, stoppedPod{Program: program, File: pod.File, Content: pod.Content, WasAway: wasAway})
}

// loadStopNote returns nil if the node is not stopped.
func (o Options) loadStopNote() (*stopNote, error) {
	note, err := readJSON[stopNote](o.manifestPath(stopFile))
	if err != nil {
		return nil, fmt.Errorf("%w; remove the file, and take the manifests from %s/backups", err, o.StateDir)
	}
	return note, nil
}

func (o Options) saveStopNote(note *stopNote) error { return writeJSON(o.manifestPath(stopFile), note) }

// readManifestsOrStopped is readManifests, with the manifests that a stop has taken out.
func (a *agent) readManifestsOrStopped() directory {
	dir := a.readManifests()
	note, err := a.loadStopNote()
	dir.addFault(err)
	if kept := note.pod(manifest.Etcd); kept != nil {
		dir.etcd = kept
	}
	if kept := note.pod(manifest.APIServer); kept != nil {
		dir.apiServer = kept
	}
	return dir
}

// stopNode stops etcd and the API server for a recovery on the node named by, and returns once both have stopped. It
// leaves the data in place. The stop lasts, also across a reboot, until startNode or resumeNode. A later stop takes
// an earlier stop over.
func (a *agent) stopNode(ctx context.Context, by string) error {
	note, err := a.recordStop(by, directory{})
	if err != nil {
		return err
	}
	return a.finishStop(ctx, note)
}

// recordStop is the part of stopNode that writes the note. away holds any manifests that the caller has found outside
// the directory. Their pods may still run.
func (a *agent) recordStop(by string, away directory) (*stopNote, error) {
	note, err := a.beginStop(away)
	if err != nil {
		return nil, err
	}
	note.By = by
	return note, a.saveStopNote(note)
}

// beginStop returns a note that holds the node's manifests, for the caller to save.
func (a *agent) beginStop(away directory) (*stopNote, error) {
	note, err := a.loadStopNote()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(a.putBack(joinerFile, etcdFile), a.restoreAPIServerManifest()); err != nil {
		return nil, err
	}
	if note == nil {
		note = &stopNote{}
	}
	if note.Starting {
		note.Starting, note.StoppedAt, note.Replaced = false, time.Time{}, nil
	}
	if note.Replaced == nil {
		note.ClusterID = a.ownCluster()
	}

	present := a.readManifests()
	if present.contents == nil {
		return nil, present.faults[0]
	}
	inStep := &observation{directory: away}
	a.addStoppedManifests(inStep)
	for _, found := range []struct {
		program       string
		present, away *staticPod
	}{{manifest.Etcd, present.etcd, inStep.etcd}, {manifest.APIServer, present.apiServer, inStep.apiServer}} {
		switch pod := found.present; {
		case pod != nil && pod.Container.Image != manifest.NoImage:
			if err := a.backUp(pod.File, pod.Content); err != nil {
				a.Log.Error(err, "could not back up a manifest, which the record of the stop holds too", "file", pod.File)
			}
			note.keep(found.program, pod, false)
			note.StoppedAt = time.Time{}
		case found.away != nil && note.pod(found.program) == nil:
			note.keep(found.program, found.away, true)
			note.StoppedAt = time.Time{}
		}
	}
	if _, unparsed := present.contents[etcdFile]; unparsed && present.etcd == nil {
		return nil, present.faults[0]
	}
	return note, nil
}

// finishStop has the kubelet stop each container in place, and then removes the manifests. Removing them at once
// would not do: a kubelet that has had no API server since it started ignores that, and any other kubelet gives the
// API server 30 s.
func (a *agent) finishStop(ctx context.Context, note *stopNote) error {
	if !note.StoppedAt.IsZero() {
		return nil
	}
	a.Log.Info("stopping etcd and the API server for a recovery", "by", note.By)
	halts := make([]halt, len(note.Pods))
	for i, pod := range note.Pods {
		halts[i] = halt{stoppedPod: pod, parsed: pod.parse(), began: time.Now()}
	}
	for began := time.Now(); ; {
		var waitsFor []string
		for i := range halts {
			if stopped, err := a.advanceHalt(&halts[i]); err != nil {
				return fmt.Errorf("stopping %s: %w", halts[i].Program, err)
			} else if !stopped {
				waitsFor = append(waitsFor, halts[i].Program)
			}
		}
		if len(waitsFor) == 0 {
			break
		}
		if time.Since(began) > haltWithin {
			return fmt.Errorf("the kubelet has not stopped %s within %s; see that the kubelet runs, and that it writes its pods' logs to %s", waitsFor[0], haltWithin, a.PodLogsDir)
		}
		if !sleep.For(ctx, busyInterval/2) {
			return fmt.Errorf("interrupted while etcd and the API server were stopping: %w", ctx.Err())
		}
	}
	for _, pod := range note.Pods {
		if err := fsutil.RemoveDurably(a.manifestPath(pod.File)); err != nil {
			return err
		}
	}
	if inUse, _ := a.dataInUse(); inUse && note.pod(manifest.Etcd) == nil { // data that cannot be opened is in no use
		return fmt.Errorf("an etcd uses %s, but no manifest in %s runs it; stop that etcd yourself", a.DataDir, a.ManifestsDir)
	}
	a.Log.Info("etcd and the API server have stopped")
	note.StoppedAt = time.Now()
	return a.saveStopNote(note)
}

// halt follows the stop of one pod.
type halt struct {
	stoppedPod
	parsed *staticPod
	began  time.Time
	// written is the manifest that stops the container, and sawItRun means that the program ran after it was written.
	written  []byte
	sawItRun bool
	idle     idleTimer
}

// advanceHalt reports whether the program has stopped. It looks for the pod's UID each time, since the kubelet may
// only just be starting the pod.
func (a *agent) advanceHalt(h *halt) (stopped bool, err error) {
	if running, _ := a.latestInstance(h.parsed); running.UID == "" {
		err = fsutil.RemoveDurably(a.manifestPath(h.File))
	} else if content, failed := manifest.Halt(h.Content, h.Program, running); failed != nil {
		err = failed
	} else if !bytes.Equal(content, h.written) {
		h.written, h.idle, err = content, idleTimer{}, fsutil.WriteAtomically(a.manifestPath(h.File), content, private)
	}
	if err != nil {
		return false, err
	}
	runs := a.programRuns(h.Program, h.parsed) && (h.Program == manifest.Etcd || time.Since(h.began) < foreignPortAfter)
	h.sawItRun = h.sawItRun || (runs && h.written != nil)
	if h.sawItRun {
		return !runs, nil
	}
	return h.idle.freeFor(runs, quietFor), nil
}

// programRuns reports whether etcd or the API server runs on the node.
func (a *agent) programRuns(program string, pod *staticPod) bool {
	if program == manifest.Etcd {
		inUse, _ := a.dataInUse() // data that cannot be opened is in no use
		// An etcd whose data was deleted under it holds only its ports.
		return inUse || listens(a.clientURL(&observation{directory: directory{etcd: pod}}))
	}
	server := a.apiServerURL(pod)
	listener, err := url.Parse(server)
	if err != nil {
		return false
	}
	// A stopping API server closes its port, and goes on serving its open connections.
	listener.Host = net.JoinHostPort("::", listener.Port())
	return listens(server) || len(sockets.Lingering(listener, false)) > 0
}

// latestInstance returns the container of a manifest that the kubelet has run last, and that run. It is empty if the
// kubelet has no such pod.
func (a *agent) latestInstance(pod *staticPod) (instance manifest.Instance, latest run) {
	var writtenAt time.Time
	for _, name := range manifest.ContainerNames(pod.Container.Name) {
		found := a.latestRun(pod.Pod, name)
		if at := modifiedAt(found.log); found.pod != "" && !at.Before(writtenAt) {
			instance, latest, writtenAt = manifest.Instance{UID: found.pod, Container: name}, found, at
		}
	}
	return instance, latest
}

// modifiedAt returns zero if there is no such file. For a link that leads nowhere, it returns the link's time.
func modifiedAt(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		info, err = os.Lstat(path)
	}
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
