package cli_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/must"
)

func conditionOf(name string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: name, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.Now()}
}

func inMidUpgrade(p *plan) {
	p.Spec.Upgrade.Version = "3.7.4"
	p.Status = v1.EtcdLifecyclePlanStatus{
		ObservedGeneration: 1, Phase: v1.PhaseUpgrading, ClusterID: "c1d", ClusterVersion: "3.6", Snapshot: "cp1:/snap.db",
		Conditions: []metav1.Condition{
			conditionOf("Ready", metav1.ConditionFalse, v1.ReasonQuorumAtRisk, "cp3 does not answer"),
			conditionOf(v1.FaultTolerantCondition, metav1.ConditionFalse, v1.ReasonNoSpareVote, "2 of 3 voters healthy"),
		},
		NextStep: &v1.Step{Action: v1.ActionRestart, Member: "cp1", Version: "3.7.4", Voters: 3, Tolerates: -1, Irreversible: true},
		Gates: []v1.GateStatus{
			{Name: v1.GateHosts, Open: true},
			{Name: v1.GateQuorum, Reason: v1.ReasonQuorumAtRisk, Message: "cp3 does not answer"},
			{Name: v1.GateSync, Reason: v1.ReasonProgressing, Message: "hashes come last"},
		},
		Members: []v1.MemberStatus{
			{Name: "cp1", ID: "a1", Version: "3.6.17", Healthy: true, Leader: true},
			{Name: "cp2\x1b[2J", ID: "b2", Version: "3.7.4", Healthy: true},
			{Name: "cp3", ID: "c3", Message: "does not\tanswer"},
		},
		Warnings: []string{"a certificate expires"},
	}
}

const controllerPage = `# TYPE etcdplan_member_lag_entries gauge
etcdplan_member_lag_entries{id="a1",plan="main",plan_namespace="etcdplan-system"} 0
etcdplan_member_lag_entries{id="b2",plan="main",plan_namespace="etcdplan-system"} 12
etcdplan_member_lag_entries{id="c3",plan="main",plan_namespace="other"} 99
# TYPE etcdplan_member_database_bytes gauge
etcdplan_member_database_bytes{id="a1",plan="main",plan_namespace="etcdplan-system"} 1.610612736e+09
etcdplan_member_database_bytes{id="b2",plan="main",plan_namespace="etcdplan-system"} 5.24288e+06
`

const upgradeScreen = `Plan       etcdplan-system/main (target: 3 members, etcd 3.7.4)
State      Not ready (QuorumAtRisk): cp3 does not answer
Report     4s old
Phase      Upgrading
Cluster    c1d, version 3.6; 2 of 3 voters healthy
Next step  Restart cp1 (3.7.4), with an outage; point of no return
Snapshot   cp1:/snap.db

MEMBER   ID  ROLE    VERSION  LAG  DATABASE  HEALTH
cp1      a1  leader  3.6.17   0    1.5 GiB   healthy
cp2 [2J  b2  voter   3.7.4    12   5.0 MiB   healthy
cp3      c3  voter   -        -    -         does not answer

GATE    STATE
Hosts   open
Quorum  closed (QuorumAtRisk): cp3 does not answer
Sync    pending: hashes come last

Warning: a certificate expires
`

func TestStatusReadsTheLeadingControllersMetrics(t *testing.T) {
	c := startCluster(t)
	p := c.addPlan(t, inMidUpgrade)
	code, stdout, stderr := c.behind(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/api/v1/namespaces/etcdplan-system/pods/manager-b:8080/proxy/metrics" {
			_, _ = io.WriteString(w, controllerPage)
			return true
		}
		return leading(p).answer(w, r)
	}).run(t, "status")
	if code != 0 || stdout != upgradeScreen {
		t.Errorf("exit code %d\n%s%s", code, stderr, stdout)
	}
}

