package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/metrics"
)

// screen is what the status command shows.
type screen struct {
	plan     *v1.EtcdLifecyclePlan
	readings metrics.Readings
	// age is the report's age, or nil if the age is unknown. stale says why the report cannot be trusted, or is empty.
	age   *time.Duration
	stale string
	// now is the API server's time. If it is zero, the time left is shown as the controller last estimated it.
	now time.Time
	// nodes has each agent's current description of its member, by node name.
	nodes map[string]string
	// cure says how the agents' cure of NOSPACE stands.
	cure string
	// trouble says what could not be read.
	trouble string
}

type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (s screen) String() string {
	parts := []string{joinTables(s.summary()), s.remainingSteps(), joinTables(s.agents(), s.members(), s.gates(), s.remarks())}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}

// joinTables aligns each table that has rows, and puts an empty line between them.
func joinTables(all ...table) string {
	var tables []string
	for _, rows := range all {
		var text strings.Builder
		columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		for _, cells := range rows {
			for i := range cells {
				cells[i] = printable(cells[i])
			}
			fmt.Fprintln(columns, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
		}
		if columns.Flush() == nil && len(rows) > 0 {
			tables = append(tables, text.String())
		}
	}
	return strings.Join(tables, "\n")
}

func (s screen) summary() (rows table) {
	spec, status := s.plan.Spec, s.plan.Status
	members := preview.Several(int(spec.Scaling.Members), "member")
	rows.add("Plan", fmt.Sprintf("%s/%s (target: %s, etcd %s)", s.plan.Namespace, s.plan.Name, members, spec.Upgrade.Version))
	ready := apimeta.FindStatusCondition(status.Conditions, meta.ReadyCondition)
	if ready == nil {
		rows.add("State", "The controller has not reported"+prefixed(". ", s.stale))
		return rows
	}

	state := "Not ready (" + ready.Reason + ")"
	if ready.Status == metav1.ConditionTrue {
		state = "Ready"
	} else if apimeta.IsStatusConditionTrue(status.Conditions, meta.StalledCondition) {
		state = "Stalled (" + ready.Reason + ")"
	}
	if !isCurrent(s.plan) {
		state = "The controller has not seen the latest spec yet. The state of the previous spec is " + state
	}
	if s.stale == "" {
		rows.add("State", state+": "+ready.Message)
		rows.add("Report", describeAge(s.age))
	} else {
		rows.add("State", "Unknown: the report is stale. "+s.stale)
		if s.cure != "" {
			rows.add("Cure", s.cure)
		}
		rows.add("Report", describeAge(s.age)+"; the information below may be out of date")
		if ready.Status != metav1.ConditionTrue {
			rows.add("Last state", state+": "+ready.Message)
		}
	}
	if spec.Suspend {
		rows.add("Phase", string(status.Phase)+", suspended")
	} else {
		rows.add("Phase", string(status.Phase))
	}
	if tolerance := apimeta.FindStatusCondition(status.Conditions, v1.FaultTolerantCondition); tolerance != nil && status.ClusterID != "" {
		text := status.ClusterID + ", version " + cmp.Or(status.ClusterVersion, "unknown")
		if s.stale == "" {
			text += "; " + tolerance.Message
		}
		rows.add("Cluster", text)
	}
	rows = append(rows, s.progress()...)
	rows.add("Next step", describeStep(status.NextStep))
	if status.Snapshot != "" {
		rows.add("Snapshot", status.Snapshot)
	}
	if ca := status.CA; ca != nil {
		text := ca.ID + ", valid from " + ca.IssuedAt.UTC().Format(time.RFC3339)
		if ca.Previous != "" {
			text += "; the previous CA, " + ca.Previous + ", is still trusted"
		}
		rows.add("CA", text)
	}
	if backups := s.backups(); backups != "" {
		rows.add("Backups", backups)
	}
	return rows
}

// backups says what is wrong with the backups, if anything is, and what can be restored. Its times are absolute, so
// that --watch prints no new screen as they age.
func (s screen) backups() string {
	var parts []string
	backedUp := apimeta.FindStatusCondition(s.plan.Status.Conditions, v1.BackedUpCondition)
	current := backedUp != nil && backedUp.Status == metav1.ConditionTrue
	if backedUp != nil && !current {
		parts = append(parts, "Not backed up ("+backedUp.Reason+"): "+strings.TrimSuffix(backedUp.Message, "."))
	}
	backup := cmp.Or(s.plan.Status.Backup, &v1.BackupStatus{})
	switch interval := s.plan.Spec.Snapshots.ChangeInterval; {
	case backup.Earliest == nil:
	case backup.Location == "":
		parts = append(parts, "Snapshots since "+timestamp(backup.Earliest.Time)+" are only on the members' disks")
	case interval != nil && interval.Duration == 0:
		parts = append(parts, "The bucket has snapshots since "+timestamp(backup.Earliest.Time))
	default:
		parts = append(parts, "The bucket has snapshots and changes since "+timestamp(backup.Earliest.Time))
	}
	if last := backup.LastSnapshot; last != nil {
		parts = append(parts, "Last snapshot: "+timestamp(last.Time.Time))
	} else if current {
		parts = append(parts, strings.TrimSuffix(backedUp.Message, "."))
	}
	if test := backup.LastTest; test != nil {
		parts = append(parts, "Last restore test: "+timestamp(test.Time.Time)+", "+describeTest(*test))
	}
	return strings.Join(parts, ". ")
}

// describeTest gives "passed in 1.2s".
func describeTest(test v1.RestoreTest) string {
	took := test.Duration.Round(100 * time.Millisecond).String()
	switch {
	case !test.Passed:
		return "failed after " + took
	case test.DigestsOnly:
		return "passed in " + took + ", but checked only digests"
	default:
		return "passed in " + took
	}
}

func timestamp(at time.Time) string { return at.UTC().Format(time.RFC3339) }

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func describeAge(age *time.Duration) string {
	if age == nil {
		return "Of unknown age"
	}
	return duration.HumanDuration(*age) + " old"
}

func (s screen) agents() (rows table) {
	if len(s.nodes) > 0 {
		rows.add("NODE", "CURRENT STATE, FROM THE AGENT")
	}
	for _, node := range slices.Sorted(maps.Keys(s.nodes)) {
		rows.add(node, s.nodes[node])
	}
	return rows
}

func describeStep(step *v1.Step) string {
	if step == nil {
		return "none"
	}
	text := strings.TrimSpace(string(step.Action) + " " + step.Member)
	if step.Version != "" {
		text += " (" + step.Version + ")"
	}
	if step.Tolerates < 0 {
		text += ", with an outage"
	} else {
		text += ", during which the cluster tolerates " + preview.Several(int(step.Tolerates), "failure")
	}
	if step.Irreversible {
		text += "; point of no return"
	}
	return text
}

func (s screen) members() (rows table) {
	if len(s.plan.Status.Members) > 0 {
		rows.add("MEMBER", "ID", "ROLE", "VERSION", "LAG", "DATABASE", "HEALTH")
	}
	for _, m := range s.plan.Status.Members {
		role, health, lag, size := "voter", cmp.Or(m.Message, "unhealthy"), "-", "-"
		if m.Leader {
			role = "leader"
		} else if m.Learner {
			role = "learner"
		}
		if m.Healthy {
			health = "healthy"
			if s.stale != "" {
				health = "unknown"
			}
		}
		if entries, known := s.readings.Lag[m.ID]; known {
			lag = strconv.FormatInt(entries, 10)
		}
		if bytes, known := s.readings.DatabaseBytes[m.ID]; known {
			size = byteSize(bytes)
		}
		rows.add(m.Name, m.ID, role, cmp.Or(m.Version, "-"), lag, size, health)
	}
	return rows
}

func byteSize(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	default:
		return fmt.Sprintf("%d KiB", bytes>>10)
	}
}

