package etcd

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// metrics are a member's Prometheus metrics, by name.
type metrics map[string]*dto.MetricFamily

// metrics reads a member's metrics. If names are given, it parses only those, which takes a fraction of the time.
func (c *Client) metrics(ctx context.Context, metricsURL string, names ...string) (page metrics, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err = c.get(ctx, metricsURL, func(body io.Reader) (err error) {
		if len(names) > 0 {
			if body, err = linesOf(body, names); err != nil {
				return err
			}
		}
		page, err = parseMetrics(body)
		return err
	})
	return page, err
}

// linesOf returns the types and the samples of the metrics whose names begin with one of the names.
func linesOf(page io.Reader, names []string) (io.Reader, error) {
	var kept bytes.Buffer
	lines := bufio.NewScanner(page)
	for lines.Scan() {
		line := bytes.TrimPrefix(lines.Bytes(), []byte("# TYPE "))
		if slices.ContainsFunc(names, func(name string) bool { return len(line) > len(name) && string(line[:len(name)]) == name }) {
			kept.Write(lines.Bytes())
			kept.WriteByte('\n')
		}
	}
	return &kept, lines.Err()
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
