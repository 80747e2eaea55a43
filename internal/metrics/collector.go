// Package metrics publishes the facts that a plan's status leaves out. The latest decision and each node's
// member are Prometheus metrics, and the age of each status is in the controller's Lease. The package also
// reads these facts back for the status command.
package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// The label is not called "namespace", because Prometheus uses that name for the controller's namespace, and
// would rename the label.
const namespaceLabel, planLabel = "plan_namespace", "plan"

const (
	lagMetric      = "etcdplan_member_lag_entries"
	databaseMetric = "etcdplan_member_database_bytes"
	ageMetric      = "etcdplan_plan_report_age_seconds"
)

var (
	gauges []*prometheus.Desc

	ready     = gauge("etcdplan_plan_ready", "1 if the cluster matches the plan's spec. The reason label is the reason of the Ready condition.", "reason")
	stalled   = gauge("etcdplan_plan_stalled", "1 if the plan cannot make progress until you act.")
	suspended = gauge("etcdplan_plan_suspended", "1 if spec.suspend is set.")
	phase     = gauge("etcdplan_plan_phase", "1 for the plan's current phase.", "phase")
	gateOpen  = gauge("etcdplan_gate_open", "1 if a gate of the next step is open.", "gate", "reason")
	planned   = gauge("etcdplan_planned_voters", "The value of spec.scaling.members.")
	voters    = gauge("etcdplan_voters", "The number of voting members that etcd lists.")
	unhealthy = gauge("etcdplan_unhealthy_voters", "The number of voting members that cannot complete a read that needs the quorum.")
	spare     = gauge("etcdplan_spare_votes", "How many more voting members may fail, or -1 without a quorum.")
	quota     = gauge("etcdplan_quota_bytes", "The smallest of the members' quotas.")
	expiry    = gauge("etcdplan_certificate_expiry_timestamp_seconds", "When the first of the members' certificates expires.")
	lag       = gauge(lagMetric, "The number of the leader's log entries that a member has yet to apply.", "member", "id")
	database  = gauge(databaseMetric, "The size of a member's database.", "member", "id")
	planless  = gauge("etcdplan_journal_without_plan", "1 for a cluster whose plan has been deleted, so that nothing repairs it.")
	age       = gauge(ageMetric, "The time since the controller last confirmed or updated the plan's status.")

	databaseUsed = gauge("etcdplan_member_database_used_bytes", "The part of a member's database that holds data.", "member", "id")
	healthy      = gauge("etcdplan_member_healthy", "1 if a member is healthy.", "member", "id")
	info         = gauge("etcdplan_member_info", "Always 1. The labels say what a member runs.", "member", "id", "role", "version", "configuration")

	changeStep  = gauge("etcdplan_change_step", "The number of the step that is in progress, or that comes next.")
	changeSteps = gauge("etcdplan_change_steps", "The number of steps in the change.")
	timeLeft    = gauge("etcdplan_change_time_left_seconds", "An estimate of the time that the remaining steps take.")
	revertible  = gauge("etcdplan_change_revertible", "1 if a revert of the plan still undoes the change.")

	backedUp     = gauge("etcdplan_backed_up", "1 if the backups are current. The reason label is the reason of the BackedUp condition.", "reason")
	backupAge    = gauge("etcdplan_backup_age_seconds", "The time since the backups were last known to hold every write.")
	lastSnapshot = gauge("etcdplan_backup_snapshot_timestamp_seconds", "When the newest snapshot was taken.")
	testTime     = gauge("etcdplan_restore_test_timestamp_seconds", "When the latest restore test ended.")
	testPassed   = gauge("etcdplan_restore_test_passed", "1 if the latest restore test passed.")
	testDuration = gauge("etcdplan_restore_test_duration_seconds", "How long the latest restore test took.")

	leading = prometheus.NewDesc("etcdplan_manager_leading", "1 while this controller pod holds the Lease and watches the plans.", nil, nil)
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(name, help, append([]string{namespaceLabel, planLabel}, labels...), nil)
	gauges = append(gauges, desc)
	return desc
}

// Collector is the Prometheus collector of the controller's metrics. It is safe for concurrent use.
type Collector struct {
	steps *prometheus.HistogramVec

	mu      sync.Mutex
	series  map[types.NamespacedName]*planSeries
	reports map[types.NamespacedName]report
	leads   bool
}

