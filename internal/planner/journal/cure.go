package journal

import (
	"fmt"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// TrackCure begins the record of a cure when NOSPACE is raised. Once the alarm is gone, it says what the cure has
// done. Call it only between steps.
func (w *Writer) TrackCure() {
	switch cure := w.Journal.Cure; {
	case w.Journal.ClusterID == "" || len(w.Voters.Healthy()) == 0:
	case len(w.Alarms(cluster.AlarmNoSpace)) == 0:
		if w.Journal.Cure = nil; cure != nil && (cure.Disarmed || cure.CompactedTo > 0) {
			w.Event(v1.ReasonNoSpaceCured, "%s", w.describeCure(cure))
		}
	case cure == nil && w.CuresNoSpace():
		w.Journal.Cure = &v1.CureRecord{BeganAt: *w.Timestamp(), Bytes: w.LargestDatabase(), Revision: w.LatestRevision()}
	case cure != nil && w.LatestRevision() < max(cure.Revision, cure.CompactedTo):
		// The members have gone back to older data, so the record's revisions are not theirs.
		w.Journal.Cure = nil
	case cure != nil && cure.Disarmed:
		// The alarm is back before the controller has seen it gone, and clients may have written in between.
		cure.Disarmed, cure.Revision, cure.Compactions = false, w.LatestRevision(), 0
	}
}

// RecordCompaction notes that the cure compacts to a revision.
func (w *Writer) RecordCompaction(revision int64) {
	cure, uploaded := w.Journal.Cure, w.UploadedRevision()
	if revision > cure.CompactedTo {
		cure.CompactedTo, cure.CompactedAt, cure.Compactions = revision, w.Timestamp(), cure.Compactions+1
		cure.OutranBackup = cure.OutranBackup || (uploaded > 0 && uploaded <= revision && uploaded < w.LatestRevision())
	}
}

func (w *Writer) describeCure(cure *v1.CureRecord) string {
	var done []string
	if cure.CompactedTo > 0 {
		done = append(done, fmt.Sprintf("deleted the history before revision %d of %d", cure.CompactedTo, max(cure.Revision, cure.CompactedTo)))
	}
	defragmented := w.Voters.Where(func(m *state.Member) bool {
		last := m.Defragmentation
		return last != nil && last.At != nil && last.Failure == "" && !last.At.Before(&cure.BeganAt)
	})
	if len(defragmented) > 0 {
		done = append(done, "defragmented "+gate.Count(len(defragmented), "member"))
	}
	if cure.Disarmed {
		done = append(done, "disarmed the alarm")
	}
	if last := len(done) - 1; last > 0 {
		done[last] = "and " + done[last]
	}

	message := fmt.Sprintf("etcd rejected writes with NOSPACE from %s. etcdplan %s. The database went from %s to %s",
		gate.Time(cure.BeganAt.Time), strings.Join(done, ", "), gate.Size(cure.Bytes), gate.Size(w.LargestDatabase()))
	if cure.OutranBackup {
		message += ". The backup worker had yet to upload some of that history, so the backups may have a gap until its next snapshot"
	}
	if cure.CompactedTo > 0 && w.Plan.Runtime == plan.RuntimePods {
		advice := "lower"
		if !plan.SetsCompaction(w.Plan.Flags) {
			advice = "set"
		}
		message += fmt.Sprintf(". If history keeps filling it, %s spec.flags.%s, or raise the quota", advice, plan.RetentionFlag)
	}
	return message
}

// ReportAgentsCures records one Event for each cure that an agent reports. A journal that has no cluster yet may have
// been rebuilt, so it takes the reports as told.
func (w *Writer) ReportAgentsCures() {
	maps.DeleteFunc(w.Journal.ReportedCures, func(name string, _ metav1.Time) bool { return w.Host(name) == nil })
	for host := range w.Hosts {
		cure := host.Status.Cure
		if cure == nil || w.Journal.ReportedCures[host.Name].Time.Equal(cure.EndedAt.Time) {
			continue
		}
		if w.Journal.ReportedCures == nil {
			w.Journal.ReportedCures = map[string]metav1.Time{}
		}
		if w.Journal.ReportedCures[host.Name] = cure.EndedAt; w.Journal.ClusterID != "" {
			w.Event(v1.ReasonNoSpaceCured, "etcd rejected writes with NOSPACE from %s to %s, and %s cured that: %s",
				gate.Time(cure.BeganAt.Time), gate.Time(cure.EndedAt.Time), w.Observed.RunnerName(host.Name), cure.Summary)
		}
	}
}
