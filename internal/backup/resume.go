package backup

import (
	"context"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/store"
)

// Tip is what a worker needs to go on with a history.
type Tip struct {
	History History
	// Position is the start of the next segment. The worker must first watch Position.Revision again, and compare
	// the result of a Marker with Position.Mark. If the mark is unknown or differs, it begins a new history.
	Position Position
	// Snapshot is the history's newest snapshot. It may be ahead of Position.
	Snapshot Object
	// Segments and Bytes are the number and the stored size of the segments after Snapshot.
	Segments int
	Bytes    int64
}

// Resume returns the tip of the newest history, which needs no key. It returns nil if a new history must begin:
// the newest is of another cluster ID, or it has no snapshot, a gap after its last snapshot, or a damaged end.
//
// latest is the latest time in the catalog. A new history should not begin before it, whatever the clock says.
func (c Catalog) Resume(ctx context.Context, s store.Store, clusterID string) (tip *Tip, latest time.Time, err error) {
	l, err := c.Newest(ctx, s)
	if l == nil {
		return nil, latest, err
	}
	if latest = l.End().Time; l.ClusterID != clusterID || len(l.Snapshots) == 0 {
		return nil, latest, nil
	}
	last := l.Snapshots[len(l.Snapshots)-1]
	tip = &Tip{History: l.History, Snapshot: last}
	if err := l.ListSegments(ctx, s, last.To.Time.Add(-time.Hour), time.Time{}); err != nil {
		return nil, latest, err
	}
	if l.Reach(last).Revision < l.End().Revision {
		return nil, latest, nil
	}
	for _, segment := range l.Segments {
		if segment.Follows(tip.Snapshot) {
			tip.Segments, tip.Bytes = tip.Segments+1, tip.Bytes+segment.Size
		}
		if last.IsSnapshot || (segment.To.Revision >= last.To.Revision && segment.Follows(last)) {
			last = segment
		}
	}
	if tip.Position, err = Check(ctx, s, l.History, last); IsFault(err) {
		return nil, latest, nil
	} else if err != nil {
		return nil, latest, err
	}
	tip.Position.Time = latest
	return tip, latest, nil
}

// Follows reports whether an object ends at a higher revision or a later time than another. The segments that
// follow a snapshot are its chain.
func (o Object) Follows(other Object) bool {
	return o.To.Revision > other.To.Revision || o.To.Time.After(other.To.Time)
}
