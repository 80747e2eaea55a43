package export

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// errFaults means that a chain has turned out to have unusable objects, so that another must be found.
var errFaults = errors.New("the chain has objects that cannot be used")

// search looks for a way to one point, around the objects that it finds unusable.
type search struct {
	*Source
	at     Point
	how    mode
	faults faults
	// intact has the snapshots that have been read to their ends, by name.
	intact map[string]intact
}

func (s *search) run(ctx context.Context) (Result, error) {
	candidates, err := s.choose(ctx)
	if err != nil {
		return Result{}, err
	}
	for _, l := range candidates {
		if err := s.listNear(ctx, l); err != nil {
			return Result{}, err
		}
		result, found, err := s.reach(ctx, l)
		if err != nil {
			return Result{}, err
		}
		if found {
			result.Damaged = s.faults.messages()
			if slices.ContainsFunc(l.Snapshots, s.faults.has) {
				result.Notes = append(result.Notes, fmt.Sprintf("the same point was reached from %s", result.Snapshot))
			}
			return result, nil
		}
	}
	return Result{}, s.unreachable(ctx, candidates)
}

// listNear lists the segments that most likely lead to the point. If they do not, reach lists the rest.
func (s *search) listNear(ctx context.Context, l *backup.Listing) error {
	var from, to time.Time
	for _, o := range l.Snapshots {
		if s.at.isNewest() || o.To.Revision <= s.at.Revision || !o.To.Time.After(s.at.Time) {
			from = o.To.Time
		} else if to.IsZero() {
			to = o.To.Time
		}
	}
	if !s.at.Time.IsZero() {
		to = s.at.Time
	}
	// The watch may be a little ahead of a snapshot, or behind it.
	const margin = 10 * time.Minute
	if !to.IsZero() {
		// The segment that reaches the time may end hours later, if the worker was away.
		next, _ := slices.BinarySearchFunc(l.Hours, to, time.Time.Compare)
		if to = to.Add(margin); next < len(l.Hours) {
			to = backup.Later(to, l.Hours[next])
		}
	}
	return l.ListSegments(ctx, s.store, from.Add(-margin), to)
}

// reach tries the chains to the point until one works.
func (s *search) reach(ctx context.Context, l *backup.Listing) (result Result, found bool, err error) {
	for listedAll := false; ; listedAll = true {
		g := goalIn(l, s.at)
		if s.isPlain(l) {
			g = goal(s.meant(l).To)
		}
		c := chainTo(s.faults.without(l), g)
		if c == nil && listedAll {
			return Result{}, false, nil
		}
		if c != nil {
			if result, err = s.follow(ctx, l, c, s.how); !errors.Is(err, errFaults) {
				return result, err == nil, err
			}
		}
		if err := l.ListSegments(ctx, s.store, time.Time{}, time.Time{}); err != nil {
			return Result{}, false, err
		}
	}
}

// follow reads a chain. If it finds unusable objects, it adds them to the faults, and returns errFaults.
func (s *search) follow(ctx context.Context, l *backup.Listing, c *chain, how mode) (Result, error) {
	if !s.isPlain(l) {
		return s.replay(ctx, l.History, c, how)
	}
	result, err := s.exportPlain(ctx, c.snapshot, how.out)
	if backup.IsFault(err) {
		s.faults.add(c.snapshot, s.store.URL(c.snapshot.Name), err)
		return Result{}, errFaults
	}
	return result, err
}
