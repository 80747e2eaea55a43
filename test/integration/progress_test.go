package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestProgressMatchesTheReview(t *testing.T) {
	// With this timeout, a busy machine causes no election, so the first member leads, as it does in a review.
	c := newEnv(t).running(planned(3, v35, flag("election-timeout", 10000)))
	// A restore puts the journal's own numbers this far ahead.
	must.Check(t, c.Client.Patch(c.deadline(), c.journal(), client.RawPatch(types.MergePatchType, []byte(`{"spec": {"sequence": 2000002794}}`))))

	reviewed, table := c.review(toVersion(v36), soak(time.Hour), func(s *spec) { s.Flags["log-level"] = apiextensionsv1.JSON{Raw: []byte(`"warn"`)} })
	expect(t, "the review", steps(reviewed).String(), rollout)
	c.awaitReason(v1.ReasonProgressing, "before step 3 of 5: main-2 is soaking until")
	expectText(t, wordsOf(c.command("status")), wordsOf(table[3:]...), "Step 3 of 5, about ", "Revert Works: ", "step 5 is the point of no return")
	expectText(t, wordsOf(c.command("status", "-A")), "test main Progressing 3/3 3.5.36 -> 3.6.17 3 of 5 ", "m works ")

	c.edit(soak(0))
	ready := c.awaitReady().Status
	expect(t, "what is left at rest", []any{ready.Progress, ready.Revert, c.journal().Spec.Change}, []any{nil, nil, nil})
	must.Equal(t, []v1.Step(c.steps()), reviewed)
	c.expectEveryStatusMatches(reviewed)

	var announced []string
	for _, event := range rehearsal.StepsTaken(c.recorded()) {
		if event.Sequence > 2000002794 {
			announced = append(announced, event.Message)
			expectText(t, event.Message, fmt.Sprintf("step %d of 5: ", len(announced)), " left. A revert ")
		}
	}
	expectText(t, announced[2], "restart main-3 on 3.6.17 (set the flag log-level). Then: MoveLeader main-2, Restart main-1 (point of no return)", "still works")
	expectText(t, announced[4], "no longer works")
}

// review edits the plan. It returns the steps that `etcdplan diff` lists for that edit, and the lines of their table.
func (c *testCluster) review(changes ...func(*spec)) ([]v1.Step, []string) {
	c.t.Helper()
	save := func() string {
		path := filepath.Join(c.t.TempDir(), "plan.json")
		must.Check(c.t, os.WriteFile(path, must.Have(json.Marshal(v1.EtcdLifecyclePlan{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: v1.PlanKind},
			ObjectMeta: metav1.ObjectMeta{Namespace: c.key.Namespace, Name: c.key.Name}, Spec: c.spec,
		}))(c.t), 0o600))
		return path
	}
	old := save()
	c.edit(changes...)
	next := save()

	var report struct{ Plans []struct{ Steps []v1.Step } }
	must.Check(c.t, json.Unmarshal([]byte(c.command("diff", old, next, "-o", "json")), &report))
	lines := strings.Split(c.command("diff", old, next), "\n")
	heading := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "CAN LOSE") })
	return report.Plans[0].Steps, lines[heading : heading+1+len(report.Plans[0].Steps)]
}

// command runs etcdplan, and returns its output.
func (c *testCluster) command(args ...string) string {
	c.t.Helper()
	if args[0] == "status" {
		args = append(args, "--kubeconfig", c.dir.Kubeconfig())
	}
	var out strings.Builder
	if code := cli.Run(c.deadline(), args, nil, &out, &out); code != 0 {
		c.t.Fatalf("etcdplan %v: exit code %d\n%s", args, code, &out)
	}
	return out.String()
}

// wordsOf leaves out the alignment, which depends on a table's other rows.
func wordsOf(lines ...string) string {
	return strings.Join(strings.Fields(strings.Join(lines, " ")), " ")
}

// expectEveryStatusMatches checks each status that was written after the plan's first edit.
func (c *testCluster) expectEveryStatusMatches(reviewed []v1.Step) {
	c.t.Helper()
	c.historyMu.Lock()
	defer c.historyMu.Unlock()
	var shown []int32
	for _, plan := range c.history {
		progress := plan.Status.Progress
		if plan.Status.ObservedGeneration < 2 || progress == nil {
			continue
		}
		var want []v1.NumberedStep
		for i := progress.Step; int(i) <= len(reviewed); i++ {
			want = append(want, v1.NumberedStep{Number: i, Step: reviewed[i-1]})
		}
		must.Equal(c.t, progress.Remaining, want)
		expect(c.t, "the total", int(progress.Total), len(reviewed))
		shown = append(shown, progress.Step)
	}
	if !slices.IsSorted(shown) || len(slices.Compact(shown)) < 3 {
		c.t.Errorf("the status has shown the steps %v", shown)
	}
}

func TestACrashLoopWarnsLongBeforeTheTimeout(t *testing.T) {
	c := newEnv(t).running(planned(3, v35, memberTimeout(time.Hour)))
	_, followers := c.roles()
	for _, name := range followers {
		c.crashOn(v36, name)
	}
	c.edit(toVersion(v36))
	isWarning := func(e rehearsal.Event) bool { return e.Warning && e.Reason == v1.ReasonCrashLooping }
	c.eventually("the Warning", func() bool { return slices.ContainsFunc(c.recorded(), isWarning) })
	events, status := c.recorded(), c.get().Status
	expectText(t, events[slices.IndexFunc(events, isWarning)].Message, "etcd keeps exiting on "+status.NextStep.Member, "told to crash")
	expect(t, "a revert works", status.Revert.Possible, true)

	c.edit(toVersion(v35))
	expect(t, "warnings", c.awaitReady().Status.Warnings, nil)
}
