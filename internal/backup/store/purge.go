package store

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
)

// enoughLocks is the number of locked versions after which a purge skips the versions that are younger than all of
// those. A bucket locks each version for the same time, and may hold a very large number that are still locked.
const enoughLocks = 100

// Sweep chooses what a purge frees.
type Sweep struct {
	// Beginning is the beginning of the names.
	Beginning string
	// Version reports whether to delete a version that List does not show. The ID is empty for the record of a
	// deletion, which holds no data and is deleted only after all versions of its name.
	Version func(name, id string) bool
	// Upload reports whether to abort an unfinished upload. The time is zero if the store does not give it.
	Upload func(name string, began time.Time) bool
}

// Purge implements Store.
func (b *Bucket) Purge(ctx context.Context, folder string, expired func(name string) bool) error {
	beginning, err := namesIn(folder)
	if err != nil {
		return err
	}
	return b.Sweep(ctx, Sweep{
		Beginning: beginning,
		Version:   func(name, _ string) bool { return expired(name) },
		Upload:    func(name string, began time.Time) bool { return time.Since(began) > AbandonedAfter && expired(name) },
	})
}

// Sweep is Purge with a finer choice. A store that has no versions, or no unfinished uploads, has nothing to free.
func (b *Bucket) Sweep(ctx context.Context, sweep Sweep) error {
	versions, uploads := b.sweepVersions(ctx, sweep), b.sweepUploads(ctx, sweep)
	return cmp.Or(errorIf(!errors.Is(versions, errUnsupported), versions), errorIf(!errors.Is(uploads, errUnsupported), uploads))
}

func (b *Bucket) sweepVersions(ctx context.Context, sweep Sweep) error {
	s := versionSweeper{bucket: b, Sweep: sweep}
	// The versions of one key may lie on two pages.
	var ofKey []version
	for v, err := range pages(ctx, b, "list the versions of", func(page string) ([]version, string, error) {
		return b.driver.versions(ctx, b.at.Join(sweep.Beginning).Path, page)
	}) {
		if err == nil && len(ofKey) > 0 && v.key != ofKey[0].key {
			err, ofKey = s.free(ctx, ofKey), nil
		}
		if err != nil {
			return err
		}
		ofKey = append(ofKey, v)
	}
	return s.free(ctx, ofKey)
}

type versionSweeper struct {
	Sweep
	bucket       *Bucket
	locks        int
	youngestLock time.Time
}

// free deletes the chosen versions of one key. It deletes S3's records of deletion last, and only if no old version
// stays, because that version would otherwise become current again.
func (s *versionSweeper) free(ctx context.Context, versions []version) error {
	anyStays := false
	for _, isMarker := range []bool{false, true} {
		for _, v := range versions {
			if v.isMarker != isMarker || (isMarker && anyStays) {
				continue
			}
			gone, err := s.freeVersion(ctx, v)
			if err != nil {
				return err
			}
			anyStays = anyStays || !gone
		}
	}
	return nil
}

func (s *versionSweeper) freeVersion(ctx context.Context, v version) (gone bool, err error) {
	name, isUnder := s.bucket.nameOf(v.key)
	id := v.id
	if v.isMarker {
		id = ""
	} else if v.isCurrent || (s.locks >= enoughLocks && v.created.After(s.youngestLock)) {
		return false, nil
	}
	if v.id == "" || !isUnder || !strings.HasPrefix(name, s.Beginning) || !s.Version(name, id) {
		return false, nil
	}
	err = s.bucket.remove(ctx, "delete old versions of", v.key, v.id)
	if !errors.Is(err, ErrLocked) {
		return err == nil, err
	}
	if s.locks++; v.created.After(s.youngestLock) {
		s.youngestLock = v.created
	}
	return false, nil
}

func (b *Bucket) sweepUploads(ctx context.Context, sweep Sweep) error {
	for u, err := range pages(ctx, b, "list unfinished", func(page string) ([]unfinished, string, error) { return b.driver.unfinished(ctx, page) }) {
		if err != nil {
			return err
		}
		if name, isUnder := b.nameOf(u.key); !isUnder || !strings.HasPrefix(name, sweep.Beginning) || !sweep.Upload(name, u.began) {
			continue
		}
		if err := b.retry(ctx, func() error { return u.abort(ctx) }); err != nil && !b.means(err, ErrNotFound) {
			return b.explain(ctx, "abort unfinished", u.key, err)
		}
	}
	return nil
}
