package etcd

import (
	"context"
	"io"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// metrics are a member's Prometheus metrics, by name.
type metrics map[string]*dto.MetricFamily

func (c *Client) metrics(ctx context.Context, metricsURL string) (page metrics, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err = c.get(ctx, metricsURL, func(body io.Reader) (err error) {
		page, err = parseMetrics(body)
		return err
	})
	return page, err
}

func parseMetrics(page io.Reader) (metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(page)
}

// value returns the value of a gauge, or the number of samples in a histogram.
func (m metrics) value(name string) float64 {
	for _, metric := range m[name].GetMetric() {
		return metric.GetGauge().GetValue() + float64(metric.GetHistogram().GetSampleCount())
	}
	return 0
}

// OnlyWatchesOpen reports whether a member has finished all its calls except for bidirectional streams. Those
// streams are watches and lease renewals, which clients resume by themselves.
func (c *Client) OnlyWatchesOpen(ctx context.Context, metricsURL string) bool {
	page, err := c.metrics(ctx, metricsURL)
	return err == nil && page.onlyWatchesOpen()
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
