package preview_test

import (
	"flag"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/test/must"
)

var seeds = flag.Uint64("seeds", 150, "how many series of edits to try")

// knob is a place in a plan, with values that are alike to a person, to the controller, to both or to neither.
type knob struct {
	name   string
	values []string
}

var knobs = []knob{
	{"ANNOTATION", []string{"", "a: 1m0s", "a: 1m", "a: 60s", "a: 1h", "a: 1h0m0s", "a: '1'", "a: '1.0'", "a: ''", "a: ' '", "a: '{}'", "a.b: c", "a: 'null'", "a: v3.6.17", "a: 3.6.17", "token: one", "token: two"}},
	{"POD", []string{"", "tolerations: [], ", "tolerations: null, ", "nodeSelector: {}, ", "nodeSelector: {a: 1m}, ", "nodeSelector: {a: 1m0s}, ", "priorityClassName: '', "}},
	{"CPU", []string{"1", "'1'", "1000m", "'1.0'"}},
	{"SIZE", []string{"8Gi", "8192Mi", "16Gi"}},
	{"ENDPOINTS", []string{"Unmanaged", "AllMembers"}},
	{"MEMBERSHIP", []string{"Managed", "Managed", "External"}},
	{"MEMBERS", []string{"3", "4"}},
	{"STRATEGY", []string{"HA", "DelayedHA", "Unsafe"}},
	{"VERSION", []string{"3.6.17", "v3.6.17", "3.6.16", "3.7.4", "3.5.36", "3.8.0"}},
	{"IMAGE", []string{"", "image: 1m, ", "image: 1m0s, ", "image: 'e:{version}', ", "images: {3.6.17: a}, ", "images: {v3.6.17: a}, ", "images: {3.6.16: b}, "}},
	{"DOWNGRADE", []string{"false", "true"}},
	{"FLAGS", []string{"", "snapshot-count: 5000", "--snapshot-count: '5000'", "auto-compaction-retention: 1h", "auto-compaction-retention: 1h0m0s", "enable-v2: true", "log-level: fails"}},
	{"TIMEOUT", []string{"5m", "300s", "9m"}},
	{"FAILURE", []string{"Rollback", "Halt"}},
	{"LISTED", []string{"", "a1", "'0A1'", "a2"}},
	{"WINDOWS", []string{"", "{schedule: 0 2 * * SAT, duration: 1h}", "{schedule: 0 * * * *, duration: 2h}"}},
	{"STATE", []string{"Managed", "Managed", "Stopped", "Released"}},
	{"SUSPEND", []string{"false", "false", "true"}},
	{"KEEP", []string{"5", "6"}},
	{"MARK", []string{"", "note: a", "reconcile.fluxcd.io/requestedAt: a", "reconcile.fluxcd.io/requestedAt: b", "etcdplan.dev/replace: a3"}},
}

var runtimes = []string{
	"staticPods: {apiServerEndpoints: ENDPOINTS, membership: MEMBERSHIP}",
	"pods: {storage: {size: SIZE}, template: {metadata: {annotations: {ANNOTATION}}, spec: {PODcontainers: [{name: etcd, resources: {limits: {cpu: CPU}}}]}}}",
}

func planAt(runtime string, settings []int) string {
	text := marked("MARK", planYAML(runtime, "scaling: {members: MEMBERS, strategy: STRATEGY}", "upgrade: {IMAGEversion: VERSION, allowDowngrade: DOWNGRADE}",
		"flags: {FLAGS}", "rollout: {memberTimeout: TIMEOUT, onFailure: FAILURE}", "replacement: {members: [LISTED]}", "windows: [WINDOWS]",
		"managementState: STATE", "suspend: SUSPEND", "snapshots: {keep: KEEP}"))
	for i, k := range knobs {
		text = strings.Replace(text, k.name, k.values[settings[i]], 1)
	}
	return text
}

// follow runs the controller for some hours of a Tuesday, and gives its steps.
func follow(c *model.Cluster, plan plan.Plan) (steps []v1.Action) {
	for range 24 {
		last := c.Run(plan, func(d cluster.Decision) bool {
			if d.Claimed {
				steps = append(steps, d.Journal.Step.Action)
			}
			return true
		})
		if last.Journal.Step == nil && last.Journal.Probation == nil && last.Reason != v1.ReasonProgressing {
			break
		}
		c.Now = c.Now.Add(6 * time.Minute)
	}
	return steps
}

// One cluster lives through each series of edits, so it is held back, rejected and rolled back as a real one
// would be. The preview sees only the last two plans.
func TestNoStepFollowsWhatReadsAsNothing(t *testing.T) {
	const edits = 8
	stepped, unchanged := 0, 0
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		runtime, settings := runtimes[seed%2], make([]int, len(knobs))
		read := func(text string) (plan.Plan, bool) {
			loaded, _, err := load.Load("-", load.Options{Stdin: strings.NewReader(text)})
			if must.Check(t, err); len(loaded) == 0 {
				return plan.Plan{}, false
			}
			return plan.Parse(loaded[0].Object), true
		}
		old := planAt(runtime, settings)
		applied, _ := read(old)
		c := model.Running(applied, 5)
		if c.WindowsOpen = false; applied.Runtime == plan.RuntimeStaticPods {
			c.BecomeKubeadm()
		}
		c.Crashes = func(_ string, config v1.MemberConfig) bool { return config.Flags["log-level"] == "fails" }
		follow(c, applied)

		// A few knobs turn again and again, so that what one edit holds back, another lets go.
		turning := random.Perm(len(knobs))[:4]
		for range edits {
			i := turning[random.IntN(len(turning))]
			settings[i] = random.IntN(len(knobs[i].values))
			next := planAt(runtime, settings)
			if plan, valid := read(next); valid {
				applied = plan
			}
			steps := follow(c, applied)

			report, err := preview.Compare(t.Context(), stdin(old), stdin(next))
			must.Check(t, err)
			got := report.Plans[0]
			stepped, unchanged = stepped+min(1, len(steps)), unchanged+report.Count(preview.NoChange)
			warned := len(got.Steps) > 0 || got.Incomplete || got.Verdict == preview.Refused
			if len(steps) > 0 && (!warned || got.Verdict == preview.NoChange) {
				t.Errorf("seed %d: the planner takes %v from\n%sto\n%sbut diff says:\n%s", seed, steps, old, next, render.Text(report))
				break
			}
			old = next
		}
	}
	if total := int(*seeds) * edits; stepped < total/20 || unchanged < total/20 {
		t.Errorf("the edits prove little: %d of %d took steps, and %d changed nothing", stepped, total, unchanged)
	}
}

func stdin(text string) preview.Input {
	return preview.Input{Path: "-", Options: load.Options{Stdin: strings.NewReader(text)}}
}
