package export

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// rivalWithin is how close to the newest history's end another must end, to count as still being written.
const rivalWithin = 15 * time.Minute

// choose returns the listings that hold the point, with the best first. They all hold the same data. If listings
// with different data hold the point, the error says how to choose.
func (s *search) choose(ctx context.Context) (backup.Catalog, error) {
	newest, err := s.histories.Newest(ctx, s.store)
	if err != nil {
		return nil, err
	}
	if s.at.isNewest() {
		return s.chooseNewest(ctx, newest)
	}
	candidates := slices.DeleteFunc(slices.Clone(s.histories), func(l *backup.Listing) bool { return !s.spans(l) })
	slices.Reverse(candidates)
	for i := 1; i < len(candidates); i++ {
		if same, err := s.agree(ctx, candidates[i], candidates[0]); err != nil || !same {
			return nil, cmp.Or(err, s.ambiguous(candidates))
		}
	}
	if len(candidates) > 0 {
		return candidates, nil
	}

	if err := s.readRevisions(ctx, &s.faults); err != nil {
		return nil, err
	}
	for _, l := range s.plain {
		if slices.ContainsFunc(l.Snapshots, s.isExactly) {
			candidates = append(candidates, l)
		}
	}
	if len(candidates) > 1 {
		return nil, s.ambiguous(candidates)
	}
	return candidates, nil
}

func (s *search) isExactly(o backup.Object) bool {
	return (o.To.Revision > 0 && o.To.Revision == s.at.Revision) || o.To.Time.Equal(s.at.Time)
}

// meant returns the plain snapshot that is the point, or else the newest.
func (s *search) meant(plain *backup.Listing) backup.Object {
	for _, o := range slices.Backward(plain.Snapshots) {
		if s.isExactly(o) {
			return o
		}
	}
	return plain.Snapshots[len(plain.Snapshots)-1]
}

// spans reports whether the point is between a history's first snapshot and its end.
func (s *search) spans(l *backup.Listing) bool {
	return goal{Revision: s.at.Revision, Time: s.at.Time}.isReachedBy(l.End()) && slices.ContainsFunc(l.Snapshots, func(o backup.Object) bool {
		return o.To.Revision <= s.at.Revision || !o.To.Time.After(s.at.Time)
	})
}

func (s *search) chooseNewest(ctx context.Context, newest *backup.Listing) (backup.Catalog, error) {
	var end backup.Point
	if newest != nil {
		end = newest.End()
	}
	plain := slices.DeleteFunc(slices.Clone(s.plain), func(l *backup.Listing) bool { return !l.End().Time.After(end.Time) })
	if len(plain) > 1 || (len(plain) == 1 && newest != nil && plain[0].ClusterID != newest.ClusterID && newest.ClusterID != "") {
		if newest != nil {
			plain = append(plain, newest)
		}
		return nil, s.ambiguous(plain)
	}
	if len(plain) == 1 {
		if err := s.readRevisions(ctx, &s.faults); err != nil {
			return nil, err
		}
		// A snapshot that cannot be read may be ahead of the history too.
		if last := s.meant(plain[0]).To; last.Revision == 0 || last.Revision > end.Revision {
			return plain, nil
		}
		s.faults = faults{}
	}
	if newest == nil {
		return nil, nil
	}

	candidates := backup.Catalog{newest}
	for _, l := range s.histories {
		other := l.End()
		if l == newest || len(l.Snapshots) == 0 || !other.Time.After(newest.Began) || end.Time.Sub(other.Time) > rivalWithin {
			continue
		}
		if l.ClusterID == newest.ClusterID && l.Began.Before(newest.Began) && other.Revision < first(newest).Revision {
			continue // the newest began later, and further on
		}
		candidates = append(candidates, l)
		if same, err := s.agree(ctx, l, newest); err != nil || !same {
			return nil, cmp.Or(err, s.ambiguous(candidates))
		}
		end.Revision = max(end.Revision, other.Revision)
	}
	return slices.DeleteFunc(candidates, func(l *backup.Listing) bool { return l.End().Revision < end.Revision }), nil
}

// first returns the start of the first snapshot, or else of the first segment that is listed.
func first(l *backup.Listing) backup.Point { return slices.Concat(l.Snapshots, l.Segments)[0].From }

// agree reports whether two histories are known to have the same data at the point, as when two workers have each
// begun a history of one cluster.
func (s *search) agree(ctx context.Context, older, newer *backup.Listing) (bool, error) {
	if older.ClusterID != newer.ClusterID {
		return false, nil
	}
	revision := cmp.Or(s.at.Revision, min(older.End().Revision, newer.End().Revision))
	for _, l := range []*backup.Listing{older, newer} {
		if err := l.ListSegments(ctx, s.store, time.Time{}, time.Time{}); err != nil {
			return false, err
		}
	}
	if !s.at.Time.IsZero() {
		revision = min(revision, max(seenSoonAfter(older, s.at.Time), seenSoonAfter(newer, s.at.Time)))
	}
	a, err := s.markAt(ctx, older, revision)
	if err != nil {
		return false, err
	}
	b, err := s.markAt(ctx, newer, revision)
	if a.Known() && b.Known() {
		return a == b, err
	}
	// A compaction has left a snapshot with no mark. It still counts if it is just where the older history ends.
	return older.End().Revision == first(newer).Revision && !older.End().Time.After(first(newer).Time), err
}

// seenSoonAfter returns the revision at which the first object ends that reaches a time.
func seenSoonAfter(l *backup.Listing, at time.Time) int64 {
	revision := l.End().Revision
	for _, o := range slices.Concat(l.Snapshots, l.Segments) {
		if !o.To.Time.Before(at) {
			revision = min(revision, o.To.Revision)
		}
	}
	return revision
}

// markAt returns a history's mark of a revision. It is unknown if no usable object has it.
func (s *search) markAt(ctx context.Context, l *backup.Listing, revision int64) (mark backup.Mark, err error) {
	for _, o := range slices.Concat(l.Segments, l.Snapshots) {
		if revision < o.From.Revision || revision > o.To.Revision {
			continue
		}
		err := s.read(ctx, l.History, fetched{Object: o}, func(r *backup.Reader) error {
			if revision == o.From.Revision {
				mark = r.Start().Mark
				return nil
			}
			if revision == o.To.Revision {
				end, err := r.Check()
				mark = end.Mark
				return err
			}
			_, err := r.Segment(s.options.Identities, func(record *backup.Record) error {
				if record.Kind == backup.End && record.At.Revision == revision {
					mark = record.At.Mark
				}
				return nil
			})
			return err
		})
		if !backup.IsFault(err) {
			return mark, err
		}
	}
	return backup.Mark{}, nil
}

func (s *search) ambiguous(candidates backup.Catalog) error {
	var choices []string
	for _, l := range candidates {
		if !s.isPlain(l) {
			choices = append(choices, fmt.Sprintf("%s (cluster ID %s, from %s to %s)", s.store.URL(l.Folder), l.ClusterID, first(l), l.End()))
			continue
		}
		best := s.meant(l)
		choices = append(choices, fmt.Sprintf("%s (cluster ID %s, at %s)", s.store.URL(best.Name), l.ClusterID, backup.FormatTime(best.To.Time)))
	}
	return fmt.Errorf("%s is in several backups that may hold different data, as after a restore; give one of these as the source: %s", s.at, strings.Join(choices, ", "))
}
