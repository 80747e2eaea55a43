package agent

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/etcdplan/etcdplan/internal/manifest"
)

// idleness is one look at a stopping etcd that has only watches open.
type idleness struct {
	connections []socket
	// calls is how many it has served in all.
	calls float64
}

// moveWatchesOff saves about 7 s. A stopping etcd takes no new call, waits that long for the
// open ones, and then drops its connections. A watch never ends by itself, so once nothing
// else is open, this drops them at once, and the clients resume at another member.
//
// etcd gets no signal, and goes through the whole of its stop.
func (a *agent) moveWatchesOff(ctx context.Context, seen *view, s *step) {
	replaced := a.progress.etcdIsBack || s.OldPod != "" && s.isNew(seen.etcdRun)
	// An API server with no other member is better off where it is.
	if s.Program != manifest.Etcd || s.Clients > 0 || replaced || a.progress.cannotReset {
		return
	}
	// Two looks must agree, since a last call may cross etcd's notice to go away.
	earlier, now := a.progress.idle, idlenessOf(ctx, s.From)
	if a.progress.idle = now; now.calls != earlier.calls {
		return
	}
	moved := 0
	for _, connection := range now.connections {
		if !slices.Contains(earlier.connections, connection) {
			continue
		}
		if err := connection.reset(); err != nil {
			a.Log.Info("etcd will wait for its watches", "why", err.Error())
			a.progress.cannotReset = true
			return
		}
		moved++
	}
	if moved > 0 {
		a.Log.Info("moved the watches off the stopping etcd", "connections", moved)
	}
}

// idlenessOf is empty for an etcd that is not stopping, has a call open, or does not say.
func idlenessOf(ctx context.Context, old side) idleness {
	program, err := old.parse(manifest.Etcd)
	if err != nil {
		return idleness{}
	}
	var idle idleness
	for _, listener := range program.URLs("listen-client-urls") {
		idle.connections = append(idle.connections, lingering(listener)...)
	}
	if len(idle.connections) > 0 {
		idle.calls = askCalls(ctx, program.MetricsURL())
	}
	if idle.calls == 0 {
		return idleness{}
	}
	return idle
}

func askCalls(ctx context.Context, metricsURL string) float64 {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, metricsURL, nil)
	if err != nil {
		return 0
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0
	}
	defer func() { _ = response.Body.Close() }()
	return callsIfAllEnded(response.Body)
}

// callsIfAllEnded is otherwise 0. It leaves out two-way streams: watches and lease renewals,
// which clients resume.
func callsIfAllEnded(metrics io.Reader) float64 {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(metrics)
	calls := func(name string) (sum float64) {
		for _, metric := range families[name].GetMetric() {
			for _, label := range metric.GetLabel() {
				if label.GetName() == "grpc_type" && label.GetValue() != "bidi_stream" {
					sum += metric.GetCounter().GetValue()
				}
			}
		}
		return sum
	}
	if started := calls("grpc_server_started_total"); err == nil && started == calls("grpc_server_handled_total") {
		return started
	}
	return 0
}
