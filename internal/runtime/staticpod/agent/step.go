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
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
)

// progress is the clockwork of a step. It starts afresh with the agent, so that after a
// reboot the new manifest has its whole timeout again.
type progress struct {
	// clients is the most that have connected so far, last at clientsAt.
	clients   int
	clientsAt time.Time
	// lingering are the old etcd's connections at the last look.
	lingering   []sockets.Socket
	cannotReset bool
	// keptConnected means that the relay still had the API server's connections when etcd was back.
	keptConnected bool
	// stoppingAPIServerSince is set while the old manifest waits for the API server to stop first.
	stoppingAPIServerSince time.Time

	writtenAt, oldRanAt, etcdBackAt         time.Time
	data, ports, log                        release
	removedOld, nudged, relayed, etcdIsBack bool
}

func (s side) isIn(seen *view) bool {
	content, there := seen.contents[s.File]
	return there && bytes.Equal(content, s.Content)
}

// reservePath holds the old manifest's bytes during a step, so that a fallback needs no room.
func (a *agent) reservePath() string { return a.manifestPath(".etcdplan-reserve") }

// begin does everything that can fail for want of room before it stops anything.
func (a *agent) begin(seen *view, next *step) error {
	if next.Instruction.Timeout == nil {
		return errors.New("the instruction has no timeout")
	}
	next.APIServerCA, next.BeganAt = a.link.authority, time.Now()
	earlier := a.journal.Step
	a.journal.Step = next
	err := a.prepare(next)
	prepared := err == nil
	if prepared {
		a.Log.Info("restarting", "program", next.Program, "sequence", next.Instruction.Sequence, "from", next.From.Config, "to", next.To.Config)
		if next.Instruction.StopAPIServer && seen.apiServer != nil {
			a.progress = progress{stoppingAPIServerSince: time.Now()}
			return nil
		}
		err = a.stopOld(seen, next)
	}
	if err == nil || prepared && !a.isOnDisk(next.From) {
		// Whatever has become of the old manifest, the step sees to it.
		a.logFailure(err)
		return nil
	}
	a.releasePort()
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

func (o Options) isOnDisk(s side) bool {
	content, err := os.ReadFile(o.manifestPath(s.File))
	return err == nil && bytes.Equal(content, s.Content)
}

func (a *agent) logFailure(err error) {
	if err != nil {
		a.Log.Error(err, "a part of the step has failed; going on")
	}
}

// stopOld touches only the manifest that the step was planned on.
func (a *agent) stopOld(seen *view, s *step) error {
	if !a.isOnDisk(s.From) {
		return fmt.Errorf("%s has just been changed by another tool", s.From.File)
	}
	a.progress = progress{removedOld: s.StopFirst, oldRanAt: time.Now()}
	if a.startRelay(seen, s); s.StopFirst {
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
	if !a.progress.relayed && !s.From.isIn(seen) {
		// The agent has restarted in mid-step.
		a.startRelay(seen, s)
	}
	a.moveWatchesOff(ctx, seen, s)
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
		err = a.stopOld(seen, s)
	case s.From.isIn(seen) && !a.progress.stoppingAPIServerSince.IsZero():
		if !a.stopAPIServer(seen) {
			return false
		}
		err = a.stopOld(seen, s)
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
		a.journal.answer(s.Instruction.Sequence, outcome, logs.PlainText(why))
	}
}

func (a *agent) end(s *step) {
	a.releasePort()
	a.logFailure(errors.Join(removeDurably(stagingPath(a.manifestPath(s.To.File))), removeDurably(a.reservePath())))
	a.journal.Step, a.progress = nil, progress{}
	delete(a.changes, s.Program)
}