// report records when a plan's status was last confirmed. Until the first confirmation, at is the time of the
// first attempt.
type report struct {
	uid       types.UID
	at        time.Time
	confirmed bool
	// change has the series of the status's progress. A decision lacks most of that, until it has been carried out.
	change []sample
}

// NewCollector returns a Collector that has no series until a plan is recorded.
func NewCollector() *Collector {
	return &Collector{
		series:  map[types.NamespacedName]*planSeries{},
		reports: map[types.NamespacedName]report{},
		steps: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "etcdplan_step_duration_seconds", Help: "The time from the start of a step to its end.",
			Buckets: []float64{0.1, 0.5, 2, 5, 15, 30, 60, 120, 300, 900},
		}, []string{namespaceLabel, planLabel, "action"}),
	}
}

// Record replaces all series of a plan, so that no old reason or member remains.
func (c *Collector) Record(key types.NamespacedName, plan plan.Plan, decision cluster.Decision) {
	s := &planSeries{hasPlan: true, ready: decision.Ready(), reason: decision.Reason}
	s.set(stalled, oneIf(decision.Stalled()))
	s.set(suspended, oneIf(plan.Suspend))
	s.set(planned, float64(plan.Members))
	s.set(phase, 1, string(decision.Status.Phase))
	for _, gate := range decision.Status.Gates {
		s.set(gateOpen, oneIf(gate.Open), string(gate.Name), gate.Reason)
	}
	s.setClusterMetrics(decision.Metrics)
	s.setMemberMetrics(decision.Status.Members)
	s.setBackupMetrics(decision)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.series[key] = s
}

// RecordWithoutPlan replaces all series of a cluster whose plan has been deleted. The values may be nil.
func (c *Collector) RecordWithoutPlan(key types.NamespacedName, values *cluster.Metrics) {
	s := &planSeries{}
	s.set(planless, 1)
	s.setClusterMetrics(values)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.series[key] = s
	delete(c.reports, key)
}

// planSeries gathers the series of one plan.
type planSeries struct {
	series []sample
	// ready and reason are those of the Ready condition, which only a cluster with a plan has.
	hasPlan, ready bool
	reason         string
	// backupCurrentAt is zero if the backups have no age. The age is computed at each scrape, so that it keeps
	// growing if reconciles stop.
	backupCurrentAt time.Time
}

func (s *planSeries) set(desc *prometheus.Desc, value float64, labels ...string) {
	s.series = append(s.series, sample{desc, value, labels})
}

// sample is one series of a plan. A prometheus.Metric takes several times the memory, so only a scrape makes one.
type sample struct {
	desc   *prometheus.Desc
	value  float64
	labels []string
}

func collectSamples(metrics chan<- prometheus.Metric, key types.NamespacedName, samples []sample) {
	for _, s := range samples {
		// This fails only if a member's name is not UTF-8, and then only that series is lost.
		if metric, err := prometheus.NewConstMetric(s.desc, prometheus.GaugeValue, s.value, append([]string{key.Namespace, key.Name}, s.labels...)...); err == nil {
			metrics <- metric
		}
	}
}

func (s *planSeries) setClusterMetrics(values *cluster.Metrics) {
	if values == nil {
		return
	}
	s.set(voters, float64(values.Voters))
	s.set(unhealthy, float64(values.Unhealthy))
	s.set(spare, float64(values.SpareVotes))
	s.set(quota, float64(values.Quota))
	if !values.CertificateNotAfter.IsZero() {
		s.set(expiry, float64(values.CertificateNotAfter.Unix()))
	}
	for _, m := range values.Members {
		s.set(database, float64(m.DBSize), m.Name, m.ID)
		s.set(databaseUsed, float64(m.DBSizeInUse), m.Name, m.ID)
		if m.Lag >= 0 {
			s.set(lag, float64(m.Lag), m.Name, m.ID)
		}
	}
}

func (s *planSeries) setChangeMetrics(status v1.EtcdLifecyclePlanStatus) {
	if status.Revert != nil {
		s.set(revertible, oneIf(status.Revert.Possible))
	}
	progress := status.Progress
	if progress == nil {
		return
	}
	s.set(changeStep, float64(progress.Step))
	if progress.Total > 0 {
		s.set(changeSteps, float64(progress.Total))
	}
	if progress.TimeLeft != nil {
		s.set(timeLeft, progress.TimeLeft.Seconds())
	}
}

