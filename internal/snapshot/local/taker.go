package local

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// giveBackEvery is the least time between two attempts to delete snapshots for space, since each attempt may read
// the newest snapshot.
const giveBackEvery = 30 * time.Second

// Memory is what a runner stores about scheduled snapshots across its restarts. Every later release must be able to
// read it.
type Memory struct {
	// Begun is the request that has been in progress since BegunAt.
	Begun   string             `json:"begun,omitempty"`
	BegunAt time.Time          `json:"begunAt,omitzero"`
	Answer  *v1.SnapshotAnswer `json:"answer,omitempty"`
	// Protect is the snapshot from before the latest version change. It outlasts the request that named it.
	Protect string `json:"protect,omitempty"`
}

// Host is a runner's view of its host at one moment.
type Host struct {
	Spec   v1.EtcdMemberSpec
	Status v1.EtcdMemberStatus
	// Dir gets its Keep and Protect from the request, if the snapshot is a scheduled one.
	Dir       snapshot.Dir
	ClientURL string
	TLS       *tls.Config
	// Store makes the Memory durable. It is nil if the Memory ends with the host.
	Store func() error
	Log   logr.Logger
}

// Taker carries out spec.snapshot in the background, and between requests deletes the snapshots that the disk can no
// longer afford. One goroutine must make all calls, and only Close and TakeNow wait. The zero value is ready.
type Taker struct {
	Lister
	running     *run
	givenBackAt time.Time
}

// run is the work in the background: a request, or the deletion of older snapshots if request is "".
type run struct {
	request string
	cancel  context.CancelFunc

	// done is closed once the other fields are set.
	done      chan struct{}
	path      string
	err       error
	cancelled bool
}

// Cancel ends the work in the background. A request that is cancelled gets no answer, and begins again if it still
// stands once the host is idle.
func (t *Taker) Cancel() {
	if t.running != nil {
		t.running.cancel()
	}
}

// Close cancels the work in the background, waits for it to end, and notes its result in memory.
func (t *Taker) Close(log logr.Logger, memory *Memory) {
	if t.Cancel(); t.running != nil {
		<-t.running.done
		t.collect(log, memory)
	}
}

// TakeNow saves the snapshot before a version change, and waits for it. The work in the background gives way.
func (t *Taker) TakeNow(ctx context.Context, host Host, memory *Memory) (path string, err error) {
	t.Close(host.Log, memory)
	client := etcd.NewClient(host.TLS)
	defer client.Close()
	// The caller waits, and on a node it may be the agent that is to cure the alarm.
	if path, err = takeAroundCure(ctx, client, host.ClientURL, host.Dir, 0); path != "" {
		memory.Begun, memory.BegunAt = "", time.Time{}
		memory.Protect, memory.Answer = path, runner.AnswerBySnapshot(host.Spec.Snapshot, memory.Answer)
	}
	return path, err
}

// Follow starts, cancels or answers the host's request, and notes that in memory.
func (t *Taker) Follow(ctx context.Context, host Host, memory *Memory) {
	if !t.collect(host.Log, memory) {
		// A request does not cancel a deletion, which is work that the request needs too.
		due := runner.DueSnapshot(host.Spec, host.Status, memory.Answer)
		if id := t.running.request; runner.IsBusy(host.Spec, host.Status) || (id != "" && (due == nil || due.ID != id)) {
			t.Cancel()
		}
		return
	}
	if memory.Begun != "" {
		memory.answer(memory.Begun, outcomeAfterRestart(host.Dir.Path, memory.BegunAt))
	}

	dir := host.Dir
	dir.Scheduled, dir.Protect = true, memory.Protect
	switch due := runner.DueSnapshot(host.Spec, host.Status, memory.Answer); {
	case due != nil:
		dir.Keep, dir.Protect, memory.Protect = int(due.Keep), due.Protect, due.Protect
		if err := t.begin(ctx, host, dir, memory, due); err != nil {
			memory.answer(due.ID, err)
		}
	case !runner.IsBusy(host.Spec, host.Status) && time.Since(t.givenBackAt) > giveBackEvery && dir.IsOverBudget():
		t.givenBackAt = time.Now()
		host.Log.Info("deleting older snapshots, to leave their space to etcd and the kubelet", "dir", dir.Path)
		t.start(ctx, "", func(ctx context.Context) (string, error) { return "", dir.GiveBack(ctx) })
	}
}

func (m *Memory) answer(request string, failure error) {
	m.Begun, m.BegunAt, m.Answer = "", time.Time{}, runner.AnswerSnapshot(request, failure)
}

// begin stores that a request has begun before it starts the work, so that a restart cannot repeat the request.
func (t *Taker) begin(ctx context.Context, host Host, dir snapshot.Dir, memory *Memory, request *v1.SnapshotRequest) error {
	if err := runner.SnapshotFits(request, host.Status); err != nil {
		return err
	}
	if memory.Begun, memory.BegunAt = request.ID, time.Now().UTC().Truncate(time.Millisecond); host.Store != nil {
		if err := host.Store(); err != nil {
			return fmt.Errorf("the request cannot be recorded (%w); check the disk", err)
		}
	}
	t.start(ctx, request.ID, func(ctx context.Context) (string, error) {
		// The stream has a connection of its own, so that the runner's probes do not queue behind it.
		client := etcd.NewClient(host.TLS)
		defer client.Close()
		return takeAroundCure(ctx, client, host.ClientURL, dir, etcd.CurePatience)
	})
	return nil
}

func (t *Taker) start(ctx context.Context, request string, work func(context.Context) (string, error)) {
	ctx, cancel := context.WithCancel(ctx)
	r := &run{request: request, cancel: cancel, done: make(chan struct{})}
	t.running = r
	go func() {
		defer close(r.done)
		defer cancel()
		r.path, r.err = work(ctx)
		r.cancelled = ctx.Err() != nil
	}()
}

// collect notes the result of work that has ended. It reports whether nothing runs in the background any more.
func (t *Taker) collect(log logr.Logger, memory *Memory) (idle bool) {
	r := t.running
	if r == nil {
		return true
	}
	select {
	case <-r.done:
		t.running = nil
	default:
		return false
	}

	switch {
	case r.path != "":
		log.Info("saved a scheduled snapshot", "path", r.path)
		memory.answer(r.request, nil)
	case r.cancelled:
		memory.Begun, memory.BegunAt = "", time.Time{}
	case r.request != "":
		log.Error(r.err, "could not save a scheduled snapshot")
		memory.answer(r.request, r.err)
		return true
	}
	if r.err != nil && !r.cancelled {
		log.Error(r.err, "could not delete every older snapshot")
	}
	return true
}

// outcomeAfterRestart returns the result of a request that an earlier process began. A snapshot that has its name
// is complete.
func outcomeAfterRestart(dir string, begunAt time.Time) error {
	files, err := snapshot.Files(dir)
	if err != nil || slices.ContainsFunc(files, func(f snapshot.File) bool { return !f.Time.Before(begunAt) && !f.Time.After(time.Now()) }) {
		return err
	}
	return errors.New("the agent was killed during the snapshot; if that happens again, see the agent's log")
}
