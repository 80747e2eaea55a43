package agent

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
)

// A restore on a new machine knows the old cluster only from its backups, and presumes that the cluster is lost. But
// the restore may be a practice, and its machine may reach the real control plane later. So a node that has seen its
// cluster work at the time of such a restore, or for long since, is not fenced by it.

const (
	// servedEvery is how often a node records that its cluster has a quorum.
	servedEvery = time.Minute
	// outlivesAfter is how long a cluster must have worked since a restore, to show that it was not lost. Old nodes
	// that boot are told of the restore far sooner.
	outlivesAfter = 5 * time.Minute
	// periodsKept limits the size of served.json.
	periodsKept = 50
)

// served lists the latest periods in which the node's member had a quorum, oldest first.
type served struct {
	ClusterID string   `json:"clusterID"`
	Periods   []period `json:"periods"`
}

type period struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

func (o Options) servedPath() string { return filepath.Join(o.StateDir, "served.json") }

// loadServed returns no periods if the file is missing, damaged, or about another cluster.
func (o Options) loadServed(clusterID string) served {
	if stored, _ := readJSON[served](o.servedPath()); stored != nil && stored.ClusterID == clusterID {
		return *stored
	}
	return served{ClusterID: clusterID}
}

// noteServing records that the node's member has a quorum, if it has one.
func (a *agent) noteServing(observed *observation, now time.Time) {
	if !observed.etcdStatus.HasQuorum || observed.etcd == nil {
		return
	}
	if record := a.loadServed(observed.etcdStatus.ClusterID); record.extendTo(now.Truncate(time.Second)) {
		_ = writeJSON(a.servedPath(), record) // the journal's next write reports a full disk
	}
}

// extendTo adds a moment with a quorum, and reports whether the record has changed.
func (s *served) extendTo(now time.Time) bool {
	if last := len(s.Periods) - 1; last >= 0 {
		switch since := now.Sub(s.Periods[last].To); {
		case since >= 0 && since < servedEvery:
			return false
		case since >= 0 && since < 2*servedEvery:
			s.Periods[last].To = now
			return true
		}
	}
	s.Periods = append(s.Periods[max(0, len(s.Periods)+1-periodsKept):], period{now, now})
	return true
}

// outlives reports whether the cluster had a quorum at a time, or has had one for long since.
func (s served) outlives(at time.Time) bool {
	var since time.Duration
	for _, p := range s.Periods {
		if p.From.After(at) {
			since += p.To.Sub(p.From)
		} else if p.To.After(at) {
			return true
		}
	}
	return since >= outlivesAfter
}

// presumeLost records which of the clusters that a new epoch replaces were found on no node. known are the earlier
// epochs, some of which may be nil.
func (e *epoch) presumeLost(found survey.Survey, known ...*epoch) {
	for _, id := range e.Replaced {
		switch {
		case slices.ContainsFunc(found.Nodes, func(n survey.Node) bool { return n.Report != nil && n.Report.ClusterID == id }):
			delete(e.PresumedLost, id)
		case !slices.ContainsFunc(known, func(earlier *epoch) bool { return earlier.concerns(id) }):
			e.PresumedLost = withEntries(e.PresumedLost, map[string]time.Time{id: e.At.Time})
		}
	}
}

// disproves reports whether the node's cluster has outlived an epoch that presumes it lost.
func (a *agent) disproves(told *epoch) bool {
	own := a.ownCluster()
	at, isPresumed := told.PresumedLost[own]
	return isPresumed && a.loadServed(own).outlives(at)
}

// withEntries returns a new map with the entries of both maps, since copies of an epoch share their map.
func withEntries(times, more map[string]time.Time) map[string]time.Time {
	all := map[string]time.Time{}
	maps.Copy(all, more)
	maps.Copy(all, times)
	return all
}
