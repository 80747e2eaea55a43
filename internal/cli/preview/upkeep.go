package preview

import (
	"maps"

	"github.com/etcdplan/etcdplan/internal/plan"
)

// noteUpkeep adds notes on what a change means for the database's size. The model's files are never fragmented, and
// its cluster is one that does not compact by default, which takes the most restarts.
func (p *Plan) noteUpkeep(ch change) {
	if ch.old == nil {
		return
	}
	old, next := plan.Parse(ch.old), plan.Parse(ch.next)
	switch {
	case next.Defragments && !old.Defragments:
		p.noteIncomplete("The database's size cannot be known offline. Each member whose file is largely free is then restarted, to defragment it.")
	case old.Defragments && !next.Defragments:
		p.note("No member is defragmented any more, and after NOSPACE etcd rejects writes until you make room.")
	case next.Defragments && next.KeepsAllHistory() && !old.KeepsAllHistory():
		p.note("Nothing deletes history any more, not even the cure of NOSPACE.")
	}

	if next.Runtime != plan.RuntimePods || plan.SetsCompaction(old.Flags) == plan.SetsCompaction(next.Flags) {
		return
	}
	if !plan.SetsCompaction(next.Flags) {
		p.note("With no auto-compaction flag, a cluster that compacts by default keeps %s of history, and any other cluster keeps all of it.", plan.DefaultRetention)
	}
	if maps.Equal(old.WithDefaultCompaction().Flags, next.WithDefaultCompaction().Flags) {
		p.note("A cluster that compacts by default needs no restart for this flag. That is so in a rehearsal, and if the EtcdJournal has spec.compactsByDefault.")
	}
}
