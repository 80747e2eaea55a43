package cli_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// election simulates the Lease, which the embedded API server does not store.
type election struct {
	holder string
	// confirmed is the plan that the Lease lists, with its age at the last renewal.
	confirmed *plan
	age       time.Duration
	// stoppedAt is the time of the last renewal. If it is zero, the Lease has always just been renewed.
	stoppedAt time.Time
	// held is how long the holder had led at the last renewal. Zero means a day.
	held time.Duration
	// controllerAhead and serverAhead are how far the controller's and the API server's clocks are ahead of this
	// machine's.
	controllerAhead, serverAhead time.Duration
}

func leading(p *plan) election {
	return election{holder: "manager-b_XYZ", confirmed: p, age: 4 * time.Second}
}

func (e election) answer(w http.ResponseWriter, r *http.Request) bool {
	if r.URL.Path != "/apis/coordination.k8s.io/v1/namespaces/etcdplan-system/leases/etcdplan-manager" {
		return false
	}
	now := time.Now()
	renewed := now.Add(e.controllerAhead)
	if !e.stoppedAt.IsZero() {
		renewed = e.stoppedAt.Add(e.controllerAhead)
	}
	confirmations := "{}"
	if e.confirmed != nil {
		confirmations = fmt.Sprintf(`{%q: %d}`, e.confirmed.UID[:8], renewed.Add(-e.age).Unix())
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Date", now.Add(e.serverAhead).UTC().Format(http.TimeFormat))
	_ = json.NewEncoder(w).Encode(coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"etcdplan.dev/reports-confirmed": confirmations}},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &e.holder, RenewTime: &metav1.MicroTime{Time: renewed}, AcquireTime: &metav1.MicroTime{Time: renewed.Add(-cmp.Or(e.held, 24*time.Hour))},
		},
	})
	return true
}

func allHealthy(p *plan) {
	p.Status.ObservedGeneration, p.Status.Members[2].Healthy = 1, true
	p.Status.Conditions = []metav1.Condition{conditionOf("Ready", metav1.ConditionTrue, v1.ReasonReconciled, "3 members on 3.6.17, all healthy")}
}

type handler = func(http.ResponseWriter, *http.Request) bool

func answering(part string, code int, body string) handler {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, part) {
			return false
		}
		w.Header().Set("Content-Type", "text/plain")
		if strings.HasPrefix(body, "{") {
			w.Header().Set("Content-Type", "application/json")
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
		return true
	}
}

func firstOf(handlers ...handler) handler {
	return func(w http.ResponseWriter, r *http.Request) bool {
		for _, answer := range handlers {
			if answer(w, r) {
				return true
			}
		}
		return false
	}
}

// agentWith simulates the agent on cp1, which serves its metrics on a port other than the default.
func agentWith(series string) handler {
	name := series[:strings.IndexAny(series, "{ ")]
	return firstOf(
		answering("/pods/agent-1:9999/proxy/metrics", 200,
			"# TYPE etcdplan_agent_has_member gauge\netcdplan_agent_has_member 1\n# TYPE "+name+" gauge\n"+series+"\n"),
		answering("/pods", 200, `{"items": [{"metadata": {"name": "agent-1"}, "spec": {"nodeName": "cp1", "containers": [{"args": ["--metrics-port=9999"]}]}}]}`))
}

// together runs subtests concurrently. They mostly wait, and t.Parallel would limit them to the number of cores.
func together[T any](t *testing.T, tests map[string]T, run func(*testing.T, T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { run(t, test) }) })
	}
	running.Wait()
}

