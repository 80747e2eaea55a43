package metrics_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdplan/etcdplan/internal/metrics"
)

func TestAnOldObservationIsNotShownAsHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		collector := metrics.NewMemberCollector("n1")
		expect := func(want metrics.Member) {
			t.Helper()
			got, err := metrics.ReadMember(strings.NewReader(pageOf(collector)))
			if diff := cmp.Diff(want, got); diff != "" || err != nil {
				t.Errorf("%v (-want +got):\n%s", err, diff)
			}
		}
		collector.Record(metrics.Member{Exists: true, Up: true, Healthy: true, DatabaseBytes: 9, Alarms: []string{"NOSPACE", "NOSPACE"}})
		expect(metrics.Member{Exists: true, Up: true, Healthy: true, Alarms: []string{"NOSPACE"}})
		time.Sleep(time.Minute)
		expect(metrics.Member{Exists: true})
	})
}

func TestANodeWithNoMemberHasNoHealth(t *testing.T) {
	collector := metrics.NewMemberCollector("n1")
	collector.Record(metrics.Member{})
	if page := pageOf(collector); !strings.Contains(page, `etcdplan_agent_has_member{node="n1"} 0`) || strings.Contains(page, "healthy") {
		t.Error(page)
	}
}
