package worker

import (
	"errors"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/test/must"
)

// hashed is an export, with the newest hash that it can be compared with.
type hashed struct {
	file string
	hash backup.Hash
}

// awaitHash waits until the newest point has a hash at a revision. The kind "" is any kind.
func (e *env) awaitHash(revision int64, kind backup.HashKind) (found hashed) {
	e.t.Helper()
	e.awaitSnapshots(1)
	segments := -1
	eventually(e.t, "the bucket has the source's hash", func() bool {
		if now := len(e.objects(false)); now != segments {
			segments = now
			if result, file := e.exportNewest(); result.Hash != nil {
				found = hashed{file, *result.Hash}
			}
		}
		return found.hash.Revision == revision
	})
	if kind != "" {
		must.Equal(e.t, found.hash.Kind, kind)
	}
	return found
}

// compareHash starts etcd on an export, and checks that only the recorded hash matches it.
func (e *env) compareHash(version string, h hashed) {
	e.t.Helper()
	restored := serve(e.t, version, h.file)
	defer restored.Members[0].Process.Stop(0)
	compare := func(hash backup.Hash) error {
		return worker.CompareHash(e.t.Context(), restored.TLS, restored.Members[0].ClientURL, hash)
	}
	must.Check(e.t, compare(h.hash))
	other, future := h.hash, h.hash
	other.Sum, future.Revision = other.Sum+1, future.Revision+1000
	if err := compare(other); !errors.Is(err, worker.ErrHashDiffers) {
		e.t.Errorf("another sum gives %v", err)
	}
	if err := compare(future); !errors.Is(err, worker.ErrNotComparable) {
		e.t.Errorf("a later revision gives %v", err)
	}
}

func TestASmallDatabaseIsHashedByEtcd(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		e := newEnv(t, version, 1)
		e.limits.Hash = 500 * time.Millisecond
		revision := e.putMany(5)
		e.start()
		e.awaitHash(revision, backup.HashKV)

		// The next hash is of replayed changes, with a compaction among them.
		e.putMany(3)
		compaction := must.Have(e.Client.Delete(t.Context(), "/key/4"))(t).Header.Revision
		revision = e.putMany(2)
		e.awaitCurrent()
		must.Have(e.Client.Compact(t.Context(), compaction, clientv3.WithCompactPhysical()))(t)
		latest := e.awaitHash(e.Put("/last"), backup.HashKV)
		must.Equal(t, []int64{latest.hash.Compaction, latest.hash.Revision}, []int64{compaction, revision + 1})
		e.compareHash(version, latest)
	})
}

func TestALargeDatabaseNeverStopsForAHash(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		e := newEnv(t, version, 1)
		e.limits.SmallDatabase = 1
		lease := must.Have(e.Client.Grant(t.Context(), 1000))(t)
		e.putMany(150)
		revision := e.Put("/leased", clientv3.WithLease(lease.ID))
		e.start()
		e.compareHash(version, e.awaitHash(revision, backup.HashPages))

		// The second compaction's hash depends on the first compaction.
		var cached hashed
		for range 2 {
			revision = e.putMany(3)
			e.putMany(1)
			e.awaitCurrent()
			must.Have(e.Client.Compact(t.Context(), revision, clientv3.WithCompactPhysical()))(t)
			cached = e.awaitHash(revision, backup.HashKV)
		}
		e.compareHash(version, cached)
		must.Equal(t, e.metric(e.Members[0], "etcd_mvcc_hash_rev_duration_seconds_count"), 0)
	})
}

func TestASnapshotAtACompactionGetsAHash(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v36, 1)
	e.limits.Grace = fullGrace
	e.start()
	e.awaitHash(1, backup.HashPages)
	revision := e.putMany(3)
	e.awaitCurrent()
	must.Have(e.Client.Compact(t.Context(), revision, clientv3.WithCompactPhysical()))(t)
	e.awaitHash(revision, backup.HashKV)

	// The new snapshot lacks the rows that etcd's own hash of that revision covers.
	e.request("now")
	e.compareHash(v36, e.awaitHash(revision, backup.HashPages))
}
