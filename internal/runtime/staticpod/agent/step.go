package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
)

// progress holds the timers and flags of the step in progress. It is not stored, so that after a reboot the
// new manifest has its whole timeout again.
type progress struct {
	// clients is the highest number of API server connections so far, reached at clientsAt.
	clients   int
	clientsAt time.Time
	// lingering are the old etcd's connections at the last tick.
	lingering   []sockets.Socket
	cannotReset bool
	// keptConnected means that the relay still had the API server's connections when etcd was back.
	keptConnected bool
	// stoppingAPIServerSince is set while the old manifest waits for the API server to stop first.
	stoppingAPIServerSince time.Time
	defragmentation        defragmentation

	writtenAt, oldRanAt, etcdBackAt         time.Time
	data, ports, log                        idleTimer
	removedOld, nudged, relayed, etcdIsBack bool
}

func (s manifestFile) isIn(observed *observation) bool {
	content, there := observed.contents[s.File]
	return there && bytes.Equal(content, s.Content)
}

// hasWritten reports whether the step has written its new manifest. A defragmentation's new manifest equals the old
// one, which stays while the API server stops.
func (a *agent) hasWritten(observed *observation, s *step) bool {
	return s.To.isIn(observed) && a.progress.stoppingAPIServerSince.IsZero()
}

// reservePath returns the file that holds the old manifest's bytes during a step, so that a local rollback
// needs no free disk space.
func (a *agent) reservePath() string { return a.manifestPath(".etcdplan-reserve") }

// begin starts a step. It does everything that can fail for lack of disk space before it stops anything.
func (a *agent) begin(observed *observation, next *step) error {
	if next.Instruction.Timeout == nil {
		return errors.New("the instruction has no timeout")
	}
	if next.BeganAt = time.Now(); a.link != nil {
		next.APIServerCA = a.link.authority
	}
	earlier := a.journal.Step
	a.journal.Step = next
	err := a.prepare(next)
	prepared := err == nil
	if prepared {
		a.Log.Info("restarting", "program", next.Program, "sequence", next.Instruction.Sequence, "from", next.From.Config, "to", next.To.Config)
		if next.Instruction.StopAPIServer && observed.apiServer != nil {
			a.progress = progress{stoppingAPIServerSince: time.Now()}
			return nil
		}
		err = a.stopOld(observed, next)
	}
	if err == nil || (prepared && !a.isOnDisk(next.From)) {
		// The old manifest may already be gone, so the step continues despite an error.
		a.logFailure(err)
		return nil
	}
	a.releasePort()
	a.undoTrust(next)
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
	if err := fsutil.WriteAtomically(a.reservePath(), s.From.Content, private); err != nil {
		return err
	}
	if err := fsutil.Stage(a.manifestPath(s.To.File), s.To.Content, private); err != nil {
		return err
	}
	// An order needs no API server, without which the standby's manifest cannot be made.
	if err := a.journal.save(); err != nil || s.Instruction.Sequence == orderedSequence {
		return err
	}
	return a.writeStandby()
}

func (o Options) isOnDisk(s manifestFile) bool {
	content, err := os.ReadFile(o.manifestPath(s.File))
	return err == nil && bytes.Equal(content, s.Content)
}

func (a *agent) logFailure(err error) {
	if err != nil {
		a.Log.Error(err, "a part of the step has failed; going on")
	}
}

// stopOld removes or replaces the old manifest, unless the manifest has changed since the step was planned.
func (a *agent) stopOld(observed *observation, s *step) error {
	if !a.isOnDisk(s.From) {
		return fmt.Errorf("%s has just been changed by another tool", s.From.File)
	}
	a.progress = progress{removedOld: s.StopFirst, oldRanAt: time.Now(), defragmentation: defragmentation{mayCopy: true}}
	if a.startRelay(observed, s); s.StopFirst {
		return fsutil.RemoveDurably(a.manifestPath(s.From.File))
	}
	return a.writeNew(s)
}

func (a *agent) writeNew(s *step) error {
	if s.Trust != nil {
		if err := a.trust(s.Trust.To); err != nil {
			return err
		}
	}
	if err := fsutil.WriteAtomically(a.manifestPath(s.To.File), s.To.Content, private); err != nil {
		return err
	}
	a.noteWritten(s)
	return nil
}

