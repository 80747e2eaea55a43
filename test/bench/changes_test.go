package bench

import (
	"runtime/debug"
	"slices"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/must"
)

// settle is how long etcd rejects a change of membership after a voter has connected. The benchmarks wait this long
// between changes, so that no change pays for the previous change.
const settle = 5500 * time.Millisecond

// changes are made in turn to three members, once by a plan and once by a script.
var changes = []struct {
	name   string
	edit   func(spec *v1.EtcdLifecyclePlanSpec, follower string)
	script func(*script)
}{
	{"upgrade", func(s *v1.EtcdLifecyclePlanSpec, _ string) { s.Upgrade.Version = to }, (*script).upgrade},
	{"3 to 5", func(s *v1.EtcdLifecyclePlanSpec, _ string) { s.Scaling.Members = 5 }, func(s *script) { s.add(); s.add() }},
	{"5 to 3", func(s *v1.EtcdLifecyclePlanSpec, _ string) { s.Scaling.Members = 3 }, func(s *script) { s.remove(); s.remove() }},
	{"replacement", func(s *v1.EtcdLifecyclePlanSpec, id string) { s.Replacement.Members = []string{id} }, func(s *script) { s.add(); s.remove() }},
}

type outcome struct {
	seconds float64
	writes  rehearsal.Writes
}

// BenchmarkChanges times each change under the rehearsal's writer.
func BenchmarkChanges(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(rehearsal.GCPercent))
	seconds, pauses := make([]figures.Pair, len(changes)), make([]figures.Pair, len(changes))
	for b.Loop() {
		planned, scripted := byPlan(b), byScript(b)
		for i := range changes {
			seconds[i].Add(planned[i].seconds, scripted[i].seconds)
			pauses[i].Add(float64(planned[i].writes.LongestPauseMs), float64(scripted[i].writes.LongestPauseMs))
		}
	}
	// The longest pause of a run is the machine's worst moment, so five runs are too few to estimate its noise. Instead,
	// noise is how far the script's pauses exceed their median, over all changes.
	noise := 0.0
	for _, pause := range pauses {
		noise = max(noise, slices.Max(pause.Baseline)-pause.Baseline.Median())
	}
	for i, change := range changes {
		seconds[i].Hold(b, change.name+", s", 1.25*seconds[i].Baseline.Median()+1)
		pauses[i].Hold(b, change.name+", pause in ms", pauses[i].Baseline.Median()+noise)
	}
}

type silent struct{}

func (silent) Event(rehearsal.Event)                          {}
func (silent) Status(*v1.EtcdLifecyclePlan, rehearsal.Writes) {}

func startRehearsal(b *testing.B) (r *rehearsal.Rehearsal, stop func()) {
	options := sandboxOptions(b)
	r = must.Have(rehearsal.Start(b.Context(), rehearsal.Options{SandboxOptions: options, Timeout: 10 * time.Minute, Observer: silent{}}))(b)
	return r, func() {
		r.Close()
		must.Check(b, options.Dir.Close())
	}
}

func play(b *testing.B, r *rehearsal.Rehearsal, plan *v1.EtcdLifecyclePlan) rehearsal.Stage {
	stage := must.Have(r.Play(b.Context(), "", plan))(b)
	if !stage.Passed() {
		b.Fatalf("the stage failed: %+v", stage)
	}
	return stage
}

func byPlan(b *testing.B) (outcomes []outcome) {
	r, stop := startRehearsal(b)
	defer stop()
	members := etcd.NewClient(r.TLS)
	defer members.Close()

	plan := newPlan("main", from)
	stage := play(b, r, plan)
	for _, change := range changes {
		time.Sleep(settle)
		leader := members.Probe(b.Context(), r.Runtime.Members()[0].ClientURL).Leader
		change.edit(&plan.Spec, stage.Members[slices.IndexFunc(stage.Members, func(m rehearsal.Member) bool { return m.ID != leader })].ID)
		stage = play(b, r, plan)
		outcomes = append(outcomes, outcome{stage.Seconds, stage.Writes})
	}
	return outcomes
}

func byScript(b *testing.B) (outcomes []outcome) {
	// A plan's API server and its etcd share the machine with the members, so the same servers run beside the script.
	options := sandboxOptions(b)
	defer func() { must.Check(b, options.Dir.Close()) }()
	defer must.Have(rehearsal.OpenSandbox(b.Context(), options))(b).Close()

	s := newScript(b)
	defer s.close()
	writer := rehearsal.NewWriter(s.credentials, s.endpoints)
	run := func(change func(*script)) outcome {
		finish, started := writer.Start(rehearsal.WriteInterval), time.Now()
		change(s)
		seconds := time.Since(started).Seconds()
		writer.ExpectWrite(b.Context())
		return outcome{seconds, finish(b.Context())}
	}
	// The cluster grows from one member, as a plan's cluster does, so that both have a similar log.
	run(func(s *script) { s.add(); s.add() })
	for _, change := range changes {
		time.Sleep(settle)
		outcomes = append(outcomes, run(change.script))
	}
	return outcomes
}
