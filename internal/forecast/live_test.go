package forecast_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/forecast"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/reconcile"
	"github.com/etcdplan/etcdplan/test/must"
)

// world is a controller on a model of a cluster, which stands for the real cluster here.
type world struct {
	*model.Cluster
	t      testing.TB
	object *v1.EtcdLifecyclePlan
	// forgets drops the stored status before each pass, so that every pass needs a forecast of its own.
	forgets bool
	// passes are the completed decisions since the latest edit.
	passes []cluster.Decision
}

func newWorld(t testing.TB, hosts int, spec string) *world {
	w := &world{t: t, object: &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Name: "main"}}}
	w.edit("{staticPods: {}, scaling: {members: 3}, upgrade: {version: 3.6.17}}")
	w.edit(spec)
	w.Cluster = model.Healthy(w.plan(), hosts)
	return w
}

// edit merges YAML into the spec.
func (w *world) edit(spec string) {
	must.Check(w.t, yaml.UnmarshalStrict([]byte(spec), &w.object.Spec))
	w.object.Generation++
	w.passes = nil
}

func (w *world) plan() plan.Plan { return plan.Parse(w.object) }

func (w *world) pass() cluster.Decision {
	w.t.Helper()
	if w.forgets {
		w.object.Status = v1.EtcdLifecyclePlanStatus{}
	}
	decision := w.Decide(w.plan())
	in := &reconcile.Input{Plan: w.plan(), Observation: w.Observe()}
	untouched := func() string {
		return string(must.Have(json.Marshal([]any{in, decision.Journal, decision.Members, decision.Call, decision.DesiredState, decision.Reason}))(w.t))
	}
	before := untouched()
	must.Check(w.t, forecast.Complete(&decision, in, w.object, w.Now))
	if untouched() != before {
		w.t.Fatal("the forecast has changed the observation or the decision")
	}

	w.object.Status = *decision.Status.DeepCopy()
	w.object.Status.ObservedGeneration = w.object.Generation
	w.object.Status.Conditions = []metav1.Condition{{Type: "Ready", Reason: decision.Reason, Message: decision.Message}}
	w.passes = append(w.passes, decision)
	w.Apply(decision)
	w.RunMachines()
	w.Settle()
	w.Now = w.Now.Add(2 * time.Second)
	return decision
}

func (w *world) until(done func(cluster.Decision) bool) cluster.Decision {
	w.t.Helper()
	for range 1000 {
		if decision := w.pass(); done(decision) {
			return decision
		}
	}
	w.t.Fatalf("the plan stays at %+v", w.object.Status.Conditions)
	return cluster.Decision{}
}

func hasReason(reason string) func(cluster.Decision) bool {
	return func(d cluster.Decision) bool { return d.Reason == reason }
}

func begins(number int32) func(cluster.Decision) bool {
	return func(d cluster.Decision) bool { return d.Claimed && d.Status.Progress.Step == number }
}

// expectForeseen finishes the change. Every pass must have foreseen exactly the steps that were then taken.
func (w *world) expectForeseen(actions string) {
	w.t.Helper()
	w.until(cluster.Decision.Ready)
	var taken []v1.NumberedStep
	var names []string
	for _, d := range w.passes {
		if d.Claimed && cluster.IsNumbered(d.Journal.Step) {
			taken, names = append(taken, v1.NumberedStep{Number: int32(len(taken) + 1), Step: d.Journal.Step.Step}), append(names, string(d.Journal.Step.Action))
		}
	}
	must.Equal(w.t, strings.Join(names, " "), actions)

	begun := 0
	for _, d := range w.passes {
		ended := begun
		if cluster.IsNumbered(d.Journal.Step) {
			if d.Claimed {
				begun++
			}
			// A recovery chooses its member only after it has begun.
			ended = begun - 1
			taken[ended].Step = d.Journal.Step.Step
		}
		switch progress := d.Status.Progress; {
		case progress == nil && ended == len(taken):
		case progress == nil || int(progress.Step) != ended+1 || int(progress.Total) != len(taken) || !reflect.DeepEqual(progress.Remaining, taken[ended:]):
			w.t.Fatalf("at %q, the forecast was\n%+v\nand the steps were\n%+v", d.Message, progress, taken[ended:])
		case d.Reason == v1.ReasonProgressing && !strings.Contains(d.Message, fmt.Sprintf("step %d of %d: ", ended+1, len(taken))):
			w.t.Fatalf("%q lacks the step's number", d.Message)
		}
	}
	must.Equal(w.t, w.Journal.Change, nil)
}

