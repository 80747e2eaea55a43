package metrics

import (
	"io"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/types"
)

// RehearsalPath is the path at which a rehearsal's API server serves the metrics, because a rehearsal has no
// pods and no Lease.
const RehearsalPath = "/etcdplan/metrics"

// Readings are the metrics of one plan that the status command shows.
type Readings struct {
	// Lag and DatabaseBytes are by member ID, and lack the members that did not answer.
	Lag, DatabaseBytes map[string]int64
	// ReportAge is nil if the controller has not yet reconciled the plan.
	ReportAge *time.Duration
}

// Read parses the controller's metrics, and returns the readings of one plan.
func Read(page io.Reader, key types.NamespacedName) (Readings, error) {
	readings := Readings{Lag: map[string]int64{}, DatabaseBytes: map[string]int64{}}
	err := eachGauge(page, func(name string, labels map[string]string, value float64) {
		if labels[namespaceLabel] != key.Namespace || labels[planLabel] != key.Name {
			return
		}
		switch name {
		case lagMetric:
			readings.Lag[labels["id"]] = int64(value)
		case databaseMetric:
			readings.DatabaseBytes[labels["id"]] = int64(value)
		case ageMetric:
			readings.ReportAge = new(time.Duration(value * float64(time.Second)))
		}
	})
	return readings, err
}

// ReadMember parses an agent's metrics, and returns whether the node has a member, and the member's health
// and alarms, and how their cure stands.
func ReadMember(page io.Reader) (member Member, err error) {
	err = eachGauge(page, func(name string, labels map[string]string, value float64) {
		switch {
		case value != 1:
		case name == hasMemberMetric:
			member.Exists = true
		case name == upMetric:
			member.Up = true
		case name == healthyMetric:
			member.Healthy = true
		case name == alarmMetric:
			member.Alarms = append(member.Alarms, labels["alarm"])
		case name == cureMetric:
			member.CureReason, member.CureMessage = labels["reason"], labels["message"]
		}
	})
	return member, err
}

func eachGauge(page io.Reader, visit func(name string, labels map[string]string, value float64)) error {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(page)
	for name, family := range families {
		if family.GetType() != dto.MetricType_GAUGE {
			continue
		}
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			visit(name, labels, metric.GetGauge().GetValue())
		}
	}
	return err
}