// gates lists the gates of the next step. A stale report lists none, because an open gate there would mislead.
func (s screen) gates() (rows table) {
	if s.stale != "" {
		return nil
	}
	if len(s.plan.Status.Gates) > 0 {
		rows.add("GATE", "STATE")
	}
	for _, gate := range s.plan.Status.Gates {
		switch {
		case gate.Open:
			rows.add(string(gate.Name), "open")
		case gate.Reason == v1.ReasonProgressing:
			rows.add(string(gate.Name), "pending: "+gate.Message)
		default:
			rows.add(string(gate.Name), "closed ("+gate.Reason+"): "+gate.Message)
		}
	}
	return rows
}

func (s screen) remarks() (rows table) {
	for _, warning := range s.plan.Status.Warnings {
		rows.add("Warning: " + warning)
	}
	if s.trouble != "" {
		rows.add(s.trouble)
	}
	return rows
}

func (s screen) stalled() bool {
	return isCurrent(s.plan) && apimeta.IsStatusConditionTrue(s.plan.Status.Conditions, meta.StalledCondition)
}

func (s screen) ready() bool {
	return isCurrent(s.plan) && apimeta.IsStatusConditionTrue(s.plan.Status.Conditions, meta.ReadyCondition)
}

// JSON returns the screen as one line of JSON. The keys ready and stalled are false for a stale report.
func (s screen) JSON() ([]byte, error) {
	document := struct {
		Namespace        string                     `json:"namespace"`
		Name             string                     `json:"name"`
		Ready            bool                       `json:"ready"`
		Stalled          bool                       `json:"stalled"`
		Stale            bool                       `json:"stale"`
		StaleBecause     string                     `json:"staleBecause,omitempty"`
		ReportAgeSeconds *int64                     `json:"reportAgeSeconds"`
		Agents           map[string]string          `json:"agents,omitempty"`
		Cure             string                     `json:"cure,omitempty"`
		Lag              map[string]int64           `json:"lag,omitempty"`
		DatabaseBytes    map[string]int64           `json:"databaseBytes,omitempty"`
		Trouble          string                     `json:"trouble,omitempty"`
		Status           v1.EtcdLifecyclePlanStatus `json:"status"`
	}{
		Namespace: s.plan.Namespace, Name: s.plan.Name, Stale: s.stale != "", StaleBecause: s.stale, Stalled: s.stale == "" && s.stalled(),
		Ready:  s.stale == "" && s.ready(),
		Agents: s.nodes, Cure: s.cure, Lag: s.readings.Lag, DatabaseBytes: s.readings.DatabaseBytes, Trouble: s.trouble, Status: s.plan.Status,
	}
	if s.age != nil {
		document.ReportAgeSeconds = new(int64(s.age.Seconds()))
	}
	return json.Marshal(document)
}
