package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
)

// A defragmentation is a step that takes etcd's manifest out, copies the database while etcd is stopped, and puts
// the same manifest back. No probe of the kubelet runs in that time.
//
// Only the process that began the step makes the copy. Any other process has no relay, so it starts etcd at once.

var errInterrupted = errors.New("the agent was restarted, or another tool put the manifest back")

// defragmentation is the progress of a step that defragments.
type defragmentation struct {
	// mayCopy is true in the process that has taken the manifest out.
	mayCopy bool
	// began is when this process first found the manifest out. neverStopped is true if etcd has outlasted the timeout.
	began        time.Time
	neverStopped bool
	// offline is the copy while etcd is stopped, and online is etcd's own defragmentation afterwards.
	offline, online *chore
	// relaysAgain is true once the relay has been told to listen beside the new etcd.
	relaysAgain bool
	// hidden keeps all other clients from the new etcd, and inside is the agent's way past it. Both may be nil.
	hidden *relay.Hidden
	inside *etcd.Client
	// judged is true once the size of the returned member's file has been checked.
	judged bool
}

// chore is work in the background, so that the agent goes on reporting.
type chore struct {
	cancel context.CancelFunc
	// done is closed once the other fields are set.
	done chan struct{}
	err  error
	took time.Duration
}

func startChore(ctx context.Context, within time.Duration, work func(context.Context) error) *chore {
	ctx, cancel := context.WithTimeout(ctx, within)
	t := &chore{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		defer cancel()
		began := time.Now()
		if t.err = work(ctx); t.err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			t.err = fmt.Errorf("it took over %s; check the disk", within)
		}
		t.took = time.Since(began)
	}()
	return t
}

func (t *chore) hasEnded() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

func (t *chore) succeeded() bool { return t != nil && t.hasEnded() && t.err == nil }

// cancel does not wait, since a disk may hang. A cancelled copy renames nothing.
func (d *defragmentation) cancel() {
	for _, t := range []*chore{d.offline, d.online} {
		if t != nil {
			t.cancel()
		}
	}
	if d.inside != nil {
		d.inside.Close()
	}
}

// defragment begins the step that defragments the member.
func (a *agent) defragment(ctx context.Context, observed *observation, in *v1.Instruction) error {
	current := observed.etcd
	switch {
	case a.journal.Step != nil:
		return runner.ErrPending
	case current.isLegacy():
		return fmt.Errorf("%s is another tool's manifest, which that tool may put back at any time", current.File)
	case observed.etcdAnswers() && !observed.dataInUse:
		return fmt.Errorf("etcd answers, but does not hold the database in %s", a.DataDir)
	}
	if err := datadir.NeedRoomToDefragment(a.DataDir, in.Defragment.BytesInUse); err != nil {
		return err
	}
	// After a reboot, only the standby could put the manifest back.
	if err := a.awaitStandby(); err != nil {
		return err
	}
	same := manifestFile{File: current.File, Content: current.Content, Config: a.configOf(current), Declaration: a.journal.Member.Declaration}
	next := &step{replacement: replacement{same, same}, Instruction: *in, Program: manifest.Etcd, StopFirst: true}
	next.Instruction.FallBack = false
	return a.beginIfOthersServe(ctx, observed, next)
}

// copyWhileStopped runs while the manifest is out, and reports whether to put the manifest back now.
func (a *agent) copyWhileStopped(ctx context.Context, observed *observation, s *step) bool {
	d := &a.progress.defragmentation
	if d.began.IsZero() {
		d.began = time.Now()
	}
	switch {
	case d.offline != nil:
		// The same manifest gives the same pod. If the kubelet has not finished with that pod, it counts an exit.
		return d.offline.hasEnded() && observed.hasData && (observed.etcdRun.pod == "" || time.Since(a.progress.data.since) > 2*nudgeAfterData)
	case !a.mayStart(observed, s):
		// A kubelet may never stop the pod. The manifest is the one that the pod runs, so it can go back.
		d.neverStopped = observed.dataInUse && observed.hasData && time.Since(d.began) > s.Instruction.Timeout.Duration
		return d.neverStopped
	case !d.mayCopy:
		return true
	}
	a.Log.Info("defragmenting the stopped member", "bytes", datadir.DatabaseSize(a.DataDir))
	d.offline = startChore(ctx, s.Instruction.Defragment.Allowance(), func(ctx context.Context) error { return datadir.Defragment(ctx, a.DataDir) })
	return false
}

// endCopy runs once the manifest is back. It returns the detail of the instruction's answer.
func (a *agent) endCopy(s *step) string {
	d := &a.progress.defragmentation
	d.cancel()
	a.logFailure(datadir.RemovePartial(a.DataDir))
	cause := errInterrupted
	switch {
	case d.offline.succeeded():
		a.Log.Info("defragmented the member", "bytes", datadir.DatabaseSize(a.DataDir), "took", d.offline.took.Round(time.Millisecond).String())
		return ""
	case d.offline != nil && d.offline.hasEnded():
		cause = d.offline.err
	case d.neverStopped:
		cause = errors.New("the kubelet did not stop etcd")
	case d.offline == nil && runner.HasShrunk(s.Instruction.Defragment, datadir.DatabaseSize(a.DataDir)):
		// An earlier process has finished the copy.
		return ""
	}
	a.Log.Error(cause, "could not defragment the member, which keeps its old file")
	return runner.NotDefragmented(cause)
}
