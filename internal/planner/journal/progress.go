package journal

import (
	"math"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// RecordProgress notes what the cluster has reached. Call it only between steps.
func (w *Writer) RecordProgress() {
	if w.Journal.ClusterID == "" {
		return
	}
	w.Journal.Bootstrapped = w.Bootstrapped().IsOpen()
	w.Journal.Size = int32(max(len(w.Voters), min(int(w.Journal.Size), w.Plan.Members)))
	w.recordBaseline()
	w.recordGrowth()
	w.recordExhaustedQuota()
	w.discardBadSnapshot()
	w.forgetSnapshotOnFormerHost()

	if snapshot := w.Journal.Snapshot; snapshot != nil && !w.HeadingFor(snapshot.Before) {
		snapshot.Before = ""
	}
}

// recordBaseline stores the configuration that a rollback returns to.
func (w *Writer) recordBaseline() {
	configured := w.Voters.Where(state.IsConfigured)
	if len(configured) == 0 {
		return
	}
	config := configured[0].Config
	proven := w.Journal.Probation == nil && w.Voters.AllHealthy()
	if proven && w.Voters.All(func(m *state.Member) bool { return m.Runs(config) }) {
		w.Journal.Baseline = config
	}
	onBaselineMinor := func(m *state.Member) bool { return m.Version().Minor == state.MinorOf(w.Journal.Baseline) }
	if w.Journal.Baseline == nil || (proven && w.Journal.Failure == nil && !w.Voters.Any(onBaselineMinor)) {
		// The journal was lost during a rollout, or an edit has left the members on several configurations
		// past the point of no return. A configuration that is not the plan's must be the older one.
		slices.SortStableFunc(configured, func(a, b *state.Member) int { return version.Compare(a.Version(), b.Version()) })
		planned := w.Plan.Config(w.Plan.Version)
		w.Journal.Baseline = configured.Best(func(m *state.Member) bool { return !m.Runs(&planned) }, (*state.Member).Healthy).Config
	}
}

// recordExhaustedQuota stores the quota at which NOSPACE was raised, so that a larger quota can be recognised.
func (w *Writer) recordExhaustedQuota() {
	switch {
	case !w.HasQuorum:
	case len(w.Alarms(cluster.AlarmNoSpace)) == 0:
		w.Journal.ExhaustedQuota = 0
	case w.Journal.ExhaustedQuota == 0 && w.SmallestQuota() < math.MaxInt64:
		w.Journal.ExhaustedQuota = w.SmallestQuota()
	case w.LargestDatabase() >= w.SmallestQuota():
		// Clients have filled the larger quota too, before the controller saw the first alarm end.
		w.Journal.ExhaustedQuota = max(w.Journal.ExhaustedQuota, w.SmallestQuota())
	}
}

// discardBadSnapshot forgets a snapshot of a member whose data has proved wrong, so that the rollout
// takes another before it continues. A record that names no member may be of any member.
func (w *Writer) discardBadSnapshot() {
	snapshot := w.Journal.Snapshot
	if snapshot == nil {
		return
	}
	mayBeSource := func(m *state.Member) bool { return snapshot.MemberID == "" || snapshot.MemberID == m.ID }
	if m := w.Voters.Where(mayBeSource).First(w.HasBadData); m != nil {
		w.Event(v1.ReasonDataDiverged, "the snapshot %s may hold the bad data of %s, so etcdplan no longer relies on it; do not restore that snapshot", snapshot.Location, m)
		w.Journal.Snapshot = nil
	}
}

// forgetSnapshotOnFormerHost keeps the status from naming a file on a node that has left.
func (w *Writer) forgetSnapshotOnFormerHost() {
	snapshot := w.Journal.Snapshot
	if snapshot == nil || !w.Observed.SnapshotsStayOnHosts || snapshot.Before != "" || InBucket(snapshot.Location) {
		return
	}
	if name, _, _ := strings.Cut(snapshot.Location, ":"); w.Host(name) == nil {
		w.Journal.Snapshot = nil
	}
}

// InBucket reports whether a snapshot's location is a URL in a bucket, and not a file on a host.
func InBucket(location string) bool { return strings.Contains(location, "://") }