func TestStatus(t *testing.T) {
	c := startCluster(t)
	halted := func(p *plan) {
		p.Status.Conditions = append(p.Status.Conditions, conditionOf("Stalled", metav1.ConditionTrue, v1.ReasonHalted, ""))
	}
	outdated := func(p *plan) { p.Status.ObservedGeneration = -1 }
	for name, test := range map[string]struct {
		plan           edits
		args           string
		code           int
		stdout, stderr string
	}{
		"without metrics":    {edits{inMidUpgrade}, "", 0, "Lag and database size are unknown", ""},
		"by name":            {edits{inMidUpgrade, suspended}, "main -n etcdplan-system", 0, "Upgrading, suspended", ""},
		"in any namespace":   {edits{func(p *plan) { p.Namespace = "tenants" }}, "main", 0, "tenants/main", ""},
		"unreported":         {edits{unreported}, "", 0, "has not reported", ""},
		"stalled":            {edits{inMidUpgrade, halted}, "", 1, "Stalled (", ""},
		"stalled, and since": {edits{inMidUpgrade, halted, outdated}, "", 0, "has not seen the latest spec", ""},
		"another name":       {nil, "other", 2, "", `no plan "other"; it has etcdplan-system/main`},
		"as JSON":            {edits{inMidUpgrade, halted}, "-o json", 1, `"ready":false,"stalled":true,"stale":false,"reportAgeSeconds":4,`, ""},
		"as YAML":            {nil, "-o yaml", 2, "", "not text or json"},
		"two names":          {nil, "main --plan main", 2, "", "name one plan"},
	} {
		t.Run(name, func(t *testing.T) {
			p := c.addPlan(t, test.plan...)
			code, stdout, stderr := c.behind(t, leading(p).answer).run(t, "status", strings.Fields(test.args)...)
			if code != test.code || !says(stdout, test.stdout) || !says(stderr, test.stderr) {
				t.Errorf("exit code %d, want %d, %q and %q\nstdout: %s\nstderr: %s", code, test.code, test.stdout, test.stderr, stdout, stderr)
			}
		})
	}
}

func TestSuspendAndResume(t *testing.T) {
	c := startCluster(t)
	p := c.addPlan(t)
	expect := func(command, wantOut, wantErr string, suspended bool, generation int64) {
		t.Helper()
		code, stdout, stderr := c.run(t, command)
		now := c.reread(t, p)
		if code != 0 || !says(stdout, wantOut) || !says(stderr, wantErr) || now.Spec.Suspend != suspended || now.Generation != generation {
			t.Errorf("%s: exit code %d, suspend %t, generation %d\n%s%s", command, code, now.Spec.Suspend, now.Generation, stdout, stderr)
		}
	}
	expect("resume", "Nothing changed", "", false, 1)
	expect("suspend", "Suspended etcdplan-system/main", "", true, 2)
	expect("suspend", "Nothing changed", "", true, 2)
	expect("resume", "Resumed", "", false, 3)

	fromGit := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"suspend":false}}`))
	must.Check(t, c.Patch(t.Context(), p, fromGit, client.FieldOwner("kustomize-controller")))
	expect("suspend", "Suspended", "kustomize-controller had set spec.suspend", true, 5)
}

func TestCompletion(t *testing.T) {
	c := startCluster(t)
	c.addPlan(t)
	for line, want := range map[string]string{
		"status": "main\n", "replace": "cp1\ncp2\ncp3\n", "resume -n": "etcdplan-system\n", "import --context": "etcdplan-rehearsal\n",
	} {
		words := strings.Fields(line)
		args := append([]string{"__complete", words[0], "--kubeconfig", c.kubeconfig}, append(words[1:], "")...)
		var out strings.Builder
		if cli.Run(t.Context(), args, nil, &out, io.Discard); out.String() != want+":4\n" {
			t.Errorf("%s: got %q, want %q", line, out.String(), want)
		}
	}
}
