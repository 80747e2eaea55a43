package cli_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/must"
)

// atStepFour is an upgrade with two steps left. Its end is an hour away, which is more than its own estimate.
func atStepFour(p *plan) {
	p.Spec.Upgrade.Version = "3.7.4"
	p.Status.ObservedGeneration, p.Status.Version, p.Status.Healthy = 1, "3.6.17", "3/3"
	p.Status.Conditions = []metav1.Condition{conditionOf("Ready", metav1.ConditionFalse, v1.ReasonProgressing, "step 4 of 5: move leadership from cp1 to cp2")}
	p.Status.Revert = &v1.Revert{Possible: true, Message: "a revert leaves every member on 3.6.17"}
	p.Status.Progress = &v1.Progress{
		Step: 4, Total: 5, TimeLeft: &metav1.Duration{Duration: 40 * time.Second}, EstimatedEnd: new(metav1.NewTime(time.Now().Add(time.Hour))),
		Remaining: []v1.NumberedStep{
			{Number: 4, Step: v1.Step{Action: v1.ActionMoveLeader, Member: "cp2", Version: "3.7.4", Voters: 3, Tolerates: 1, Description: "make it the leader"}},
			{Number: 5, Step: v1.Step{Action: v1.ActionRestart, Member: "cp1", Version: "3.7.4", Voters: 3, Irreversible: true, Description: "upgrade from 3.6.17"}},
		},
	}
}

const lastTwoSteps = `
   STEP        MEMBER  VERSION  VOTERS  CAN LOSE  CHANGE
4  MoveLeader  cp2     3.7.4    3       1         make it the leader
5  Restart     cp1     3.7.4    3       0         upgrade from 3.6.17 (point of no return)
`

func TestStatusShowsProgress(t *testing.T) {
	c := startCluster(t)
	endsIn := func(d time.Duration) func(*plan) {
		return func(p *plan) {
			p.Status.Progress.TimeLeft.Duration, p.Status.Progress.EstimatedEnd.Time = time.Hour, time.Now().Add(d)
		}
	}
	for name, test := range map[string]struct {
		edit func(*plan)
		want string
	}{
		"the steps":      {func(*plan) {}, lastTwoSteps},
		"the estimate":   {func(*plan) {}, "Step 4 of 5, about 40s left\nRevert     Works: a revert leaves every member on 3.6.17\n"},
		"a countdown":    {endsIn(30*time.Minute + 50*time.Second), "Step 4 of 5, about 30m left\n"},
		"overdue":        {endsIn(-time.Minute), "Step 4 of 5; the change was expected to end at "},
		"a closed gate":  {func(p *plan) { p.Status.Progress.EstimatedEnd = nil }, "about 40s left once the plan goes on"},
		"no end":         {func(p *plan) { p.Status.Progress.Total = 0 }, "Step 4; the controller cannot foresee the end"},
		"no return":      {func(p *plan) { p.Status.Revert.Possible = false }, "Revert     No longer works: "},
		"an earlier one": {func(p *plan) { p.Status.ObservedGeneration = -1 }, "Step 4 of 5\nRevert     Unknown"},
		"an escape":      {func(p *plan) { p.Status.Progress.Remaining[0].Member = "cp\x1b[2J" }, `cp\x1b[2J`},
	} {
		t.Run(name, func(t *testing.T) {
			p := c.addPlan(t, atStepFour, test.edit)
			code, stdout, stderr := c.behind(t, leading(p).answer).run(t, "status")
			if code != 0 || !strings.Contains(stdout, test.want) {
				t.Errorf("exit code %d, want %q\n%s%s", code, test.want, stdout, stderr)
			}
		})
	}
}

// confirmingAll is a Lease whose every renewal confirms every plan.
func confirmingAll(w http.ResponseWriter, r *http.Request) bool {
	now := time.Now().UTC().Format(metav1.RFC3339Micro)
	return answering("/leases/", http.StatusOK, `{"spec": {"holderIdentity": "manager-b_XYZ", "renewTime": "`+now+`"}}`)(w, r)
}

func inShop(name string) func(*plan) {
	return func(p *plan) {
		p.Namespace, p.Name, p.Spec.StaticPods, p.Spec.Pods = "shop", name, nil, &v1.Pods{}
		p.Status.Version, p.Status.Healthy = "3.6.17", "3/3"
	}
}

