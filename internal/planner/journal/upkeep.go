package journal

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const (
	// A refusal has stopped nothing, so it is soon tried again.
	firstRefusalRetry, lastRefusalRetry = 15 * time.Second, time.Hour
	// A restart that has gained nothing is tried again much later.
	firstRestartRetry, lastRestartRetry = 15 * time.Minute, 7 * 24 * time.Hour
)

// CompactByDefault adds the default retention to the plan's flags, if etcdplan creates the cluster, or has created it.
// Any other cluster keeps its flags, because its clients may rely on its history.
func (w *Writer) CompactByDefault() {
	if w.Plan.Runtime != plan.RuntimePods {
		return
	}
	// A lost journal learns it from the EtcdMembers. If those were lost too, only the members' flags can tell.
	unadopted := w.Journal.ClusterID == ""
	remembers := func(host cluster.Host) bool {
		config := host.Status.Config
		runsDefault := config != nil && config.Flags[plan.RetentionFlag] == plan.DefaultRetention && !plan.SetsCompaction(w.Plan.Flags)
		return host.Spec.CompactsByDefault || (unadopted && runsDefault)
	}
	if slices.ContainsFunc(w.Observed.Hosts, remembers) {
		w.Journal.CompactsByDefault = true
	}
	claim := w.Journal.Step
	creating := claim != nil && claim.Action == v1.ActionCreateCluster
	if w.Journal.CompactsByDefault || creating || (w.ClusterID == "" && len(w.JoinEndpoints()) == 0) {
		w.Plan = w.Plan.WithDefaultCompaction()
	}
}

// RecordDefragmentation notes that the runner has restarted the member for the step in progress.
func (w *Writer) RecordDefragmentation(m *state.Member) {
	claim, record := w.Journal.Step, w.defragmentationOf(m)
	record.At, record.Bytes = claim.StartedAt.DeepCopy(), claim.Defragment.Bytes
}

// DefragmentationSucceeded forgets the member's earlier failures.
func (w *Writer) DefragmentationSucceeded(m *state.Member) {
	record := w.defragmentationOf(m)
	record.Failure, record.Failures, record.RetryAt = "", 0, nil
}

// DefragmentationRefused records an attempt that has stopped nothing.
func (w *Writer) DefragmentationRefused(m *state.Member, cause string) {
	w.failDefragmentation(m, cause, firstRefusalRetry, lastRefusalRetry)
}

// DefragmentationFailed records a restart that has not shrunk the member's file.
func (w *Writer) DefragmentationFailed(m *state.Member, cause string) {
	w.failDefragmentation(m, cause, firstRestartRetry, lastRestartRetry)
}

func (w *Writer) failDefragmentation(m *state.Member, cause string, first, limit time.Duration) {
	record := w.defragmentationOf(m)
	record.Failure, record.RetryAt = fmt.Sprintf("could not defragment %s: %s", m, cause), new(metav1.NewMicroTime(w.Timestamp().Add(min(first<<min(record.Failures, 10), limit))))
	record.Failures++
}

// defragmentationOf returns the member's record for the attempt in progress. A request to reconcile has ended the
// pause after the earlier restart, even if this attempt is refused.
func (w *Writer) defragmentationOf(m *state.Member) *v1.DefragmentationRecord {
	m.Defragmentation = cmp.Or(m.Defragmentation, &v1.DefragmentationRecord{})
	record := m.Defragmentation
	if w.Plan.RequestedSince(record.RequestedAt) {
		record.At, record.Bytes = nil, 0
	}
	record.Attempt = w.Plan.Attempt
	return record
}
