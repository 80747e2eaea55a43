package journal

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// noteRecovery starts a new journal if a recovery has replaced the cluster. Nothing that the journal knows of the old
// cluster's members, failures or alarms is true of the new cluster. former is the cluster of the observed journal.
func (w *Writer) noteRecovery(former string) {
	claim, change, report := w.Journal.Step, w.Journal.Change, w.startedByClaim()
	ordered := report != nil
	if !ordered {
		report = w.latestReport(former)
	}
	known := w.Journal.Recovered
	if report == nil || (known != nil && known.ClusterID == report.ClusterID) {
		return
	}

	replaced := append(slices.Clone(report.Replaced), former)
	if known != nil {
		replaced = slices.Concat(replaced, known.Replaced, []string{known.ClusterID})
	}
	replaced = slices.DeleteFunc(replaced, func(id string) bool { return id == "" || id == report.ClusterID })
	slices.Sort(replaced)

	w.startOver(w.Journal.Sequence)
	w.Journal.Recovered = &v1.RecoveredCluster{ClusterID: report.ClusterID, Replaced: slices.Compact(replaced), Growing: true}
	w.holdRollouts()
	if ordered {
		claim.Recovery.Stage, claim.Recovery.Since = v1.StageServe, *w.Timestamp()
		w.Journal.Step, w.Journal.Change, w.Journal.ClusterID = claim, change, report.ClusterID
	}
	w.Event(v1.ReasonClusterReplaced, "%s", w.describeRecovery(report))
}

// startedByClaim returns a report of the step in progress, once its runner has started the new cluster. On a control
// plane the claim does not outlive the recovery, and only an agent's report counts.
func (w *Writer) startedByClaim() *v1.RecoveryReport {
	recovery := w.Recovery()
	if recovery == nil || recovery.Stage != v1.StageStart || w.Observed.HasAgents {
		return nil
	}
	host, prepared := w.Host(w.Journal.Step.Host), recovery.Prepared
	if host == nil || (host.Status.ClusterID != prepared.ClusterID && (host.Status.Sequence != w.Journal.Sequence || host.Status.Outcome != v1.OutcomeDone)) {
		return nil
	}
	report := &v1.RecoveryReport{
		ClusterID: prepared.ClusterID, Replaced: []string{recovery.Task.Replaces}, Source: recovery.Source,
		Revision: prepared.Revision, HighestRevision: recovery.Task.HighestRevision,
	}
	if own := host.Status.Recovered; own != nil && own.ClusterID == report.ClusterID {
		report.HighestRevision = max(report.HighestRevision, own.HighestRevision)
	}
	return report
}

// latestReport returns the report of the latest recovery, or nil. A node may bring a report along from another
// cluster, so a report counts only if its cluster is there, and if it does not contradict a cluster that has a quorum.
func (w *Writer) latestReport(former string) (latest *v1.RecoveryReport) {
	for host := range w.Hosts {
		report := host.Status.Recovered
		if report == nil || w.IsReplaced(report.ClusterID) || !w.isThere(report.ClusterID) {
			continue
		}
		if former != report.ClusterID && !slices.Contains(report.Replaced, former) && w.confirmsQuorum(former) {
			continue
		}
		if latest == nil || slices.Contains(report.Replaced, latest.ClusterID) || (report.Epoch > latest.Epoch && !slices.Contains(latest.Replaced, report.ClusterID)) {
			latest = report
		}
	}
	return latest
}

func (w *Writer) isThere(clusterID string) bool {
	return w.confirmsQuorum(clusterID) || slices.ContainsFunc(w.Observed.Hosts, func(host cluster.Host) bool { return host.Status.ClusterID == clusterID })
}

func (w *Writer) confirmsQuorum(clusterID string) bool {
	for _, status := range w.Observed.Statuses {
		if status.HasQuorum && status.ClusterID == clusterID {
			return true
		}
	}
	return false
}

// describeRecovery says what a recovery has given up, and where the old data is.
func (w *Writer) describeRecovery(report *v1.RecoveryReport) string {
	old := "the former cluster"
	if len(report.Replaced) > 0 {
		old = "the cluster " + report.Replaced[len(report.Replaced)-1]
	}
	givenUp := "No later revision was seen, but any later write that only a lost member had is given up"
	if report.HighestRevision > report.Revision {
		givenUp = fmt.Sprintf("Every later write is given up, and the old cluster had reached at least revision %d", report.HighestRevision)
	}
	return fmt.Sprintf("the cluster %s has replaced %s, with data from %s, up to revision %d. %s. Each old member's data stays %s, until you delete it",
		report.ClusterID, old, report.Source, report.Revision, givenUp, w.Observed.KeptDataPhrase)
}

// copiedRecovery returns the record of the latest recovery that the journal or an EtcdMember has, or nil. Each
// recovery adds to the replaced clusters.
func (w *Writer) copiedRecovery() *v1.RecoveredCluster {
	latest := w.Journal.Recovered
	for host := range w.Hosts {
		copied := host.Spec.Recovered
		if copied != nil && (latest == nil || len(copied.Replaced) > len(latest.Replaced) || (copied.ClusterID == latest.ClusterID && !copied.Growing)) {
			latest = copied
		}
	}
	return latest.DeepCopy()
}

// IgnoreReplacedNodes takes a node that has a member of a replaced cluster for one whose agent does not report. Its
// report has come back with the restored data, or its agent is about to stop its etcd and its API server.
func (w *Writer) IgnoreReplacedNodes() {
	if w.Journal.Recovered == nil || !w.Observed.HasAgents {
		return
	}
	w.Observed.Hosts = slices.Clone(w.Observed.Hosts)
	for host := range w.Hosts {
		host.Reporting = host.Reporting && !w.HasReplacedMember(host)
	}
}

// recordGrowth ends the growth that follows a recovery.
func (w *Writer) recordGrowth() {
	if w.IsRegrowing() && w.HasQuorum && len(w.Voters) >= w.Plan.Members {
		w.Journal.Recovered.Growing = false
	}
}
