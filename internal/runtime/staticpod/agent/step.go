package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/manifest"
	"github.com/etcdplan/etcdplan/internal/runner"
	"github.com/etcdplan/etcdplan/internal/version"
)

const (
	// quietFor covers a container that the kubelet was just starting when its manifest went.
	quietFor = 2 * time.Second
	// The kubelet has finished with a pod just after it deletes its log, or else some seconds
	// after its process lets go.
	nudgeAfterLog, nudgeAfterData = 200 * time.Millisecond, 3 * time.Second
	// kubeletRetriesAfter is just short of its earliest retry of a pod that had to wait.
	kubeletRetriesAfter = 9800 * time.Millisecond
)

// progress is the clockwork of a step. It starts afresh with the agent, so that after a
// reboot the new manifest has its whole timeout again.
type progress struct {
	// clients is the most that have connected so far, last at clientsAt.
	clients   int
	clientsAt time.Time

	writtenAt                      time.Time
	data, ports, log               release
	removedOld, nudged, etcdIsBack bool
}

// release times how long something has been free.
type release struct{ since time.Time }

func (r *release) freeFor(inUse bool, quiet time.Duration) bool {
	if inUse {
		r.since = time.Time{}
	} else if r.since.IsZero() {
		r.since = time.Now()
	}
	return !inUse && time.Since(r.since) >= quiet
}

func (s side) isIn(seen *view) bool {
	content, there := seen.contents[s.File]
	return there && bytes.Equal(content, s.Content)
}

// reservePath holds the old manifest's bytes during a step, so that a fallback needs no room.
func (a *agent) reservePath() string { return a.manifestPath(".etcdplan-reserve") }

// begin does everything that can fail for want of room before it stops anything.
func (a *agent) begin(next *step) error {
	if next.Instruction.Timeout == nil {
		return errors.New("the instruction has no timeout")
	}
	next.APIServerCA = a.link.authority
	earlier := a.journal.Step
	a.journal.Step = next
	err := a.prepare(next)
	prepared := err == nil
	if prepared {
		a.Log.Info("restarting", "program", next.Program, "sequence", next.Instruction.Sequence, "from", next.From.Config, "to", next.To.Config)
		err = a.stopOld(next)
	}
	if err == nil || prepared && !a.isOnDisk(next.From) {
		// Whatever has become of the old manifest, the step sees to it.
		a.logFailure(err)
		return nil
	}
	if a.journal.Step = earlier; earlier == nil {
		a.end(next)
	}
	return err
}

func (a *agent) prepare(s *step) error {
	if err := a.backUp(s.From.File, s.From.Content); err != nil {
		return err
	}
	if s.From.Config != nil && s.From.Config.Legacy {
		if err := a.keepLegacy(s.From); err != nil {
			return err
		}
	}
	if err := writeAtomically(a.reservePath(), s.From.Content, private); err != nil {
		return err
	}
	if err := stage(a.manifestPath(s.To.File), s.To.Content, private); err != nil {
		return err
	}
	if err := a.journal.save(); err != nil {
		return err
	}
	return a.postStandby()
}

func (a *agent) isOnDisk(s side) bool {
	content, err := os.ReadFile(a.manifestPath(s.File))
	return err == nil && bytes.Equal(content, s.Content)
}

func (a *agent) logFailure(err error) {
	if err != nil {
		a.Log.Error(err, "a part of the step has failed; going on")
	}
}

// stopOld touches only the manifest that the step was planned on.
func (a *agent) stopOld(s *step) error {
	if !a.isOnDisk(s.From) {
		return fmt.Errorf("%s has just been changed by another tool", s.From.File)
	}
	if a.progress = (progress{removedOld: s.StopFirst}); s.StopFirst {
		return removeDurably(a.manifestPath(s.From.File))
	}
	return a.writeNew(s)
}

func (a *agent) writeNew(s *step) error {
	if err := writeAtomically(a.manifestPath(s.To.File), s.To.Content, private); err != nil {
		return err
	}
	a.noteWritten(s)
	return nil
}

