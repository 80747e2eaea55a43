// Package metrics shows what is no part of a plan's status: the latest decision and each
// node's member as Prometheus metrics, and each report's age in the manager's Lease. It also
// reads them back for the status command.
package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Prometheus would rename a label "namespace", which it gives to the manager's own.
const namespaceLabel, planLabel = "plan_namespace", "plan"

const (
	lagMetric      = "etcdplan_member_lag_entries"
	databaseMetric = "etcdplan_member_database_bytes"
	ageMetric      = "etcdplan_plan_report_age_seconds"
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
	planless  = gauge("etcdplan_journal_without_plan", "1 for a cluster whose plan has been deleted, so that nothing repairs it.")
	age       = gauge(ageMetric, "The time since the manager last found the plan's status true, or made it so.")

	leading = prometheus.NewDesc("etcdplan_manager_leading", "1 while this manager holds the lease and watches the plans.", nil, nil)
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(name, help, append([]string{namespaceLabel, planLabel}, labels...), nil)
	gauges = append(gauges, desc)
	return desc
}

// Board is a Prometheus collector. It is safe for concurrent use.
type Collector struct {
	steps *prometheus.HistogramVec

	mu      sync.Mutex
	series  map[types.NamespacedName][]prometheus.Metric
	reports map[types.NamespacedName]report
	leads   bool
}

// report is when a plan's status was last confirmed. Until it has been, at is the first attempt.
type report struct {
	uid       types.UID
	at        time.Time
	confirmed bool
}

// NewBoard has no series until a plan is recorded.
func NewCollector() *Collector {
	return &Collector{
		series:  map[types.NamespacedName][]prometheus.Metric{},
		reports: map[types.NamespacedName]report{},
		steps: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "etcdplan_step_duration_seconds", Help: "The time from a step's claim to its end.",
			Buckets: []float64{0.1, 0.5, 2, 5, 15, 30, 60, 120, 300, 900},
		}, []string{namespaceLabel, planLabel, "action"}),
	}
}

// Record replaces all that was shown of a plan, so that no old reason or member lingers.
func (b *Collector) Record(key types.NamespacedName, plan plan.Plan, decision cluster.Decision) {
	s := &sheet{key: key}
	s.set(ready, oneIf(decision.Ready()), decision.Reason)
	s.set(stalled, oneIf(decision.Stalled()))
	s.set(suspended, oneIf(plan.Suspend))
	s.set(planned, float64(plan.Members))
	s.set(phase, 1, string(decision.Status.Phase))
	for _, gate := range decision.Status.Gates {
		s.set(gateOpen, oneIf(gate.Open), string(gate.Name), gate.Reason)
	}
	s.setFigures(decision.Metrics)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.series[key] = s.series
}

// RecordWithoutPlan replaces all that was shown of a cluster whose plan has been deleted. The figures may be nil.
func (b *Collector) RecordWithoutPlan(key types.NamespacedName, figures *cluster.Metrics) {
	s := &sheet{key: key}
	s.set(planless, 1)
	s.setFigures(figures)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.series[key] = s.series
	delete(b.reports, key)
}

// sheet gathers the series of one plan.
type sheet struct {
	key    types.NamespacedName
	series []prometheus.Metric
}

func (s *sheet) set(desc *prometheus.Desc, value float64, labels ...string) {
	// Only a member's name that is not UTF-8 fails, which costs that one series.
	if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, append([]string{s.key.Namespace, s.key.Name}, labels...)...); err == nil {
		s.series = append(s.series, metric)
	}
}

func (s *sheet) setFigures(figures *cluster.Metrics) {
	if figures == nil {
		return
	}
	s.set(voters, float64(figures.Voters))
	s.set(unhealthy, float64(figures.Unhealthy))
	s.set(spare, float64(figures.SpareVotes))
	s.set(quota, float64(figures.Quota))
	if !figures.CertificateNotAfter.IsZero() {
		s.set(expiry, float64(figures.CertificateNotAfter.Unix()))
	}
	for _, m := range figures.Members {
		s.set(database, float64(m.DBSize), m.Name, m.ID)
		if m.Lag >= 0 {
			s.set(lag, float64(m.Lag), m.Name, m.ID)
		}
	}
}

// Reported notes an attempt to report on a plan. It is confirmed if the stored status now
// agrees with a complete observation, whether or not that took a write.
func (b *Collector) Reported(plan *v1.EtcdLifecyclePlan, confirmed bool) {
	key := types.NamespacedName{Namespace: plan.Namespace, Name: plan.Name}
	b.mu.Lock()
	defer b.mu.Unlock()
	if last, known := b.reports[key]; confirmed || !known || last.uid != plan.UID {
		b.reports[key] = report{uid: plan.UID, at: time.Now(), confirmed: confirmed}
	}
}

// Lead shows the manager as the one that leads, until ctx ends.
func (b *Collector) Lead(ctx context.Context) {
	set := func(leads bool) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.leads = leads
	}
	set(true)
	<-ctx.Done()
	set(false)
}

func oneIf(fact bool) float64 {
	if fact {
		return 1
	}
	return 0
}

// StepEnded counts a step, whether it was completed or cancelled.
func (b *Collector) StepEnded(key types.NamespacedName, action v1.Action, took time.Duration) {
	b.steps.WithLabelValues(key.Namespace, key.Name, string(action)).Observe(took.Seconds())
}

// Forget drops every series of a plan.
func (b *Collector) Forget(key types.NamespacedName) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.series, key)
	delete(b.reports, key)
	b.steps.DeletePartialMatch(prometheus.Labels{namespaceLabel: key.Namespace, planLabel: key.Name})
}

// Clear is for a manager that no longer leads, whose series would contradict its successor's.
func (b *Collector) Clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.series)
	clear(b.reports)
	b.steps.Reset()
}

// Describe is part of prometheus.Collector.
func (b *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range gauges {
		descs <- desc
	}
	descs <- leading
	b.steps.Describe(descs)
}

// Collect is part of prometheus.Collector.
func (b *Collector) Collect(metrics chan<- prometheus.Metric) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, series := range b.series {
		for _, metric := range series {
			metrics <- metric
		}
	}
	for key, last := range b.reports {
		metrics <- prometheus.MustNewConstMetric(age, prometheus.GaugeValue, time.Since(last.at).Seconds(), key.Namespace, key.Name)
	}
	if b.leads {
		metrics <- prometheus.MustNewConstMetric(leading, prometheus.GaugeValue, 1)
	}
	b.steps.Collect(metrics)
}
