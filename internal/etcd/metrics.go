package etcd

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"maps"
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

// onlyWatchesOpen compares each method by itself. etcd does not read its counters at one moment, so a call may count as
// handled and not as started. In a sum, that call would hide another call that is still open.
func (m metrics) onlyWatchesOpen() bool {
	started := m.callsByMethod("grpc_server_started_total")
	return len(started) > 0 && maps.Equal(started, m.callsByMethod("grpc_server_handled_total"))
}

// callsByMethod adds up a counter for each method that has been called, except for bidirectional streams.
func (m metrics) callsByMethod(name string) map[string]float64 {
	calls := map[string]float64{}
	for _, metric := range m[name].GetMetric() {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		if count := metric.GetCounter().GetValue(); count > 0 && labels["grpc_type"] != "bidi_stream" {
			calls[labels["grpc_service"]+"/"+labels["grpc_method"]] += count
		}
	}
	return calls
}