const (
	restarts = "Restart Restart MoveLeader Restart"
	upgrade  = "Snapshot " + restarts
	to37     = "upgrade: {version: 3.7.4}"
)

func onNodes(w *world) {
	w.BecomeKubeadm()
	w.React()
	w.until(cluster.Decision.Ready)
}

func TestEveryPassForeseesTheStepsThatFollow(t *testing.T) {
	for name, test := range map[string]struct {
		hosts       int
		from, to    string
		setUp       func(*world)
		wantActions string
	}{
		"an upgrade":    {3, "{}", to37, nil, upgrade},
		"slow restarts": {3, "rollout: {soak: 10s}", to37, func(w *world) { w.StartTime = 5 * time.Second }, upgrade},
		"two minors":    {3, "upgrade: {version: 3.5.36}", to37, nil, upgrade + " " + upgrade},
		"a downgrade":   {3, to37, "upgrade: {version: 3.6.17, allowDowngrade: true}", nil, "Snapshot EnableDowngrade " + restarts},
		"a flag":        {3, "{}", "flags: {log-level: warn}", nil, restarts},
		"growing":       {5, "{}", "scaling: {members: 5}", nil, "AddLearner Promote AddLearner Promote"},
		"shrinking":     {5, "scaling: {members: 5}", "scaling: {members: 3}", nil, "RemoveMember RemoveMember"},
		"a new cluster": {3, "{}", "{}", func(w *world) { w.Cluster = model.Empty(3) }, "CreateCluster AddLearner Promote AddLearner Promote"},
		"a replacement": {4, "{}", "replacement: {members: [a2]}", nil, "AddLearner Promote RemoveMember"},
		"a dead member": {4, "{}", "replacement: {members: [a2]}", func(w *world) {
			w.Host("m2").Hung = true
			w.pass()
			w.Now = w.Now.Add(time.Minute)
		}, "RemoveMember AddLearner Promote"},
		"a larger quota after NOSPACE": {3, "flags: {quota-backend-bytes: 1073741824}", "flags: {quota-backend-bytes: 4294967296, log-level: warn}", func(w *world) {
			w.Fill(2 << 30)
			w.until(hasReason(v1.ReasonAlarmActive))
		}, restarts + " DisarmAlarm " + restarts},
		"drains":      {3, "rollout: {drain: Strict}", to37, onNodes, upgrade},
		"API servers": {3, "{}", "staticPods: {apiServerEndpoints: AllMembers}", onNodes, "RestartAPIServer RestartAPIServer RestartAPIServer"},
		"a restored journal": {3, "{}", to37, func(w *world) {
			w.Host("m1").Actual.Sequence, w.Journal.Change = 2_000_002_794, &v1.ChangeRecord{Goal: w.plan().Goal(), Completed: 7}
			w.React()
			w.until(cluster.Decision.Ready)
		}, upgrade},
	} {
		for _, forgets := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/forgets=%t", name, forgets), func(t *testing.T) {
				w := newWorld(t, test.hosts, test.from)
				if w.forgets = forgets; test.setUp != nil {
					test.setUp(w)
				}
				w.edit(test.to)
				w.expectForeseen(test.wantActions)
			})
		}
	}
}

func TestARecoveryKeepsItsNumbers(t *testing.T) {
	w := newWorld(t, 3, "{}")
	w.Host("m2").Actual.Data, w.Host("m3").Actual.Data = v1.DataLost, v1.DataLost
	w.React()
	w.edit("recovery: {clusterID: c1, from: Survivor}")
	w.expectForeseen("Recover StopMember StopMember AddLearner Promote AddLearner Promote")
	must.Equal(t, reverts(w), "true false")
}

// reverts returns the values that status.revert.possible has had.
func reverts(w *world) string {
	var values []string
	for _, d := range w.passes {
		if revert := d.Status.Revert; revert != nil {
			values = append(values, fmt.Sprint(revert.Possible))
		}
	}
	return strings.Join(slices.Compact(values), " ")
}

