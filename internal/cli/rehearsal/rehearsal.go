package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

// Observer follows a rehearsal as it goes. It must be safe for concurrent use.
type Observer interface {
	Event(Event)
	// Status is called often, with the stage's plan and the writer's figures so far.
	Status(*v1.EtcdLifecyclePlan, Writes)
}

// Options configures a Rehearsal.
type Options struct {
	// SandboxOptions configures the sandbox. Start overwrites its Fault.
	SandboxOptions
	// Timeout is how long a gate may stay closed.
	Timeout  time.Duration
	Observer Observer
}

// Rehearsal is a sandbox with a controller, in which stages are played one at a time.
type Rehearsal struct {
	*Sandbox
	options        Options
	stopController func()
	// broken is cancelled, with the cause, when this machine fails the rehearsal, as with a full disk.
	broken  context.Context
	writers map[types.NamespacedName]*Writer
	orders  map[types.NamespacedName]standIn

	mu     sync.Mutex
	events map[types.NamespacedName][]Event
}

// Start returns a rehearsal that is ready for its first stage.
func Start(ctx context.Context, options Options) (*Rehearsal, error) {
	r := &Rehearsal{writers: map[types.NamespacedName]*Writer{}, orders: map[types.NamespacedName]standIn{}, events: map[types.NamespacedName][]Event{}}
	r.broken, options.Fault = context.WithCancelCause(context.Background())
	r.options = options

	var err error
	if r.Sandbox, err = OpenSandbox(ctx, options.SandboxOptions); err != nil {
		return nil, err
	}
	if r.stopController, err = r.StartController(Recorder(r.record), etcd.Connect); err != nil {
		r.Sandbox.Close()
		return nil, err
	}
	return r, nil
}

// Close ends every process.
func (r *Rehearsal) Close() {
	r.stopController()
	r.Sandbox.Close()
}

func (r *Rehearsal) record(event Event) {
	r.mu.Lock()
	r.events[event.Plan] = append(r.events[event.Plan], event)
	r.mu.Unlock()
	r.options.Observer.Event(event)
}

func (r *Rehearsal) eventsOf(key types.NamespacedName) []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events[key]
}

// stepsAfter returns the steps that a plan has taken since it had that many Events.
func (r *Rehearsal) stepsAfter(key types.NamespacedName, earlierEvents int) []v1.Step {
	steps := []v1.Step{}
	for _, event := range StepsTaken(r.eventsOf(key)[earlierEvents:]) {
		steps = append(steps, *event.Step)
	}
	return steps
}

// buildAhead builds the etcd versions that a stage needs before its clock and its writer start, because a build uses
// every core. It ignores a version that does not exist, which the Image gate reports.
func (r *Rehearsal) buildAhead(ctx context.Context, plan plan.Plan, running version.Version) error {
	if !plan.Version.Supported() || (plan.Version.Minor < running.Minor && !plan.AllowDowngrade) {
		return nil
	}
	path := []version.Version{plan.Version}
	if running.Known() {
		path = plan.Path(running)
	}
	for _, v := range path {
		if _, err := r.options.Binaries.Ensure(ctx, v.String()); err != nil && !errors.Is(err, etcdbin.ErrNoSuchVersion) {
			return fmt.Errorf("getting etcd %s: %w", v, err)
		}
	}
	return nil
}