func (s *planSeries) setMemberMetrics(members []v1.MemberStatus) {
	for _, m := range members {
		role := "follower"
		if m.Leader {
			role = "leader"
		} else if m.Learner {
			role = "learner"
		}
		s.set(healthy, oneIf(m.Healthy), m.Name, m.ID)
		s.set(info, 1, m.Name, m.ID, role, m.Version, m.Revision)
	}
}

func (s *planSeries) setBackupMetrics(decision cluster.Decision) {
	if condition := apimeta.FindStatusCondition(decision.Status.Conditions, v1.BackedUpCondition); condition != nil {
		s.set(backedUp, oneIf(condition.Status == metav1.ConditionTrue), condition.Reason)
	}
	values := decision.Backup
	if values == nil {
		return
	}
	s.backupCurrentAt = values.CurrentAt
	s.set(lastSnapshot, float64(values.SnapshotAt.Unix()))
	if test := values.LastTest; test != nil {
		s.set(testTime, float64(test.Time.Unix()))
		s.set(testPassed, oneIf(test.Passed))
		s.set(testDuration, test.Duration.Seconds())
	}
}

// Reported records an attempt to update a plan's status. The status is confirmed if it now agrees with a
// complete observation, whether or not a write was needed. Otherwise the plan no longer counts as ready, since the
// cause may be an etcd that rejects writes.
func (c *Collector) Reported(plan *v1.EtcdLifecyclePlan, confirmed bool) {
	key := types.NamespacedName{Namespace: plan.Namespace, Name: plan.Name}
	change := &planSeries{}
	change.setChangeMetrics(plan.Status)
	c.mu.Lock()
	defer c.mu.Unlock()
	if last, known := c.reports[key]; confirmed || !known || last.uid != plan.UID {
		c.reports[key] = report{uid: plan.UID, at: time.Now(), confirmed: confirmed, change: change.series}
	} else {
		// A step may pass the point of no return, and take the API server down before the status is written.
		last.change = change.series
		c.reports[key] = last
	}
	if s := c.series[key]; !confirmed && s != nil && s.ready {
		s.ready, s.reason = false, v1.ReasonProgressing
	}
}

// Lead reports this controller as the leader until ctx ends.
func (c *Collector) Lead(ctx context.Context) {
	set := func(leads bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.leads = leads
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
func (c *Collector) StepEnded(key types.NamespacedName, action v1.Action, took time.Duration) {
	c.steps.WithLabelValues(key.Namespace, key.Name, string(action)).Observe(took.Seconds())
}

// Forget drops every series of a plan.
func (c *Collector) Forget(key types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.series, key)
	delete(c.reports, key)
	c.steps.DeletePartialMatch(prometheus.Labels{namespaceLabel: key.Namespace, planLabel: key.Name})
}

// Clear drops every series. A controller calls it when it stops leading, because its series would contradict
// those of the new leader.
func (c *Collector) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.series)
	clear(c.reports)
	c.steps.Reset()
}

// Describe is part of prometheus.Collector.
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range gauges {
		descs <- desc
	}
	descs <- leading
	c.steps.Describe(descs)
}

// Collect is part of prometheus.Collector.
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, s := range c.series {
		collectSamples(metrics, key, s.series)
		if s.hasPlan {
			metrics <- prometheus.MustNewConstMetric(ready, prometheus.GaugeValue, oneIf(s.ready), key.Namespace, key.Name, s.reason)
		}
		if !s.backupCurrentAt.IsZero() {
			metrics <- prometheus.MustNewConstMetric(backupAge, prometheus.GaugeValue, max(time.Since(s.backupCurrentAt).Seconds(), 0), key.Namespace, key.Name)
		}
	}
	for key, last := range c.reports {
		metrics <- prometheus.MustNewConstMetric(age, prometheus.GaugeValue, time.Since(last.at).Seconds(), key.Namespace, key.Name)
		collectSamples(metrics, key, last.change)
	}
	if c.leads {
		metrics <- prometheus.MustNewConstMetric(leading, prometheus.GaugeValue, 1)
	}
	c.steps.Collect(metrics)
}
