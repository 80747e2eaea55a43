package backup

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdplan/etcdplan/internal/backup/store"
)

// listers is how many folders are listed at a time.
const listers = 8

// Catalog is the listings of a cluster's histories, in the order in which they began. It needs no key.
type Catalog []*Listing

// Listing is the objects of one history. Segments are in a folder for each hour, and are listed only on demand,
// since a week has over 100,000 of them.
type Listing struct {
	History
	// Snapshots are in the order of their revisions, and then of their times.
	Snapshots []Object
	// Segments are those of the hours that have been listed, in the order of their starts.
	Segments []Object
	// Hours are the starts of the hours in which segments end, in order.
	Hours []time.Time

	listed map[time.Time]bool
}

// ReadCatalog lists the histories of a backup ID with their snapshots. The store is the bucket's prefix.
func ReadCatalog(ctx context.Context, s store.Store, backupID string) (Catalog, error) {
	var histories []History
	for entry, err := range s.List(ctx, backupID) {
		if err != nil {
			return nil, err
		}
		if h, ok := ParseHistory(entry.Name); ok && entry.IsFolder && h.Owner == Owner(backupID) {
			histories = append(histories, h)
		}
	}
	return ListHistories(ctx, s, histories)
}

// ListHistories lists the snapshots and the hours of some histories.
func ListHistories(ctx context.Context, s store.Store, histories []History) (Catalog, error) {
	catalog := make(Catalog, len(histories))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listers)
	for i, h := range histories {
		catalog[i] = &Listing{History: h, listed: map[time.Time]bool{}}
		group.Go(func() error { return catalog[i].list(ctx, s) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(catalog, func(l *Listing) bool { return len(l.Snapshots)+len(l.Hours) == 0 }), nil
}

func (l *Listing) list(ctx context.Context, s store.Store) error {
	for entry, err := range s.List(ctx, l.Folder) {
		if err != nil {
			return err
		}
		name := path.Base(entry.Name)
		if hour, err := time.Parse(hourLayout, name); err == nil && entry.IsFolder && hour.Format(hourLayout) == name {
			l.Hours = append(l.Hours, hour)
		} else if o, ok := l.ParseObject(name); ok && !entry.IsFolder {
			o.Size = entry.Size
			l.Snapshots = append(l.Snapshots, o)
		}
	}
	slices.SortFunc(l.Hours, time.Time.Compare)
	slices.SortFunc(l.Snapshots, byStart)
	return nil
}

func byStart(a, b Object) int {
	return cmp.Or(cmp.Compare(a.From.Revision, b.From.Revision), a.From.Time.Compare(b.From.Time), cmp.Compare(a.Name, b.Name))
}

// ListSegments adds at least the segments that end between two times. A zero time is no limit.
func (l *Listing) ListSegments(ctx context.Context, s store.Store, from, to time.Time) error {
	hours := slices.DeleteFunc(slices.Clone(l.Hours), func(hour time.Time) bool {
		return l.listed[hour] || !hour.Add(time.Hour).After(from) || (!to.IsZero() && hour.After(to))
	})
	if len(hours) == 0 {
		return nil
	}
	found := make([][]Object, len(hours))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listers)
	for i, hour := range hours {
		group.Go(func() error {
			folder := hour.Format(hourLayout)
			for entry, err := range s.List(ctx, path.Join(l.Folder, folder)) {
				if err != nil {
					return err
				}
				if o, ok := l.ParseObject(folder + "/" + path.Base(entry.Name)); ok && !entry.IsFolder {
					o.Size = entry.Size
					found[i] = append(found[i], o)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, hour := range hours {
		l.listed[hour], l.Segments = true, append(l.Segments, found[i]...)
	}
	slices.SortFunc(l.Segments, byStart)
	return nil
}

// ListEnd lists the last hour that has segments, so that End is right.
func (l *Listing) ListEnd(ctx context.Context, s store.Store) error {
	for _, hour := range slices.Backward(l.Hours) {
		if err := l.ListSegments(ctx, s, hour, hour); err != nil {
			return err
		}
		if slices.ContainsFunc(l.Segments, func(o Object) bool { return !o.To.Time.Before(hour) }) {
			break
		}
	}
	return nil
}

// End returns the highest revision and the latest time of the listed objects, whether or not they can be restored.
func (l *Listing) End() (end Point) {
	for _, objects := range [][]Object{l.Snapshots, l.Segments} {
		for _, o := range objects {
			end = end.extend(o.To)
		}
	}
	return end
}

func (p Point) extend(to Point) Point {
	return Point{max(p.Revision, to.Revision), Later(p.Time, to.Time)}
}

// Range is a span in which every revision and every time can be restored, if the objects are intact.
type Range struct{ From, To Point }

// Reach returns how far the listed segments lead from a snapshot, with no revision missing. A missing heartbeat is
// no gap, since the next segment shows that nothing has changed.
func (l *Listing) Reach(snapshot Object) Point {
	reach := snapshot.To
	for _, segment := range l.Segments {
		if segment.From.Revision > reach.Revision {
			break
		}
		reach = reach.extend(segment.To)
	}
	return reach
}

// Ranges returns what the listed objects can restore, in order. A gap ends a range, and the next range begins at
// the next snapshot.
func (l *Listing) Ranges() (ranges []Range) {
	for _, snapshot := range l.Snapshots {
		reach, last := l.Reach(snapshot), len(ranges)-1
		if last >= 0 && snapshot.To.Revision <= ranges[last].To.Revision {
			ranges[last].To = ranges[last].To.extend(reach)
		} else {
			ranges = append(ranges, Range{snapshot.To, reach})
		}
	}
	return ranges
}

// Earliest returns the earliest time that can be restored, or the zero time.
func (c Catalog) Earliest() (earliest time.Time) {
	for _, l := range c {
		for _, o := range l.Snapshots {
			if earliest.IsZero() || o.To.Time.Before(earliest) {
				earliest = o.To.Time
			}
		}
	}
	return earliest
}

// Newest returns the history that has the latest time, or nil. It lists the end of every history.
func (c Catalog) Newest(ctx context.Context, s store.Store) (newest *Listing, err error) {
	var latest time.Time
	for _, l := range c {
		if err := l.ListEnd(ctx, s); err != nil {
			return nil, err
		}
		if end := l.End(); end.Revision > 0 && !end.Time.Before(latest) {
			newest, latest = l, end.Time
		}
	}
	return newest, nil
}
