package telemetry

import (
	"io"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// Lease is held by the one manager that has series, under its pod's name and a suffix after "_".
	Lease = "etcdplan-manager"
	// RehearsalPath is where a rehearsal's API server, which has no pods, serves the series.
	RehearsalPath = "/etcdplan/metrics"
)

// Readings are by member ID, and lack the members that did not answer.
type Readings struct{ Lag, DatabaseBytes map[string]int64 }

// Read finds a plan's members in a page of metrics.
func Read(page io.Reader, key types.NamespacedName) (Readings, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(page)
	byID := func(name string) map[string]int64 {
		values := map[string]int64{}
		for _, metric := range families[name].GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if labels[namespaceLabel] == key.Namespace && labels[planLabel] == key.Name {
				values[labels["id"]] = int64(metric.GetGauge().GetValue())
			}
		}
		return values
	}
	return Readings{Lag: byID(lagMetric), DatabaseBytes: byID(databaseMetric)}, err
}
