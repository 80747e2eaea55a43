package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/expire"
	"github.com/etcdplan/etcdplan/internal/backup/store"
)

const (
	// expireTimeout bounds one run of retention. The next run goes on with what is left.
	expireTimeout = 30 * time.Minute
	// purgeEvery says which runs also free old versions, which takes a listing of the whole folder.
	purgeEvery = 12
	// expiriesPerRetention is how often retention runs within a short retention.
	expiriesPerRetention = 10
	// recheckEvery says after how many runs a snapshot that has read back intact is read again, if it matters.
	recheckEvery = 24 * purgeEvery
)

// keepExpiring deletes old backups, but only while the newest chain is known to be whole.
func (s *session) keepExpiring(ctx context.Context) {
	checked := map[string]bool{}
	for runs := 0; s.awaitExpiry(ctx); runs++ {
		if runs%recheckEvery == 0 {
			clear(checked)
		}
		// A run after a failure purges too, since the failure may have been in that.
		purge := runs%purgeEvery == 0 || get(s, &s.retentionError) != ""
		err := s.withBucket(ctx, expireTimeout, func(ctx context.Context, bucket store.Store) error { return s.expire(ctx, bucket, purge, checked) })
		if ctx.Err() != nil {
			return
		}
		message := ""
		if err != nil {
			message = err.Error()
			s.Log.Error(err, "cannot delete old backups")
		}
		s.locked(func() { s.retentionError = message })
	}
}

// awaitExpiry waits for the next run, and reports whether the context has lasted that long. Even the first run waits,
// so that the controller has the time to suspend retention for a worker whose clock is wrong.
func (s *session) awaitExpiry(ctx context.Context) bool {
	hasChain := func() bool { return !get(s, &s.held).currentAt.IsZero() }
	await(ctx, hasChain)
	began := time.Now()
	return await(ctx, func() bool { return time.Since(began) >= s.expirePeriod() && hasChain() })
}

// expirePeriod returns the time between two runs of retention, which is shorter for a short retention.
func (s *session) expirePeriod() time.Duration {
	return min(s.Limits.Expire, max(s.settings().Retention/expiriesPerRetention, s.Limits.Check))
}

func (s *session) expire(ctx context.Context, bucket store.Store, purge bool, checked map[string]bool) error {
	before := get(s, &s.held)
	catalog, err := backup.ReadCatalog(ctx, bucket, s.settings().BackupID)
	if err != nil {
		return err
	}
	if whole, err := isWhole(ctx, bucket, catalog, before); err != nil {
		return err
	} else if !whole {
		s.Log.Info("objects of the latest backup have been deleted", "snapshot", before.location)
		s.locked(func() { s.held.holed = s.held.holed || s.held.snapshot.Name == before.snapshot.Name })
		return nil
	}

	earliest := catalog.Earliest()
	if config := s.settings(); !config.KeepAll {
		var result expire.Result
		policy := expire.Policy{BackupID: config.BackupID, Retention: config.Retention, Current: before.history.Name, Purge: purge, Checked: checked}
		result, err = expire.Run(ctx, bucket, policy, time.Now())
		if earliest = cmp.Or(result.Earliest, earliest); result.Deleted > 0 {
			s.Log.Info("deleted old backups", "objects", result.Deleted, "stillLocked", result.Locked)
		}
	}
	s.locked(func() { s.earliest = earliest })
	return err
}

// isWhole reports whether the bucket still has every segment of a chain.
func isWhole(ctx context.Context, bucket store.Store, catalog backup.Catalog, chain held) (bool, error) {
	for _, listing := range catalog {
		if listing.Name == chain.history.Name {
			err := listing.ListSegments(ctx, bucket, chain.snapshot.To.Time.Add(-time.Hour), time.Time{})
			return listing.Reach(chain.snapshot).Revision >= chain.revision, err
		}
	}
	return false, nil
}
