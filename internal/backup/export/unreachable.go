package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// mostNamed is how many objects or ranges an error names.
const mostNamed = 3

// Unreachable is the error for a point that cannot be restored. It wraps the backup.Fault of each unusable object.
type Unreachable struct {
	// Nearest has the closest points before and after the one that was asked for, where there are any. Every
	// object that they need has been read and checked.
	Nearest []backup.Point
	// Cause says why the point cannot be restored.
	Cause string

	message string
	faults  []error
}

func (u *Unreachable) Error() string { return u.message }

// Unwrap returns the faults.
func (u *Unreachable) Unwrap() []error { return u.faults }

// unreachable explains why the candidates do not reach the point.
func (s *search) unreachable(ctx context.Context, candidates backup.Catalog) error {
	for _, l := range s.histories {
		if err := l.ListSegments(ctx, s.store, time.Time{}, time.Time{}); err != nil {
			return err
		}
	}
	u := &Unreachable{faults: slices.Clone(s.faults.errors)}
	causes := some(s.faults.messages(), "%d more objects cannot be used")
	if len(candidates) == 0 {
		causes = append([]string{s.outside()}, causes...)
	} else if l := candidates[0]; !s.isPlain(l) && chainTo(l, goalIn(l, s.at)) == nil {
		causes = append([]string{s.missing(l)}, causes...)
	}
	if err := s.readRevisions(ctx, &s.faults); err != nil {
		return err
	}

	// Revisions can be compared only within the history that was meant.
	among := slices.Concat(s.histories, s.plain)
	if s.at.Revision > 0 && len(candidates) > 0 {
		among = candidates
	}
	var nearest []string
	for _, after := range []bool{false, true} {
		l, point, err := s.nearest(ctx, among, after)
		if err != nil {
			return err
		}
		if l == nil {
			continue
		}
		u.Nearest, nearest = append(u.Nearest, point), append(nearest, point.String())
		if len(s.histories) > 1 && !s.isPlain(l) {
			nearest[len(nearest)-1] += " in " + s.store.URL(l.Folder)
		}
	}
	advice := []string{"no other point can be restored", "the nearest point that can be restored is ", "the nearest points that can be restored are "}[len(nearest)]
	u.Cause = strings.Join(causes, "; ")
	u.message = fmt.Sprintf("cannot restore %s: %s; %s%s", s.at, u.Cause, advice, strings.Join(nearest, " and "))
	return u
}

// some returns the first few messages, and counts the rest.
func some(messages []string, rest string) []string {
	if len(messages) <= mostNamed {
		return messages
	}
	return append(messages[:mostNamed], fmt.Sprintf(rest, len(messages)-mostNamed))
}

// outside names the ranges, when none of them has the point.
func (s *search) outside() string {
	var ranges []string
	for _, l := range slices.Backward(s.histories) {
		for _, r := range slices.Backward(l.Ranges()) {
			ranges = append(ranges, fmt.Sprintf("from %s to %s", r.From, r.To))
		}
		if len(l.Snapshots) == 0 && len(l.Segments) > 0 && len(s.histories) == 1 {
			return s.noSnapshot(l)
		}
	}
	if len(ranges) == 0 {
		return fmt.Sprintf("%s holds no changes, and no snapshot of just that point", s.url())
	}
	return fmt.Sprintf("it is outside the backups in %s, which reach %s", s.url(), strings.Join(some(ranges, "over %d more ranges"), ", and "))
}

// missing names what a history lacks between its snapshots and the point.
func (s *search) missing(l *backup.Listing) string {
	g := goalIn(l, s.at)
	for _, o := range slices.Backward(l.Snapshots) {
		if g.startsFrom(o) {
			reach := l.Reach(o)
			return cmp.Or(s.gapAfter(l, reach), fmt.Sprintf("%s holds no changes after %s", s.store.URL(l.Folder), reach))
		}
	}
	return s.noSnapshot(l)
}

// gapAfter names the gap between the end of a range and the next segment. It returns "" if no segment follows.
func (s *Source) gapAfter(l *backup.Listing, end backup.Point) string {
	for _, o := range l.Segments {
		if o.From.Revision > end.Revision {
			return fmt.Sprintf("revisions %d to %d are missing before %s", end.Revision+1, o.From.Revision, s.store.URL(o.Name))
		}
	}
	return ""
}

func (s *Source) noSnapshot(l *backup.Listing) string {
	return fmt.Sprintf("the snapshot before the changes in %s is missing, or is still being uploaded", s.store.URL(l.Folder))
}

// nearest returns the closest point on one side that can be restored, with its listing. It reads the point's
// chain to be sure. The listing is nil if there is no such point.
func (s *search) nearest(ctx context.Context, among backup.Catalog, after bool) (*backup.Listing, backup.Point, error) {
	order := func(a, b backup.Point) int {
		if s.at.Revision > 0 {
			return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.Time.Compare(b.Time))
		}
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Revision, b.Revision))
	}
	isAfter := func(p backup.Point) bool {
		return (s.at.Revision > 0 && p.Revision > s.at.Revision) || (!s.at.Time.IsZero() && p.Time.After(s.at.Time))
	}
	for {
		var in *backup.Listing
		var best backup.Point
		for _, l := range among {
			usable := s.faults.without(l)
			for _, o := range usable.Snapshots {
				p := o.To
				if !after {
					p = usable.Reach(o)
				}
				if isAfter(p) == after && (in == nil || (order(p, best) < 0) == after) {
					in, best = l, p
				}
			}
		}
		if in == nil {
			return nil, best, nil
		}
		c := chainTo(s.faults.without(in), goal(best))
		if c == nil {
			return nil, best, nil
		}
		if _, err := s.follow(ctx, in, c, mode{digestsOnly: s.how.digestsOnly}); !errors.Is(err, errFaults) {
			return in, best, err
		}
	}
}
