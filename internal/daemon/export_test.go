package daemon

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestTheMembersMetricsWaitForTheirPortAndHaveItToThemselves(t *testing.T) {
	squatter := must.Have(net.Listen("tcp", "127.0.0.1:"+freeports.Reserve(t, 1)[0]))(t)
	address, logged := squatter.Addr().String(), make(chan string, 10)
	board := metrics.NewMemberCollector("n1")
	board.Record(metrics.Member{Exists: true})
	go export(ctrl.LoggerInto(t.Context(), funcr.New(func(_, line string) { logged <- line }, funcr.Options{})), address, board)
	if line := <-logged; !strings.Contains(line, "address already in use") {
		t.Errorf("it logged %s", line)
	}
	must.Check(t, squatter.Close())

	get := func(path string) (code int, page string) {
		for end := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
			if response, err := http.Get("http://" + address + path); err == nil {
				body := must.Have(io.ReadAll(response.Body))(t)
				must.Check(t, response.Body.Close())
				return response.StatusCode, string(body)
			} else if time.Now().After(end) {
				t.Fatal(err)
			}
		}
	}
	_, page := get("/metrics")
	for line := range strings.SplitSeq(strings.TrimSpace(page), "\n") {
		if !strings.Contains(line, "etcdplan_agent_") {
			t.Errorf("the node's network is shown %q", line)
		}
	}
	for _, path := range []string{"/readyz", "/debug/pprof/", "/"} {
		if code, _ := get(path); code != http.StatusNotFound {
			t.Errorf("%s: %d", path, code)
		}
	}
}