func TestAWaitingPlanShowsTheWholeChange(t *testing.T) {
	for reason, hold := range map[string]func(*world){
		v1.ReasonSuspended:        func(w *world) { w.edit("suspend: true") },
		v1.ReasonQuorumAtRisk:     func(w *world) { w.Host("m3").Hung = true },
		v1.ReasonAgentUnavailable: func(w *world) { w.Host("m3").Reporting = false },
		v1.ReasonOutsideWindow: func(w *world) {
			w.WindowsOpen = false
			w.edit("windows: [{schedule: '0 12 * * *', duration: 1h}]")
		},
	} {
		t.Run(reason, func(t *testing.T) {
			w := newWorld(t, 3, "{}")
			w.edit(to37)
			hold(w)
			progress := w.until(hasReason(reason)).Status.Progress
			must.Equal(t, []any{forecast.Position(progress), len(progress.Remaining), progress.EstimatedEnd == nil}, []any{"1 of 5", 5, true})
		})
	}
}

func TestAnEndThatCannotBeForeseenIsNotGuessed(t *testing.T) {
	w := newWorld(t, 4, "{}")
	w.edit("scaling: {members: 5}")
	first := w.until(begins(1))
	must.Equal(t, forecast.Announcement(first), "step 1: add m4 as a learner. Then: Promote m4, steps that cannot be foreseen. A revert still works")
	must.Equal(t, first.Status.Progress.TimeLeft, nil)
	must.Equal(t, forecast.Position(w.until(hasReason(v1.ReasonWaitingForHosts)).Status.Progress), "3")
}

// The pod runtime lists one unused place at a time, with no client URL.
func TestPodsThatDoNotExistYetAreForeseen(t *testing.T) {
	w := newWorld(t, 4, "{staticPods: null, pods: {}}")
	w.Capabilities, w.Hosts[3].ClientURL = cluster.PodCapabilities, ""
	for i, host := range w.Hosts {
		host.Name = fmt.Sprint("main-", i+1)
	}
	w.until(cluster.Decision.Ready)
	w.edit("replacement: {members: [a2, a3]}")
	var steps []string
	for _, step := range w.pass().Status.Progress.Remaining {
		steps = append(steps, string(step.Action)+" "+step.Member)
	}
	must.Equal(t, slices.DeleteFunc(steps, func(step string) bool { return !strings.HasPrefix(step, "Promote") }), []string{"Promote main-4", "Promote main-5"})
}

// An agent gives a manifest the plan's configuration, with no restart, if the manifest meets it already.
func TestAnAdoptionForeseesNoRestartForFlagsThatRunAlready(t *testing.T) {
	for flags, want := range map[string]string{"{snapshot-count: 10000}": "1 of 1", "{snapshot-count: 5000}": "1 of 5"} {
		w := newWorld(t, 3, "{}")
		w.Cluster = model.Running(w.plan(), 3)
		w.BecomeKubeadm()
		for _, host := range w.Hosts {
			host.Actual.Manifest.Flags = map[string]string{"snapshot-count": "10000"}
		}
		w.React()
		w.edit("flags: " + flags)
		must.Equal(t, forecast.Position(w.until(begins(1)).Status.Progress), want)
	}
}

func TestARollbackHasItsOwnNumbers(t *testing.T) {
	w := newWorld(t, 3, "rollout: {memberTimeout: 30s}")
	w.Crashes = func(host string, config v1.MemberConfig) bool { return host == "m3" && config.Version == "3.7.4" }
	w.edit(to37)
	w.until(begins(3))
	warned := w.pass()
	must.Equal(t, warned.Warnings[0].Reason, v1.ReasonCrashLooping)
	must.Equal(t, forecast.Position(warned.Status.Progress), "3 of 5")

	rollback := w.until(func(d cluster.Decision) bool { return d.Claimed })
	if text := forecast.Announcement(rollback); !strings.HasPrefix(text, "step 1 of 2: roll m3 back to 3.6.17. Then: Restart m2. ") {
		t.Errorf("the rollback begins with %q", text)
	}
	stalled := w.until(hasReason(v1.ReasonRolledBack)).Status
	must.Equal(t, []any{stalled.Progress == nil, stalled.Revert.Possible, len(stalled.Warnings)}, []any{true, true, 0})
}

