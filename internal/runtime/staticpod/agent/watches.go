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

// moveWatchesOff saves about 7 s. A stopping etcd takes no new call, waits that long for the
// open ones, and then drops its connections. A watch never ends by itself, so once nothing
// else is open, this drops them at once, and the clients resume at another member.
//
// etcd gets no signal, and goes through the whole of its stop.
func (a *agent) moveWatchesOff(ctx context.Context, seen *view, s *step) {
	// An API server with no other member is better off where it is.
	if s.Program != manifest.Etcd || s.Clients > 0 || a.progress.cannotReset {
		return
	}
	// Each connection is found idle twice, since a last call may cross etcd's notice to go away.
	earlier := a.progress.idle
	if a.progress.idle = lingering(seen.clientURL); len(a.progress.idle) == 0 {
		return
	}
	if old, err := s.From.parse(s.Program); err != nil || !onlyStreamsAreOpen(ctx, old.MetricsURL()) {
		a.progress.idle = nil
		return
	}
	moved := 0
	for _, connection := range a.progress.idle {
		if !slices.Contains(earlier, connection) {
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

// onlyStreamsAreOpen is false if etcd does not say.
func onlyStreamsAreOpen(ctx context.Context, metricsURL string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, metricsURL, nil)
	if err != nil {
		return false
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	return allCallsHaveEnded(response.Body)
}

// allCallsHaveEnded leaves out two-way streams: watches and lease renewals, which clients resume.
func allCallsHaveEnded(metrics io.Reader) bool {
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
	started := calls("grpc_server_started_total")
	return err == nil && started > 0 && started == calls("grpc_server_handled_total")
}
