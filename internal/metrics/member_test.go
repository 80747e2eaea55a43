package metrics_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdplan/etcdplan/internal/metrics"
)

func TestAnOldLookIsNotShownAsHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		board := metrics.NewMemberBoard("n1")
		expect := func(want metrics.Member) {
			t.Helper()
			got, err := metrics.ReadMember(strings.NewReader(pageOf(board)))
			if diff := cmp.Diff(want, got); diff != "" || err != nil {
				t.Errorf("%v (-want +got):\n%s", err, diff)
			}
		}
		board.Record(metrics.Member{Exists: true, Up: true, Healthy: true, DatabaseBytes: 9, Alarms: []string{"NOSPACE", "NOSPACE"}})
		expect(metrics.Member{Exists: true, Up: true, Healthy: true, Alarms: []string{"NOSPACE"}})
		time.Sleep(time.Minute)
		expect(metrics.Member{Exists: true})
	})
}

func TestANodeWithNoMemberHasNoHealth(t *testing.T) {
	board := metrics.NewMemberBoard("n1")
	board.Record(metrics.Member{})
	if page := pageOf(board); !strings.Contains(page, `etcdplan_agent_has_member{node="n1"} 0`) || strings.Contains(page, "healthy") {
		t.Error(page)
	}
}
