package restore

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// fullAbove is the share of its quota above which a database counts as full.
const fullAbove = 0.95

// ErrCorruptAlarm is the error with which a caller rejects a database that has a CORRUPT alarm. Only a person
// can tell which member the database is from.
var ErrCorruptAlarm = errors.New("the cluster had a CORRUPT alarm when the snapshot was taken, so it may hold a member's bad data")

// NewAdmins returns the users that a restore from this database adds.
func (m Member) NewAdmins(db *source.Database) []string {
	return slices.DeleteFunc(slices.Clone(m.Admins), func(name string) bool { return !db.Auth || slices.Contains(db.Users, name) })
}

// ready removes whatever would keep the new cluster from accepting writes from a restored database.
func ready(log *zap.Logger, path string, db *source.Database, member Member) (err error) {
	store := backend.NewDefaultBackend(log, path)
	defer func() { err = cmp.Or(err, store.Close()) }()

	tx := store.BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeDeleteBucket(schema.Alarm)
	tx.UnsafeCreateBucket(schema.Alarm)
	tx.Unlock()

	auth := schema.NewAuthBackend(log, store).BatchTx()
	auth.Lock()
	for _, name := range member.NewAdmins(db) {
		auth.UnsafePutUser(&authpb.User{Name: []byte(name), Roles: []string{"root"}, Options: &authpb.UserAddOptions{NoPassword: true}})
	}
	auth.Unlock()
	store.ForceCommit()

	isFull := func() bool { return member.Quota > 0 && float64(store.Size()) > fullAbove*float64(member.Quota) }
	// Far below the quota, neither the cause of a NOSPACE alarm nor replayed history is in the way.
	isBloated := (db.NoSpace || db.Replayed) && store.Size() >= member.Quota/2
	if member.KeepHistory || (!isFull() && !isBloated) {
		return nil
	}
	if err := shrink(log, store, filepath.Dir(path), member.Revision(db)); err != nil || !isFull() {
		return err
	}
	return fmt.Errorf("the snapshot's keys alone take %d MiB, so etcd would reject writes under its quota of %d MiB; raise %s to %d or more",
		store.Size()>>20, member.Quota>>20, etcdflags.Quota, (store.Size()>>20+1)<<21)
}

// shrink compacts and defragments the database. Nothing is lost, because the restore has marked all history
// as compacted. If this were left to etcd, the file would keep its size, and the first write would raise
// NOSPACE again.
func shrink(log *zap.Logger, store backend.Backend, dir string, revision int64) error {
	keys := mvcc.NewStore(log, store, &lease.FakeLessor{}, mvcc.StoreConfig{CompactionBatchLimit: 10_000, CompactionSleepInterval: time.Millisecond})
	// The store has already begun this compaction by itself, so the call only waits for it to end.
	done, err := keys.Compact(traceutil.TODO(), revision)
	if err == nil || errors.Is(err, mvcc.ErrCompacted) {
		<-done
		err = nil
	}
	if err := cmp.Or(err, keys.Close()); err != nil {
		return err
	}
	// Freed pages count as in use until the next transaction.
	store.ForceCommit()
	if err := fsutil.NeedRoomFor("a defragmented copy of the restored data", dir, store.SizeInUse()); err != nil {
		return err
	}
	return store.Defrag()
}