func TestAnUnconfirmedReportIsStale(t *testing.T) {
	c := startCluster(t)
	p := c.addPlan(t, allHealthy)
	stopped := func(ago time.Duration) election {
		return election{holder: "manager-b_XYZ", confirmed: p, stoppedAt: time.Now().Add(-ago)}
	}
	with := func(e election, change func(*election)) handler {
		change(&e)
		return e.answer
	}
	rehearsal := func(age string) handler {
		return answering("/etcdplan/metrics", 200, "# TYPE etcdplan_plan_report_age_seconds gauge\n"+
			`etcdplan_plan_report_age_seconds{plan="main",plan_namespace="etcdplan-system"} `+age+"\n")
	}
	agents := agentWith(`etcdplan_agent_member_alarm{alarm="NOSPACE"} 1`)

	type verdict struct {
		cluster handler
		stale   bool
		says    string
	}
	together(t, map[string]verdict{
		"a working controller":      {leading(p).answer, false, "Report +4s old"},
		"a change of leader":        {with(stopped(0), func(e *election) { e.holder, e.age, e.held = "", 4*time.Second, time.Microsecond }), false, "all healthy"},
		"a new leader's own report": {with(leading(p), func(e *election) { e.held = e.age }), false, "Report +4s old"},
		"the user's clock is slow":  {with(leading(p), func(e *election) { e.controllerAhead, e.serverAhead = time.Hour, time.Hour }), false, "Report +4s old"},
		"the user's clock is fast":  {with(leading(p), func(e *election) { e.controllerAhead, e.serverAhead = -time.Hour, -time.Hour }), false, "Report +4s old"},
		"the controller's is slow":  {with(leading(p), func(e *election) { e.controllerAhead = -time.Hour }), false, "Report +4s old"},
		"the controller's is fast":  {with(leading(p), func(e *election) { e.controllerAhead = time.Hour }), false, "Report +4s old"},
		"a rehearsal":               {rehearsal("1.5"), false, "Report +1s old"},

		"NOSPACE":               {firstOf(stopped(20*time.Second).answer, agents), true, "(?s)The controller is not renewing.*cp1 +etcd has raised NOSPACE"},
		"NOSPACE, a moment ago": {firstOf(leading(p).answer, agents), true, "(?s)etcd has raised NOSPACE, so the controller cannot.*cp1 +etcd has raised NOSPACE"},
		"NOSPACE by live data": {
			firstOf(stopped(time.Minute).answer, agentWith(`etcdplan_agent_cure{reason="DataTooLarge",message="run etcdplan quota 4GiB"} 1`)),
			true, "Cure +DataTooLarge, says the agent on cp1: run etcdplan quota 4GiB",
		},
		"an inherited report":   {with(leading(p), func(e *election) { e.held = time.Second }), true, "manager-b has just become the leader"},
		"a stuck new leader":    {with(leading(p), func(e *election) { e.age, e.held = 2*time.Minute, time.Minute }), true, "does not finish reconciling"},
		"three missed renewals": {stopped(12 * time.Second).answer, true, "The controller is not renewing"},
		"a dead node":           {stopped(7 * time.Minute).answer, true, `(?s)get pods -o wide.*Report +7m\d+s old`},
		"just after a restore":  {stopped(5 * time.Hour).answer, true, "Report +5h old"},
		"no controller left":    {with(stopped(time.Minute), func(e *election) { e.holder = "" }), true, "The controller is not renewing"},
		"none installed":        {firstOf(), true, "The controller has no Lease in the namespace etcdplan-system"},
		"a plan that is stuck":  {with(leading(p), func(e *election) { e.age = 3 * time.Minute }), true, "(?s)logs manager-b'.*Report +3m old"},
		"a plan never reached":  {with(leading(p), func(e *election) { e.confirmed = nil }), true, "(?s)does not finish reconciling this plan.*Of unknown age"},
		"no right to the Lease": {answering("/leases/", 403, "no"), true, "ask for the Role etcdplan-status"},
		"a stuck rehearsal":     {rehearsal("300"), true, "Report +5m old"},
		"dead, and the user's clock is slow": {
			with(stopped(7*time.Minute), func(e *election) { e.controllerAhead, e.serverAhead = time.Hour, time.Hour }), true, `Report +7m\d+s old`,
		},
		"dead, and its clock was fast": {with(stopped(time.Minute), func(e *election) { e.controllerAhead = time.Hour }), true, "Of unknown age"},
	}, func(t *testing.T, want verdict) {
		proxied := c.behind(t, want.cluster)
		code, stdout, stderr := proxied.run(t, "status")
		if (code == 1) != want.stale || code > 1 || !regexp.MustCompile(want.says).MatchString(stdout) ||
			(want.stale && regexp.MustCompile("Ready|healthy").MatchString(stdout)) {
			t.Errorf("exit code %d, want %q\n%s%s", code, want.says, stderr, stdout)
		}

		var document struct{ Ready, Stale bool }
		jsonCode, stdout, _ := proxied.run(t, "status", "-o", "json")
		if err := json.Unmarshal([]byte(stdout), &document); err != nil || jsonCode != code || document.Stale != want.stale || document.Ready == want.stale {
			t.Errorf("as JSON: exit code %d, %v\n%s", jsonCode, err, stdout)
		}
	})
}
