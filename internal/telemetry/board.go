// Package telemetry shows the latest decision about each plan as Prometheus metrics, and
// reads the members' figures back for the status command.
package telemetry

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// Prometheus would rename a label "namespace", which it gives to the manager's own.
const namespaceLabel, planLabel = "plan_namespace", "plan"

const (
	lagMetric      = "etcdplan_member_lag_entries"
	databaseMetric = "etcdplan_member_database_bytes"
)

var (
	gauges []*prometheus.Desc

	ready     = gauge("etcdplan_plan_ready", "1 if the plan is met. The reason is that of its Ready condition.", "reason")
	stalled   = gauge("etcdplan_plan_stalled", "1 if only a person can move the plan on.")
	suspended = gauge("etcdplan_plan_suspended", "1 if spec.suspend is set.")
	phase     = gauge("etcdplan_plan_phase", "1 for the kind of work in hand.", "phase")
	gateOpen  = gauge("etcdplan_gate_open", "1 if a gate of the next step is open.", "gate", "reason")
	planned   = gauge("etcdplan_planned_voters", "spec.scaling.members.")
	voters    = gauge("etcdplan_voters", "The voters that etcd lists.")
	unhealthy = gauge("etcdplan_unhealthy_voters", "The voters that do not answer with a quorum behind them.")
	spare     = gauge("etcdplan_spare_votes", "How many more voters may fail, or -1 without a quorum.")
	quota     = gauge("etcdplan_quota_bytes", "The smallest of the members' quotas.")
	expiry    = gauge("etcdplan_certificate_expiry_timestamp_seconds", "When the first of the members' certificates expires.")
	lag       = gauge(lagMetric, "The leader's entries that a member has yet to apply.", "member", "id")
	database  = gauge(databaseMetric, "The size of a member's database.", "member", "id")
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(name, help, append([]string{namespaceLabel, planLabel}, labels...), nil)
	gauges = append(gauges, desc)
	return desc
}

// Board is a Prometheus collector. It is safe for concurrent use.
type Board struct {
	steps *prometheus.HistogramVec

	mu     sync.Mutex
	series map[types.NamespacedName][]prometheus.Metric
}

// NewBoard has no series until a plan is recorded.
func NewBoard() *Board {
	return &Board{
		series: map[types.NamespacedName][]prometheus.Metric{},
		steps: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "etcdplan_step_duration_seconds", Help: "The time from a step's claim to its end.",
			Buckets: []float64{0.1, 0.5, 2, 5, 15, 30, 60, 120, 300, 900},
		}, []string{namespaceLabel, planLabel, "action"}),
	}
}

// Record replaces all that was shown of a plan, so that no old reason or member lingers.
func (b *Board) Record(key types.NamespacedName, plan planner.Plan, decision planner.Decision) {
	var series []prometheus.Metric
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		// Only a member's name that is not UTF-8 fails, which costs that one series.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, append([]string{key.Namespace, key.Name}, labels...)...); err == nil {
			series = append(series, metric)
		}
	}
	set(ready, oneIf(decision.Ready()), decision.Reason)
	set(stalled, oneIf(decision.Stalled()))
	set(suspended, oneIf(plan.Suspend))
	set(planned, float64(plan.Members))
	set(phase, 1, string(decision.Status.Phase))
	for _, gate := range decision.Status.Gates {
		set(gateOpen, oneIf(gate.Open), string(gate.Name), gate.Reason)
	}
	if figures := decision.Figures; figures != nil {
		set(voters, float64(figures.Voters))
		set(unhealthy, float64(figures.Unhealthy))
		set(spare, float64(figures.SpareVotes))
		set(quota, float64(figures.Quota))
		if !figures.CertificateNotAfter.IsZero() {
			set(expiry, float64(figures.CertificateNotAfter.Unix()))
		}
		for _, m := range figures.Members {
			set(database, float64(m.DBSize), m.Name, m.ID)
			if m.Lag >= 0 {
				set(lag, float64(m.Lag), m.Name, m.ID)
			}
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.series[key] = series
}

func oneIf(fact bool) float64 {
	if fact {
		return 1
	}
	return 0
}

// StepEnded counts a step, whether it was completed or cancelled.
func (b *Board) StepEnded(key types.NamespacedName, action v1.Action, took time.Duration) {
	b.steps.WithLabelValues(key.Namespace, key.Name, string(action)).Observe(took.Seconds())
}

// Forget drops every series of a plan.
func (b *Board) Forget(key types.NamespacedName) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.series, key)
	b.steps.DeletePartialMatch(prometheus.Labels{namespaceLabel: key.Namespace, planLabel: key.Name})
}

// Clear is for a manager that no longer leads, whose series would contradict its successor's.
func (b *Board) Clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.series)
	b.steps.Reset()
}

// Describe is part of prometheus.Collector.
func (b *Board) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range gauges {
		descs <- desc
	}
	b.steps.Describe(descs)
}

// Collect is part of prometheus.Collector.
func (b *Board) Collect(metrics chan<- prometheus.Metric) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, series := range b.series {
		for _, metric := range series {
			metrics <- metric
		}
	}
	b.steps.Collect(metrics)
}