// noteWritten answers the instruction, and records the new manifest's declaration in the journal.
func (a *agent) noteWritten(s *step) {
	first, unanswered, detail := a.progress.writtenAt.IsZero(), a.journal.Sequence < s.Instruction.Sequence, ""
	if first {
		a.progress.writtenAt = time.Now()
	}
	switch {
	case s.Instruction.Defragment == nil && s.Program == manifest.Etcd:
		a.journal.Member.Declaration, a.journal.Member.LastRestart = s.To.Declaration, &s.replacement
	case s.Instruction.Defragment != nil && (unanswered || (first && a.progress.defragmentation.mayCopy)):
		// A step that a cure has ordered has no instruction to answer.
		detail = a.endCopy(s)
		a.noteOrderFailed(s, v1.OutcomeDone, detail)
	}
	if unanswered {
		a.journal.answer(s.Instruction.Sequence, v1.OutcomeDone, detail)
	}
}

// advance takes the next action of the step in progress, and reports whether it changed a manifest.
func (a *agent) advance(ctx context.Context, observed *observation) bool {
	s := a.journal.Step
	if s == nil || observed.contents == nil {
		return false
	}
	if !a.progress.relayed && !s.From.isIn(observed) {
		// The agent has restarted in mid-step.
		a.startRelay(observed, s)
	}
	a.moveWatchesOff(ctx, observed, s)
	_, oldIsThere := observed.contents[s.From.File]
	_, newIsThere := observed.contents[s.To.File]

	var err error
	switch {
	case a.hasWritten(observed, s):
		a.noteWritten(s)
		return !a.defragmentsBehindRelay(ctx, observed, s) && a.awaitReturn(ctx, observed, s)
	case !oldIsThere && s.Instruction.Defragment != nil:
		if !a.copyWhileStopped(ctx, observed, s) {
			return false
		}
		err = a.writeNew(s)
	case !oldIsThere && !newIsThere:
		if !a.mayStart(observed, s) {
			return false
		}
		err = a.startNew(s)
	case s.From.isIn(observed) && s.RollingBack:
		err = a.stopOld(observed, s)
	case s.From.isIn(observed) && !a.progress.stoppingAPIServerSince.IsZero():
		if !a.stopAPIServer(observed) {
			return false
		}
		err = a.stopOld(observed, s)
	case oldIsThere && a.progress.removedOld && s.From.Config != nil && s.From.Config.Legacy:
		a.journal.Member.Legacy.ReappearedAt = time.Now().Truncate(time.Second)
		err = fsutil.RemoveDurably(a.manifestPath(s.From.File))
	case a.journal.Sequence < s.Instruction.Sequence || (s.Instruction.Sequence == orderedSequence && s.From.isIn(observed)):
		// The other voters were checked before the interruption, and may no longer be healthy.
		a.giveUp(s, v1.OutcomeRefused, "the step was interrupted before it wrote "+s.To.File)
	default:
		a.giveUp(s, v1.OutcomeTimedOut, "another tool has replaced "+s.To.File)
	}
	observed.addFault(err)
	return err == nil
}

// halt ends a failed step that cannot be rolled back, and leaves the manifest as it is.
func (a *agent) halt(s *step, why string) {
	a.Log.Error(errors.New(why), "the program has not become healthy, and the agent leaves it as it is; if you cannot fix it, restore the snapshot",
		"program", s.Program, "snapshot", cmp.Or(s.Instruction.Snapshot, "none"))
	a.giveUp(s, v1.OutcomeTimedOut, why)
}

func (a *agent) giveUp(s *step, outcome v1.Outcome, why string) {
	a.Log.Info("giving up the step", "sequence", s.Instruction.Sequence, "outcome", outcome, "why", why)
	a.recordOutcome(s, outcome, why)
	a.undoTrust(s)
	a.end(s)
}

// undoTrust puts ca.crt back if a step ends with the old manifest in place, so that the file says what etcd trusts.
func (a *agent) undoTrust(s *step) {
	if s.Trust != nil && a.isOnDisk(s.From) {
		a.logFailure(a.trust(s.Trust.From))
	}
}

// recordOutcome answers the step's instruction, unless a later instruction has been answered.
func (a *agent) recordOutcome(s *step, outcome v1.Outcome, why string) {
	a.noteOrderFailed(s, outcome, why)
	if a.journal.Sequence <= s.Instruction.Sequence {
		a.journal.answer(s.Instruction.Sequence, outcome, logs.PlainText(why))
	}
}

func (a *agent) end(s *step) {
	a.progress.defragmentation.cancel()
	a.releasePort()
	a.logFailure(errors.Join(fsutil.RemoveDurably(fsutil.StagingPath(a.manifestPath(s.To.File))), fsutil.RemoveDurably(a.reservePath())))
	a.journal.Step, a.progress = nil, progress{}
	delete(a.changes, s.Program)
}
