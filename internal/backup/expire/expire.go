// Package expire deletes the backups of one cluster that its retention no longer needs.
//
// It stores nothing, and each run decides afresh. So it may be killed at any instant, and may run beside
// another worker.
package expire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
)

const (
	// quietFor is how long a history must have ended before it loses its last snapshot, however short the
	// retention is. Until then, another worker may still add to it.
	quietFor = time.Hour
	// mostLocked is how many locked segments make a run leave the rest of their hour for later.
	mostLocked = 16
	deleters   = 8
)

// Policy says what to keep.
type Policy struct {
	BackupID  string
	Retention time.Duration
	// Current is the name of the history that the caller writes, or is empty. It never loses its last snapshot.
	Current string
	// Purge also frees the versions of expired objects, and abandoned uploads. That lists every version in the
	// cluster's folder, so about once an hour is enough.
	Purge bool
	// Checked remembers which snapshots have read back intact, if the caller gives each run the same map. Without
	// it, every run downloads a snapshot for as long as an older one is locked.
	Checked map[string]bool
}

// Result says what a run has done.
type Result struct {
	Deleted int
	// Locked counts the expired objects that the store still protects. A later run tries them again.
	Locked int
	// Earliest is the time of the earliest snapshot that the run has meant to keep.
	Earliest time.Time
}

// Run deletes what is not needed to restore any time within the retention. It keeps the last chain that can be
// restored, however old. The store is the bucket's prefix.
func Run(ctx context.Context, s store.Store, policy Policy, now time.Time) (Result, error) {
	if policy.BackupID == "" || policy.Retention <= 0 {
		return Result{}, errors.New("retention needs a backup ID and a positive duration")
	}
	catalog, err := backup.ReadCatalog(ctx, s, policy.BackupID)
	if err != nil {
		return Result{}, err
	}
	if policy.Checked == nil {
		policy.Checked = map[string]bool{}
	}
	r := &run{Policy: policy, store: s, cutoff: now.Add(-policy.Retention), ended: now.Add(-max(policy.Retention, quietFor)), limits: map[string]limit{}}
	if err := r.decide(ctx, catalog); err != nil {
		return Result{}, err
	}
	var result Result
	for _, l := range catalog {
		// One history's failure does not keep the others from expiring.
		err = cmp.Or(err, r.delete(ctx, l))
		l.Snapshots = slices.DeleteFunc(l.Snapshots, r.limits[l.Name].expires)
	}
	maps.DeleteFunc(policy.Checked, func(name string, _ bool) bool { return r.expired(name) })
	if policy.Purge {
		err = cmp.Or(err, s.Purge(ctx, policy.BackupID, r.expired))
	}
	result.Deleted, result.Locked, result.Earliest = int(r.deleted.Load()), int(r.locked.Load()), catalog.Earliest()
	return result, err
}

type run struct {
	Policy
	store store.Store
	// Every time from cutoff on must stay restorable. A history that has nothing since ended is over.
	cutoff, ended time.Time
	// limits has an entry for each history that is listed.
	limits          map[string]limit
	deleted, locked atomic.Int64
}

// limit says which objects of a history expire. With the zero limit, none does.
type limit struct {
	// base is the oldest snapshot that stays, if the history stays.
	base *backup.Object
	// before is set if the history is over. An object that arrives after the listing is later, and stays.
	before time.Time
}

func (l limit) expires(o backup.Object) bool {
	if l.base == nil {
		return o.To.Time.Before(l.before)
	}
	return o.Name != l.base.Name && !o.Follows(*l.base) && (o.IsSnapshot || o.To.Time.Before(l.base.To.Time))
}

// expired is the test for Purge. The versions of an object that somebody has deleted too early stay.
func (r *run) expired(name string) bool {
	rest, isOurs := strings.CutPrefix(name, r.BackupID+"/")
	folder, rest, _ := strings.Cut(rest, "/")
	h, isHistory := backup.ParseHistory(path.Join(r.BackupID, folder))
	o, isObject := h.ParseObject(rest)
	if !isOurs || !isHistory || !isObject || h.Owner != backup.Owner(r.BackupID) {
		return false
	}
	if l, listed := r.limits[h.Name]; listed {
		return l.expires(o)
	}
	// If no snapshot is left at all, the deleted versions are the last backup.
	return len(r.limits) > 0 && o.To.Time.Before(r.ended)
}

