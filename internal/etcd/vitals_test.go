package etcd

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestLatencyIsThe99thPercentile(t *testing.T) {
	for buckets, want := range map[[2]string]time.Duration{{"980", "1000"}: 12 * time.Millisecond, {"1000", "1000"}: 7920 * time.Microsecond, {"0", "900"}: 16 * time.Millisecond} {
		page := must.Have(parseMetrics(strings.NewReader("# TYPE sync histogram\nsync_bucket{le=\"0.008\"} " + buckets[0] + "\nsync_bucket{le=\"0.016\"} " + buckets[1] +
			"\nsync_bucket{le=\"+Inf\"} 1000\nsync_sum 1\nsync_count 1000\n")))(t)
		if got := page.latency("sync"); got.Count != 1000 || got.P99.Round(time.Microsecond) != want {
			t.Errorf("%v: got %+v, want %s", buckets, got, want)
		}
		if got := page.latency("missing"); got != (cluster.Latency{}) {
			t.Errorf("a missing histogram gives %+v", got)
		}
	}
}

func TestAClocksRangeHoldsItsOffset(t *testing.T) {
	const offset = -90*time.Second - 400*time.Millisecond
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
		response.Header().Set("Date", time.Now().Add(offset).UTC().Format(http.TimeFormat))
	}))
	defer server.Close()
	client := NewClient(nil)
	defer client.Close()
	if got := client.Clock(t.Context(), server.URL); got.Error != "" || got.Least > offset || got.Most < offset || got.Most-got.Least > time.Second+clockTimeout {
		t.Errorf("got %+v for the offset %s", got, offset)
	}
}
