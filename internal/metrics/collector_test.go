package metrics_test

import (
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/plan"
)

var one, other = types.NamespacedName{Namespace: "n", Name: "one"}, types.NamespacedName{Namespace: "n", Name: "other"}

func pageOf(collector prometheus.Collector) string {
	registry, page := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(collector)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest("GET", "/", nil))
	return page.Body.String()
}

func planAt(key types.NamespacedName) *v1.EtcdLifecyclePlan {
	return &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: types.UID(key.Name + "-0123456789")}}
}

func fullCollector() *metrics.Collector {
	collector := metrics.NewCollector()
	for i, key := range []types.NamespacedName{one, other} {
		changing := planAt(key)
		changing.Status.Progress = &v1.Progress{Step: 3, Total: 5, TimeLeft: &metav1.Duration{Duration: time.Minute}}
		changing.Status.Revert = &v1.Revert{Possible: true}
		collector.Reported(changing, true)
		collector.StepEnded(key, v1.ActionRestart, time.Second)
		collector.Record(key, plan.Plan{Members: 3}, cluster.Decision{
			Reason: v1.ReasonQuorumAtRisk,
			Status: v1.EtcdLifecyclePlanStatus{Gates: []v1.GateStatus{{Name: v1.GateQuorum, Reason: v1.ReasonQuorumAtRisk}},
				Members:    []v1.MemberStatus{{Name: "a", ID: "a1", Version: "3.7.4", Revision: "c0ffee", Healthy: true, Leader: true}, {Name: "b", ID: "b2", Learner: true}},
				Conditions: []metav1.Condition{{Type: v1.BackedUpCondition, Status: metav1.ConditionFalse, Reason: v1.ReasonRestoreTestFailed}}},
			Backup: &cluster.BackupMetrics{CurrentAt: time.Now().Add(-4 * time.Second), SnapshotAt: time.Unix(7, 0), LastTest: &v1.RestoreTest{
				Time: metav1.Unix(8, 0), Duration: metav1.Duration{Duration: 1500 * time.Millisecond},
			}},
			Metrics: &cluster.Metrics{CertificateNotAfter: time.Unix(9, 0), Members: []cluster.MemberMetrics{
				{Name: "a", ID: "a1", DBSize: 1<<33 + 1, DBSizeInUse: 5, Lag: int64(7 + i)}, {Name: "b", ID: "b2", Lag: -1},
			}},
		})
	}
	return collector
}

func TestReadingsAreThoseOfOnePlan(t *testing.T) {
	readings, err := metrics.Read(strings.NewReader(pageOf(fullCollector())), one)
	if err != nil || len(readings.Lag) != 1 || readings.Lag["a1"] != 7 || readings.DatabaseBytes["a1"] != 1<<33+1 {
		t.Errorf("got %v, %v", readings, err)
	}
}

func TestAMemberShowsWhatItRunsEvenWhileItIsDown(t *testing.T) {
	expectSeries(t, pageOf(fullCollector()),
		`etcdplan_member_info{configuration="c0ffee",id="a1",member="a",plan="one",plan_namespace="n",role="leader",version="3.7.4"} 1`,
		`etcdplan_member_info{configuration="",id="b2",member="b",plan="one",plan_namespace="n",role="learner",version=""} 1`,
		`etcdplan_member_healthy{id="a1",member="a",plan="one",plan_namespace="n"} 1`,
		`etcdplan_member_healthy{id="b2",member="b",plan="one",plan_namespace="n"} 0`,
		`etcdplan_member_database_used_bytes{id="a1",member="a",plan="one",plan_namespace="n"} 5`)
}

func TestAChangeShowsItsProgress(t *testing.T) {
	const labels = `{plan="one",plan_namespace="n"} `
	expectSeries(t, pageOf(fullCollector()), "etcdplan_change_step"+labels+"3", "etcdplan_change_steps"+labels+"5",
		"etcdplan_change_time_left_seconds"+labels+"60", "etcdplan_change_revertible"+labels+"1")
}