const fleetTable = `NAMESPACE        NAME   STATE        HEALTHY  VERSION          STEP    TIME LEFT  REVERT  BACKED UP  MESSAGE
etcdplan-system  main   Progressing  3/3      3.6.17 -> 3.7.4  4 of 5  40s        works   -          step 4 of 5: move leadership from cp1 to cp2
shop             carts  Ready        3/3      3.6.17           -       -          -       yes        3 members on 3.6.17, all healthy
shop             stock  Ready        3/3      3.6.17           -       -          -       -          Warning: a certificate expires

3 plans: 2 ready, 1 progressing.
`

func TestStatusOfAFleet(t *testing.T) {
	direct := startCluster(t)
	c := direct.behind(t, confirmingAll)
	expect := func(c liveCluster, args string, wantCode int, wantOut, wantErr string) string {
		t.Helper()
		code, stdout, stderr := c.run(t, "status", strings.Fields(args)...)
		if code != wantCode || !says(stdout, wantOut) || !says(stderr, wantErr) {
			t.Errorf("%s: exit code %d, want %d, %q and %q\nstdout: %s\nstderr: %s", args, code, wantCode, wantOut, wantErr, stdout, stderr)
		}
		return stdout
	}
	expect(c, "-A", 0, "has no plan", "")
	expect(c, "-A -o json", 0, `{"plans":[]}`, "")
	expect(c, "-A main", 2, "", "leave out the plan")
	expect(c, "-A -n shop", 2, "", "leave out the plan")

	c.addPlan(t, inShop("stock"), allHealthy, func(p *plan) { p.Status.Warnings = []string{"a certificate expires"} })
	c.addPlan(t, inShop("carts"), allHealthy, func(p *plan) {
		p.Status.Conditions = append(p.Status.Conditions, conditionOf(v1.BackedUpCondition, metav1.ConditionTrue, v1.ReasonBackupCurrent, ""))
	})
	c.addPlan(t, atStepFour)
	must.Equal(t, expect(c, "-A", 0, "3 plans", ""), fleetTable)

	var document struct {
		Plans []struct {
			Name   string
			Ready  bool
			Status v1.EtcdLifecyclePlanStatus
		}
	}
	must.Check(t, json.Unmarshal([]byte(expect(c, "-A -o json", 0, "plans", "")), &document))
	must.Equal(t, []any{len(document.Plans), document.Plans[0].Status.Progress.Total, document.Plans[1].Name, document.Plans[1].Ready}, []any{3, int32(5), "carts", true})

	// Without the controller's word, no plan is called Ready, and no revert is promised.
	if stale := expect(direct, "-A", 1, "3 plans: 3 stale.", ""); !regexp.MustCompile(`main +Stale .* 4 of 5 +- +unknown`).MatchString(stale) {
		t.Errorf("the table trusts a stale report:\n%s", stale)
	}
	expect(direct.behind(t, firstOf(confirmingAll, answering("/etcdlifecycleplans", http.StatusForbidden, "forbidden"))), "-A", 2, "", "all namespaces")

	c.addPlan(t, inShop("tills"), inMidUpgrade, func(p *plan) {
		p.Status.Conditions = append(p.Status.Conditions, conditionOf("Stalled", metav1.ConditionTrue, v1.ReasonHalted, ""))
	})
	expect(c, "-A", 1, "1 stalled", "")
}

// screens passes each write on as one text.
type screens chan string

func (s screens) Write(text []byte) (int, error) {
	s <- string(text)
	return len(text), nil
}

func TestWatchOfAFleetOutlastsTheAPIServer(t *testing.T) {
	direct := startCluster(t)
	direct.addPlan(t, inShop("carts"), allHealthy)
	var failing atomic.Bool
	c := direct.behind(t, func(w http.ResponseWriter, r *http.Request) bool {
		return (failing.Load() && answering("/", http.StatusInternalServerError, "etcd is down")(w, r)) || confirmingAll(w, r)
	})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	shown, ended := make(screens, 100), make(chan int, 1)
	go func() {
		ended <- cli.Run(ctx, []string{"status", "-A", "-w", "--kubeconfig", c.kubeconfig}, nil, shown, io.Discard)
	}()

	for _, want := range []string{"1 plan: 1 ready.", "1 plan: 1 stale."} {
		select {
		case screen := <-shown:
			if !strings.Contains(screen, want) {
				t.Errorf("want %q in\n%s", want, screen)
			}
		case code := <-ended:
			t.Fatalf("the watch has ended with the exit code %d", code)
		}
		failing.Store(true)
	}
	interrupt()
	<-ended
}
