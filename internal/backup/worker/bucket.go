package worker

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// requestTimeout bounds a few small requests. It lets a Store finish its own retries, and so name the cause.
	requestTimeout = 25 * time.Second
	// slowestBucket is the lowest rate, in bytes a second, that an upload or a download may have.
	slowestBucket = 100 << 10

	// checkFolder is in the cluster's folder, and briefly holds an object that shows whether the bucket takes writes.
	checkFolder = "check"
	// idleWriteChecks is how many checks pass between two writes, if no changes are uploaded.
	idleWriteChecks = 40
)

var errTimeout = errors.New("the bucket does not answer in time; check its URL, and the network that leads to it")

// timeoutFor returns the time that the transfer of an object may take.
func timeoutFor(bytes int64) time.Duration {
	return requestTimeout + time.Duration(bytes/slowestBucket)*time.Second
}

// within gives the use of a bucket a deadline.
func within(ctx context.Context, timeout time.Duration, use func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := use(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errTimeout
	}
	return err
}

// withBucket opens the bucket with the current credentials, for one use.
func (s *session) withBucket(ctx context.Context, timeout time.Duration, use func(context.Context, store.Store) error) error {
	return within(ctx, timeout, func(ctx context.Context) error {
		bucket, err := s.Open(ctx, s.settings().URL)
		if err != nil {
			return err
		}
		defer bucket.Close()
		return use(ctx, bucket)
	})
}

// withoutName replaces an object's name in an error, since the next attempt is for another object.
func withoutName(err error, object backup.Object, backupID string) error {
	if err == nil || object.Name == "" {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), object.Name, backupID+"/"))
}

// keepChecking finds a wrong Secret, URL or permission, and a backup that someone has deleted.
func (s *session) keepChecking(ctx context.Context) {
	// written is the generation of the settings with which the bucket last took a write.
	for checks, written := 0, -1; ctx.Err() == nil; checks++ {
		began, generation := time.Now(), get(s, &s.generation)
		write := written != generation || (!s.settings().continuous() && checks%idleWriteChecks == 0)
		err := s.withBucket(ctx, requestTimeout, func(ctx context.Context, bucket store.Store) error { return s.check(ctx, bucket, write) })
		pause := s.Limits.Check
		if written = generation; s.problems.note(ctx, checking, began, err) {
			s.locked(func() { s.writable = true })
		} else if pause = s.Limits.retry(); write {
			written = -1
		}
		for due := time.Now().Add(pause); time.Now().Before(due) && get(s, &s.generation) == generation && ctx.Err() == nil; {
			sleep.For(ctx, pollInterval)
		}
	}
}

func (s *session) check(ctx context.Context, bucket store.Store, write bool) error {
	backupID := s.settings().BackupID
	for _, err := range bucket.List(ctx, path.Join(backupID, checkFolder)) {
		if err != nil {
			return err
		}
	}
	if write {
		if err := s.checkWrite(ctx, bucket, path.Join(backupID, checkFolder, "write")); err != nil {
			return err
		}
	}

	before := get(s, &s.held)
	for _, object := range []backup.Object{before.snapshot, before.last} {
		if object.Name == "" {
			continue
		}
		if _, err := bucket.Stat(ctx, object.Name); errors.Is(err, store.ErrNotFound) {
			s.Log.Info("an object of the latest backup has been deleted", "object", bucket.URL(object.Name))
			s.lose(before)
			return nil
		} else if err != nil {
			return withoutName(err, object, backupID)
		}
	}
	return nil
}

func (s *session) checkWrite(ctx context.Context, bucket store.Store, name string) error {
	// A store checks the permission before it looks for the name, so an object that exists is a success too.
	if err := bucket.Put(ctx, name, strings.NewReader("etcdplan checks that it may write here.\n")); err != nil && !errors.Is(err, store.ErrExists) {
		return err
	}
	if _, err := bucket.Stat(ctx, name); err != nil && !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("cannot read what was just written: %w", err)
	}
	// Backups need no deletion, and retention reports it if the bucket allows none.
	if bucket.Delete(ctx, name) == nil {
		_ = bucket.Purge(ctx, path.Dir(name), func(other string) bool { return other == name })
	}
	return nil
}

// lose forgets a chain that is no longer in the bucket, unless a newer snapshot has replaced it meanwhile.
func (s *session) lose(lost held) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held.snapshot.Name == lost.snapshot.Name {
		s.restart()
		s.held, s.earliest = held{}, time.Time{}
	}
}