// decide fills the limits. A snapshot makes older ones expire only if it reads back intact, which costs one
// download for each snapshot that expires.
func (r *run) decide(ctx context.Context, catalog backup.Catalog) error {
	if !slices.ContainsFunc(catalog, func(l *backup.Listing) bool { return len(l.Snapshots) > 0 }) {
		return nil
	}
	over := map[*backup.Listing]bool{}
	for _, l := range catalog {
		var err error
		if over[l], err = r.isOver(ctx, l); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(catalog, func(l *backup.Listing) bool { return over[l] }) {
		last, err := r.lastRestorable(ctx, catalog)
		if err != nil {
			return err
		}
		for _, l := range catalog {
			over[l] = over[l] && last != nil && l != last
		}
	}
	for _, l := range catalog {
		if over[l] {
			r.limits[l.Name] = limit{before: r.ended}
			continue
		}
		base, err := r.base(ctx, l)
		if err != nil {
			return err
		}
		r.limits[l.Name] = limit{base: base}
	}
	return nil
}

func (r *run) isOver(ctx context.Context, l *backup.Listing) (bool, error) {
	if l.Name == r.Current || (len(l.Hours) > 0 && !l.Hours[len(l.Hours)-1].Before(r.ended)) {
		return false, nil
	}
	err := l.ListEnd(ctx, r.store)
	return l.End().Time.Before(r.ended), err
}

// lastRestorable returns the history that ends last among those with an intact snapshot, or nil.
func (r *run) lastRestorable(ctx context.Context, catalog backup.Catalog) (*backup.Listing, error) {
	for catalog = slices.Clone(catalog); ; {
		newest, err := catalog.Newest(ctx, r.store)
		if newest == nil || len(catalog) == 1 {
			return newest, err // the only history stays, whatever its state
		}
		for _, o := range slices.Backward(newest.Snapshots) {
			if intact, err := r.isIntact(ctx, newest, o); intact || err != nil {
				return newest, err
			}
		}
		catalog = slices.DeleteFunc(catalog, func(l *backup.Listing) bool { return l == newest })
	}
}

// base returns the newest intact snapshot from which the cutoff can be reached, or else the oldest snapshot. It
// returns nil if nothing may expire.
func (r *run) base(ctx context.Context, l *backup.Listing) (*backup.Object, error) {
	for i, o := range slices.Backward(l.Snapshots) {
		if o.To.Time.After(r.cutoff) {
			continue
		}
		if i == 0 {
			return &o, nil
		}
		if intact, err := r.isIntact(ctx, l, o); intact || err != nil {
			return &o, err
		}
	}
	return nil, nil
}

func (r *run) isIntact(ctx context.Context, l *backup.Listing, o backup.Object) (bool, error) {
	if intact, known := r.Checked[o.Name]; known {
		return intact, nil
	}
	_, err := backup.Check(ctx, r.store, l.History, o)
	if err != nil && !backup.IsFault(err) {
		return false, err
	}
	r.Checked[o.Name] = err == nil
	return r.Checked[o.Name], nil
}

// delete deletes a history's expired snapshots, and then its expired segments. Segments with no snapshot before
// them are not listed as restorable, so a run that is killed leaves nothing that only looks whole.
func (r *run) delete(ctx context.Context, l *backup.Listing) error {
	limit := r.limits[l.Name]
	for _, o := range l.Snapshots {
		if limit.expires(o) {
			if _, err := r.deleteObject(ctx, o); err != nil {
				return err
			}
		}
	}
	until := limit.before
	if limit.base != nil {
		until = limit.base.To.Time
	}
	for _, hour := range l.Hours {
		if !hour.Before(until) {
			break
		}
		l.Segments = slices.DeleteFunc(l.Segments, func(o backup.Object) bool { return o.To.Time.Before(hour) })
		if err := l.ListSegments(ctx, r.store, hour, hour); err != nil {
			return err
		}
		expired := slices.DeleteFunc(slices.Clone(l.Segments), func(o backup.Object) bool {
			return !o.To.Time.Before(hour.Add(time.Hour)) || !limit.expires(o)
		})
		if err := r.deleteSegments(ctx, expired); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) deleteSegments(ctx context.Context, segments []backup.Object) error {
	var locked atomic.Int64
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(deleters)
	for _, o := range segments {
		if locked.Load() >= mostLocked || running.Err() != nil {
			break
		}
		group.Go(func() error {
			isLocked, err := r.deleteObject(running, o)
			if isLocked {
				locked.Add(1)
			}
			return err
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func (r *run) deleteObject(ctx context.Context, o backup.Object) (isLocked bool, err error) {
	switch err := r.store.Delete(ctx, o.Name); {
	case errors.Is(err, store.ErrLocked):
		r.locked.Add(1)
		return true, nil
	case err != nil:
		return false, fmt.Errorf("cannot delete an expired backup: %w", err)
	}
	r.deleted.Add(1)
	return false, nil
}