// noteWritten answers the instruction, and makes the new manifest's declaration the host's.
func (a *agent) noteWritten(s *step) {
	if a.progress.writtenAt.IsZero() {
		a.progress.writtenAt = time.Now()
	}
	if s.Program == manifest.Etcd {
		a.journal.Member.Declaration, a.journal.Member.LastRestart = s.To.Declaration, &s.replacement
	}
	if a.journal.Sequence < s.Instruction.Sequence {
		a.journal.answer(s.Instruction.Sequence, v1.OutcomeDone, "")
	}
}

// advance carries the step in flight on, and reports whether it changed a manifest.
func (a *agent) advance(ctx context.Context, seen *view) bool {
	s := a.journal.Step
	if s == nil || seen.contents == nil {
		return false
	}
	_, oldIsThere := seen.contents[s.From.File]
	_, newIsThere := seen.contents[s.To.File]

	var err error
	switch {
	case s.To.isIn(seen):
		a.noteWritten(s)
		return a.awaitReturn(ctx, seen, s)
	case !oldIsThere && !newIsThere:
		if !a.mayStart(seen, s) {
			return false
		}
		err = a.startNew(s)
	case s.From.isIn(seen) && s.Undoing:
		err = a.stopOld(s)
	case oldIsThere && a.progress.removedOld && s.From.Config != nil && s.From.Config.Legacy:
		a.journal.Member.Legacy.ReappearedAt = time.Now().Truncate(time.Second)
		err = removeDurably(a.manifestPath(s.From.File))
	case a.journal.Sequence < s.Instruction.Sequence:
		// The other voters answered before the interruption, which says nothing of now.
		a.giveUp(s, v1.OutcomeRefused, "the step was interrupted before it wrote "+s.To.File)
	default:
		a.giveUp(s, v1.OutcomeTimedOut, "another tool has replaced "+s.To.File)
	}
	seen.addFault(err)
	return err == nil
}

// mayStart waits for the old process to let go. A port can hold it up only for a while, since
// its holder may be a stranger, and a clash there harms no data.
func (a *agent) mayStart(seen *view, s *step) bool {
	isEtcd := s.Program == manifest.Etcd
	if isEtcd && !seen.hasData {
		// The manifest may be one that founds a cluster.
		return false
	}
	dataInUse := isEtcd && seen.dataInUse
	portsFree := a.progress.ports.freeFor(dataInUse || slices.ContainsFunc(a.portsHandedOn(seen, s), listens), quietFor)
	return a.progress.data.freeFor(dataInUse, s.Instruction.Timeout.Duration) || portsFree
}

// portsHandedOn are the URLs at which both the old process and the new one listen.
func (a *agent) portsHandedOn(seen *view, s *step) []string {
	if s.Program == manifest.APIServer {
		return []string{a.apiServerURL(seen.apiServer)}
	}
	urls := []string{seen.clientURL, a.journal.Member.Peer.PeerURL}
	if next, err := s.To.parse(s.Program); err == nil {
		for _, old := range seen.etcd.URLs(manifest.MetricsFlag) {
			if slices.ContainsFunc(next.URLs(manifest.MetricsFlag), func(u *url.URL) bool { return u.Port() == old.Port() }) {
				urls = append(urls, old.String())
			}
		}
	}
	return urls
}

// startNew lets an older etcd start only if the member's own data still shows its version.
func (a *agent) startNew(s *step) error {
	if !runner.LowersMinor(s.From.Config, s.To.Config) {
		return a.writeNew(s)
	}
	var unsafe error
	if a.last.dataVersion, unsafe = runner.DataVersion(runner.Database(a.DataDir)); unsafe == nil {
		unsafe = runner.CanRead(s.To.Config, a.last.dataVersion)
	}
	if unsafe == nil {
		return a.writeNew(s)
	}

	if err := writeAtomically(a.manifestPath(s.From.File), s.From.Content, private); err != nil {
		return err
	}
	if s.Undoing {
		a.halt(s, a.journal.Detail+", and "+unsafe.Error())
	} else {
		a.giveUp(s, v1.OutcomeRefused, unsafe.Error())
	}
	return nil
}

