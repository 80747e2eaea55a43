package export

import (
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// goal is a point within one history. It has every revision up to Revision. If Time is set, it also has every
// revision that was seen by then, and an object must show that the history reaches that time.
type goal backup.Point

// goalIn returns what a point means in a history. Unusable objects count too, so that their loss never gives an
// older state.
func goalIn(l *backup.Listing, at Point) goal {
	if at.isNewest() {
		return goal(l.End())
	}
	g := goal{Revision: at.Revision, Time: at.Time}
	for _, o := range slices.Concat(l.Snapshots, l.Segments) {
		for _, seen := range []backup.Point{o.From, o.To} {
			if !seen.Time.After(at.Time) {
				g.Revision = max(g.Revision, seen.Revision)
			}
		}
	}
	return g
}

// wants reports whether a revision is part of the goal.
func (g goal) wants(seen backup.Point) bool {
	return seen.Revision <= g.Revision || !seen.Time.After(g.Time)
}

// startsFrom reports whether a snapshot is at or before the goal.
func (g goal) startsFrom(snapshot backup.Object) bool {
	return snapshot.To.Revision <= g.Revision && (g.Time.IsZero() || !snapshot.To.Time.After(g.Time))
}

func (g goal) isReachedBy(p backup.Point) bool {
	return p.Revision >= g.Revision && !p.Time.Before(g.Time)
}

// chain is a snapshot, and the segments that lead from it to a goal.
type chain struct {
	goal     goal
	snapshot backup.Object
	// segments are in the order of their starts, and may overlap.
	segments []backup.Object
}

// chainTo returns the chain from the latest snapshot that reaches a goal, or nil.
func chainTo(l *backup.Listing, g goal) *chain {
	for _, snapshot := range slices.Backward(l.Snapshots) {
		if !g.startsFrom(snapshot) {
			continue
		}
		c, reach := &chain{goal: g, snapshot: snapshot}, snapshot.To
		for _, o := range l.Segments {
			if o.From.Revision > reach.Revision {
				break
			}
			hasRevisions := o.From.Revision < g.Revision && o.To.Revision > snapshot.To.Revision
			hasTimes := o.Follows(snapshot) && (o.From.Time.Before(g.Time) || reach.Time.Before(g.Time))
			if hasRevisions || hasTimes {
				c.segments = append(c.segments, o)
				reach = backup.Point{Revision: max(reach.Revision, o.To.Revision), Time: backup.Later(reach.Time, o.To.Time)}
			}
		}
		if g.isReachedBy(reach) {
			return c
		}
	}
	return nil
}

// silentSince returns the start of a silence that has the goal's time in it, or the zero time. A worker that watches
// uploads heartbeats, and one that has been away dates what it has missed by its return. applied is the time of the
// goal's revision.
func (c *chain) silentSince(applied time.Time) time.Time {
	since := c.snapshot.To.Time
	for _, o := range c.segments {
		for _, at := range []time.Time{o.From.Time, o.To.Time} {
			if !at.After(c.goal.Time) {
				since = backup.Later(since, at)
			}
		}
	}
	// Between the revisions of one segment, a pause is no sign of absence.
	if applied.After(since) || c.goal.Time.Sub(since) <= 2*backup.LongestSilence {
		return time.Time{}
	}
	return since
}