func expectSeries(t *testing.T, page string, series ...string) {
	t.Helper()
	for _, want := range series {
		if !strings.Contains(page, want+"\n") {
			t.Errorf("the page lacks %s:\n%s", want, page)
		}
	}
}

func TestBackupsAgeBetweenReconciles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		collector := fullCollector()
		time.Sleep(time.Minute)
		expectSeries(t, pageOf(collector),
			`etcdplan_backed_up{plan="one",plan_namespace="n",reason="RestoreTestFailed"} 0`,
			`etcdplan_backup_age_seconds{plan="one",plan_namespace="n"} 64`,
			`etcdplan_backup_snapshot_timestamp_seconds{plan="one",plan_namespace="n"} 7`,
			`etcdplan_restore_test_timestamp_seconds{plan="one",plan_namespace="n"} 8`,
			`etcdplan_restore_test_passed{plan="one",plan_namespace="n"} 0`,
			`etcdplan_restore_test_duration_seconds{plan="one",plan_namespace="n"} 1.5`)
	})
}

func TestNoSeriesLingers(t *testing.T) {
	collector := fullCollector()
	collector.Forget(other)
	collector.Reported(planAt(one), true)
	collector.Record(one, plan.Plan{}, cluster.Decision{Reason: v1.ReasonReconciled})
	page := pageOf(collector)
	if strings.Contains(page, "other") || strings.Contains(page, v1.ReasonQuorumAtRisk) || strings.Contains(page, "a1") || strings.Contains(page, "backup") || strings.Contains(page, "change") ||
		!strings.Contains(page, `etcdplan_plan_ready{plan="one",plan_namespace="n",reason="Reconciled"} 1`) {
		t.Errorf("after one plan has changed and one has gone:\n%s", page)
	}
	if collector.Clear(); pageOf(collector) != "" {
		t.Errorf("after the lease is lost:\n%s", pageOf(collector))
	}
}

func TestAlertsAndManualNameTheRealMetrics(t *testing.T) {
	name, page := regexp.MustCompile(`etcdplan_\w+`), ""
	synctest.Test(t, func(t *testing.T) {
		collector, member := fullCollector(), metrics.NewMemberCollector("n1")
		collector.RecordWithoutPlan(other, nil)
		writes := cluster.Histogram{Buckets: map[float64]uint64{1: 0}}
		member.Record(metrics.Member{Exists: true, DatabaseBytes: 1, QuotaBytes: 1, CureReason: "Curing", LogSyncs: writes, Commits: writes})
		go collector.Lead(t.Context())
		synctest.Wait()
		page = pageOf(collector) + pageOf(member)
	})
	read := func(path string) string {
		content, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	manual := read("docs/reference/metrics.md")
	for _, used := range name.FindAllString(read("config/alerts/rules.yaml")+manual, -1) {
		if !strings.Contains(page, "# TYPE "+strings.TrimSuffix(used, "_bucket")+" ") {
			t.Errorf("there is no metric %s", used)
		}
	}
	for _, served := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(manual, "`"+served[1]+"`") {
			t.Errorf("docs/reference/metrics.md does not explain %s", served[1])
		}
	}
}

func TestAPlanWhoseStatusCannotBeWrittenIsNotReady(t *testing.T) {
	collector := metrics.NewCollector()
	collector.Record(one, plan.Plan{}, cluster.Decision{Reason: v1.ReasonReconciled})
	for _, want := range []string{`reason="Reconciled"} 1`, `reason="Progressing"} 0`} {
		if page := pageOf(collector); !strings.Contains(page, `etcdplan_plan_ready{plan="one",plan_namespace="n",`+want) {
			t.Errorf("want %s in:\n%s", want, page)
		}
		collector.Reported(planAt(one), false)
	}
}