func (a *agent) awaitReturn(ctx context.Context, seen *view, s *step) bool {
	lack := a.lacks(seen, s)
	switch {
	case s.Unpinned != nil && time.Since(a.progress.writtenAt) < pinnedAtMost:
		return lack == "" && a.unpin(ctx, seen, s)
	case lack != "" && a.kubeletClings(seen, s):
		a.pin(s)
	case lack == "" && a.isReconnecting(seen, s):
		return false
	case lack == "":
		a.Log.Info("it has returned", "program", s.Program, "connections", a.progress.clients, "of", s.Clients,
			"after", time.Since(a.progress.writtenAt).Round(time.Millisecond).String())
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

// lacks is what keeps the step from being over: first etcd, then its node's API server.
func (a *agent) lacks(seen *view, s *step) string {
	if s.Program == manifest.APIServer {
		if seen.apiServerRun.pod == "" || seen.apiServerRun.pod == s.OldPod || !seen.apiServerReady {
			return cmp.Or(seen.apiServerRun.lastWords(), "it is not ready")
		}
		return ""
	}

	wasBack := a.progress.etcdIsBack
	isNew := seen.etcdRun.pod != "" && seen.etcdRun.pod != s.OldPod
	a.progress.etcdIsBack = isNew && seen.etcdServes() && seen.answer.Version == version.Of(s.To.Config.Version)
	switch {
	case !isNew:
		return "the kubelet has not started it"
	case !seen.etcdAnswers():
		return cmp.Or(a.lastExit(seen), "etcd "+seen.answer.Silence)
	case !seen.etcdServes():
		return "etcd cannot confirm a quorum"
	case !a.progress.etcdIsBack:
		return "etcd reports version " + seen.answer.Version.String()
	case s.AwaitAPIServer && seen.apiServer != nil && (!wasBack || !seen.apiServerReady):
		return "its node's API server is not ready"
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
	logGone := a.progress.log.freeFor(seen.dataInUse || seen.etcdRun.pod != "", nudgeAfterLog)
	if !a.progress.data.freeFor(seen.dataInUse, nudgeAfterData) && !logGone {
		return
	}
	a.progress.nudged = true
	if s.Clients > 0 && time.Since(a.progress.writtenAt) > kubeletRetriesAfter {
		// It may have begun, and be waiting for an API server that waits for this etcd.
		return
	}
	path := a.manifestPath(s.To.File)
	started := slices.ContainsFunc(a.podLogDirs(seen.etcd.Pod), func(dir string) bool { return uidOf(dir) != s.OldPod })
	if !started && stage(path, s.To.Content, private) == nil {
		a.logFailure(errors.Join(os.Remove(path), writeAtomically(path, s.To.Content, private)))
	}
}

func (a *agent) halt(s *step, why string) {
	a.Log.Error(errors.New(why), "it has not returned, and is left as it is; if it cannot be mended, restore the snapshot",
		"program", s.Program, "snapshot", cmp.Or(s.Instruction.Snapshot, "none"))
	a.giveUp(s, v1.OutcomeTimedOut, why)
}

func (a *agent) giveUp(s *step, outcome v1.Outcome, why string) {
	a.Log.Info("giving the step up", "sequence", s.Instruction.Sequence, "outcome", outcome, "why", why)
	a.judge(s, outcome, why)
	a.end(s)
}

// judge keeps the answer to a later instruction, if there has been one.
func (a *agent) judge(s *step, outcome v1.Outcome, why string) {
	if a.journal.Sequence <= s.Instruction.Sequence {
		a.journal.answer(s.Instruction.Sequence, outcome, runner.PlainText(why))
	}
}

func (a *agent) end(s *step) {
	a.logFailure(errors.Join(removeDurably(stagingPath(a.manifestPath(s.To.File))), removeDurably(a.reservePath())))
	a.journal.Step, a.progress = nil, progress{}
	delete(a.changes, s.Program)
}
