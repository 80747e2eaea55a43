package metrics_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/internal/metrics"
)

func TestOnlyAConfirmedReportGrowsYounger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		collector, plan := metrics.NewCollector(), planAt(one)
		lease := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: new("manager-a_X")}}
		expect := func(when string, want time.Time) {
			t.Helper()
			lease.Spec.RenewTime = new(metav1.NowMicro())
			collector.Stamp(lease)
			if got := metrics.ConfirmationsIn(lease).Of(plan.UID); !got.Equal(want) {
				t.Errorf("%s: confirmed at %v, want %v", when, got, want)
			}
			time.Sleep(time.Minute)
		}

		expect("before the first look", time.Time{})
		collector.Reported(plan, false)
		expect("after a failure", time.Time{})
		if page := pageOf(collector); !strings.Contains(page, `etcdplan_plan_report_age_seconds{plan="one",plan_namespace="n"} 60`) {
			t.Errorf("a plan that has only failed does not age:\n%s", page)
		}
		confirmed := time.Now()
		collector.Reported(plan, true)
		expect("after a report", confirmed)
		collector.Reported(plan, false)
		expect("after another failure", confirmed)
		collector = metrics.NewCollector()
		expect("under the next manager", confirmed)
		time.Sleep(time.Hour)
		expect("an hour later", time.Time{})

		collector.Reported(plan, true)
		plan.UID = "successor"
		collector.Reported(plan, false)
		expect("for a new plan of the same name", time.Time{})
	})
}