// The status promises a revert only if the planner then really takes every member back.
func TestARevertWorksWhileTheStatusSaysSo(t *testing.T) {
	for passes := 1; ; passes++ {
		w := newWorld(t, 3, "upgrade: {version: 3.5.36}")
		w.StartTime = 3 * time.Second
		w.edit(to37)
		last := w.until(func(cluster.Decision) bool { return len(w.passes) == passes })
		if last.Ready() {
			must.Equal(t, reverts(w), "true false")
			return
		}
		must.Equal(t, last.Status.Revert.Possible, last.Status.Progress != nil && (last.Status.Progress.Step < 5 || (last.Status.Progress.Step == 5 && last.Journal.Step == nil)))
		if last.Status.Revert.Possible {
			if !strings.HasSuffix(last.Status.Revert.Message, "on 3.5.36, with its former settings; step 5 is the point of no return") {
				t.Errorf("the message is %q", last.Status.Revert.Message)
			}
			w.edit("upgrade: {version: 3.5.36}")
			must.Equal(t, w.until(cluster.Decision.Ready).Status.Version, "3.5.36")
		}
	}
}

func TestAnotherEditDoesNotBringARevertBack(t *testing.T) {
	w := newWorld(t, 5, "upgrade: {version: 3.5.36}")
	w.edit(to37)
	w.until(begins(7))
	w.edit("scaling: {members: 5}")
	must.Equal(t, w.pass().Status.Revert.Possible, false)
}

func TestTheEstimateLearnsFromTheStepsSoFar(t *testing.T) {
	w := newWorld(t, 3, "rollout: {soak: 1m}")
	w.StartTime = 2 * time.Minute
	w.edit(to37)
	first, third := w.until(begins(1)).Status.Progress, w.until(begins(3)).Status.Progress
	w.until(cluster.Decision.Ready)
	if first.TimeLeft.Duration < 2*time.Minute {
		t.Errorf("the first estimate, %s, lacks the two soaks", first.TimeLeft)
	}
	if off := w.Now.Sub(third.EstimatedEnd.Time).Abs(); off > 20*time.Second {
		t.Errorf("the estimate of %s was off by %s", third.TimeLeft, off)
	}
}

func TestTheModelRunsOnlyWhenTheStatusChanges(t *testing.T) {
	w := newWorld(t, 3, "rollout: {soak: 1h}")
	// A forecast from an empty input would differ from the stored one.
	expectNoForecast := func() {
		t.Helper()
		decision := w.Decide(w.plan())
		decision.Journal.Members = nil
		must.Check(t, forecast.Complete(&decision, &reconcile.Input{}, w.object, w.Now))
		must.Equal(t, decision.Status.Progress, w.object.Status.Progress)
	}
	w.pass()
	expectNoForecast()

	w.edit(to37)
	w.until(func(d cluster.Decision) bool {
		return strings.Contains(d.Message, "before step 3 of 5: m2 is soaking until")
	})
	w.Now = w.Now.Add(time.Minute)
	expectNoForecast()
}

func TestAFaultInTheModelLeavesTheCurrentStep(t *testing.T) {
	w := newWorld(t, 3, "{}")
	w.edit(to37)
	decision := w.until(begins(2))
	// The planner never claims a restart with no configuration, and cannot follow one.
	decision.Status.Progress, decision.Journal.Step.Config = &v1.Progress{Step: 2}, nil
	if err := forecast.Complete(&decision, &reconcile.Input{Plan: w.plan(), Observation: w.Observe()}, w.object, w.Now); err == nil {
		t.Error("the forecast has not failed")
	}
	must.Equal(t, forecast.Position(decision.Status.Progress), "2")
}

func BenchmarkForecast(b *testing.B) {
	for _, test := range []struct{ name, from string }{
		{"3 members, 5 steps", "{}"}, {"9 members, 33 steps", "{scaling: {members: 9}, upgrade: {version: 3.5.20}}"},
	} {
		b.Run(test.name, func(b *testing.B) {
			w := newWorld(b, 9, test.from)
			w.edit(to37)
			in, decision := &reconcile.Input{Plan: w.plan(), Observation: w.Observe()}, w.Decide(w.plan())
			for b.Loop() {
				copied := decision
				must.Check(b, forecast.Complete(&copied, in, w.object, w.Now))
			}
		})
	}
}
