package etcd

import (
	"context"
	"io"
	"net/http"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// metrics are a member's Prometheus metrics, by name. They are empty if the member gave none.
type metrics map[string]*dto.MetricFamily

func (c *Client) metrics(ctx context.Context, metricsURL string) metrics {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, metricsURL, nil)
	if err != nil {
		return nil
	}
	// Compressing the page would cost etcd more than writing it.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := c.http.Do(request)
	if err != nil {
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	return parseMetrics(response.Body)
}

func parseMetrics(page io.Reader) metrics {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(page)
	if err != nil {
		return nil
	}
	return families
}

// value is that of a gauge, or the number of samples in a histogram.
func (m metrics) value(name string) float64 {
	for _, metric := range m[name].GetMetric() {
		return metric.GetGauge().GetValue() + float64(metric.GetHistogram().GetSampleCount())
	}
	return 0
}

// OnlyWatchesOpen reports whether a member has ended every call that it has begun, except for
// two-way streams. Those are watches and lease renewals, which clients resume by themselves.
func (c *Client) OnlyWatchesOpen(ctx context.Context, metricsURL string) bool {
	return c.metrics(ctx, metricsURL).onlyWatchesOpen()
}

func (m metrics) onlyWatchesOpen() bool {
	calls := func(name string) (sum float64) {
		for _, metric := range m[name].GetMetric() {
			for _, label := range metric.GetLabel() {
				if label.GetName() == "grpc_type" && label.GetValue() != "bidi_stream" {
					sum += metric.GetCounter().GetValue()
				}
			}
		}
		return sum
	}
	started := calls("grpc_server_started_total")
	return started > 0 && started == calls("grpc_server_handled_total")
}
