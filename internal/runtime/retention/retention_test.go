package retention_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

const day = 24 * time.Hour

// host has files, a clock, and a cluster of the members a1 to a3 at revision 100.
type host struct {
	retention.Host
	t        *testing.T
	now      time.Time
	sweeper  retention.Sweeper
	clocks   retention.Clocks
	kept     []string
	statuses map[string]cluster.EndpointStatus
}

func newHost(t *testing.T, memberID string) *host {
	dir := t.TempDir()
	h := &host{t: t, now: time.Now(), statuses: map[string]cluster.EndpointStatus{}, Host: retention.Host{
		RemovedPrefix: filepath.Join(dir, "removed-"), SnapshotsDir: filepath.Join(dir, "snapshots"), MemberID: memberID, ClientURL: "own",
	}}
	h.clocks.Begin(h.now.Add(-100 * day))
	peers := []v1.Peer{{ID: "a1", ClientURL: "m1"}, {ID: "a2", ClientURL: "m2"}, {ID: "a3", ClientURL: "m3"}}
	for _, peer := range peers {
		h.statuses[peer.ClientURL] = cluster.EndpointStatus{ClusterID: "c1", MemberID: peer.ID, HasQuorum: true, Members: peers, Revision: 100}
	}
	return h
}

func (h *host) database(path string, revision uint64) {
	must.Check(h.t, os.MkdirAll(filepath.Dir(path), 0o700))
	db := must.Have(bolt.Open(path, 0o600, &bolt.Options{NoSync: true}))(h.t)
	must.Check(h.t, errors.Join(db.Update(func(tx *bolt.Tx) error {
		keys := must.Have(tx.CreateBucket([]byte("key")))(h.t)
		if revision == 0 {
			return nil
		}
		return keys.Put(append(binary.BigEndian.AppendUint64(nil, revision), "_\x00\x00\x00\x00\x00\x00\x00\x00"...), nil)
	}), db.Close()))
}

func (h *host) removed(age time.Duration, revision uint64) string {
	path := fmt.Sprintf("%sb%d-%d", h.RemovedPrefix, revision, h.now.Add(-age).Unix())
	h.database(filepath.Join(path, "snap", "db"), revision)
	h.log(path, 0xc1)
	return path
}

// log writes a raft log with etcd's own package, and keeps only a file that is not its first.
func (h *host) log(memberDir string, clusterID uint64) {
	dir := filepath.Join(memberDir, "wal")
	must.Check(h.t, os.RemoveAll(dir))
	wal.SegmentSizeBytes = 1
	firstTerm := wal.MustUnmarshalState([]byte{0x08, 0x01})
	log := must.Have(wal.Create(zap.NewNop(), dir, must.Have(proto.Marshal(&etcdserverpb.Metadata{ClusterID: &clusterID}))(h.t)))(h.t)
	must.Check(h.t, errors.Join(log.Save(firstTerm, nil), log.Close(), os.Remove(filepath.Join(dir, "0000000000000000-0000000000000000.wal"))))
}

func (h *host) snapshot(age time.Duration, revision uint64) string {
	path := filepath.Join(h.SnapshotsDir, snapshot.Name("c1", h.now.Add(-age)))
	h.database(path, revision)
	must.Check(h.t, os.Chtimes(path, time.Time{}, h.now.Add(-age)))
	return path
}

// sweepFor lets time pass, and expects just these to go meanwhile.
func (h *host) sweepFor(d time.Duration, want ...string) {
	h.t.Helper()
	var deleted []string
	for end := h.now.Add(d); !h.now.After(end); h.now = h.now.Add(retention.Settle / 2) {
		swept, err := h.sweeper.Sweep(h.statuses, h.Host, &h.clocks, h.now)
		if deleted, h.kept = append(deleted, swept.Deleted...), swept.Kept; len(h.kept) == 0 {
			must.Check(h.t, err)
		}
	}
	slices.Sort(want)
	if slices.Sort(deleted); !slices.Equal(deleted, want) {
		h.t.Errorf("deleted %q, want %q", deleted, want)
	}
	for _, path := range want {
		if _, err := os.Stat(path); err == nil {
			h.t.Errorf("%s is still there", path)
		}
	}
}

func TestRemovedMembersAreBoundedByCountAndAge(t *testing.T) {
	h := newHost(t, "a1")
	voter, first, second, third := h.removed(3*day, 90), h.removed(3*time.Hour, 0), h.removed(2*time.Hour, 0), h.removed(time.Hour, 0)
	h.snapshot(300*day, 10)
	h.sweepFor(0, first, second)
	h.sweepFor(3 * day)
	h.sweepFor(2*day, voter)
	h.sweepFor(3*day, third)
}

func TestCopiesFromBeforeRetentionGetAWholeAge(t *testing.T) {
	h := newHost(t, "a1")
	h.clocks = retention.Clocks{}
	copies := []string{h.removed(300*day, 1), h.removed(200*day, 2), h.removed(100*day, 3), h.removed(time.Minute, 4)}
	h.sweepFor(retention.Age - retention.Settle)
	h.sweepFor(2*retention.Settle, copies...)
}

func TestSnapshotsExpireAnAgeAfterTheHostHasLeft(t *testing.T) {
	h := newHost(t, "")
	saved := h.snapshot(300*day, 10)
	h.sweepFor(retention.Age - retention.Settle)
	h.MemberID = "a1"
	h.sweepFor(day)

	h.MemberID = ""
	h.sweepFor(retention.Age - retention.Settle)
	h.sweepFor(2*retention.Settle, saved)
}

func TestAnotherClustersCopiesAndDamagedOnesAreLeftToAPerson(t *testing.T) {
	h := newHost(t, "")
	former, damaged, logless := h.removed(30*day, 1), h.removed(30*day, 2), h.removed(30*day, 3)
	saved := filepath.Join(h.SnapshotsDir, snapshot.Name("c0", h.now))
	h.database(saved, 4)
	h.log(former, 0xc0)
	must.Check(t, errors.Join(os.WriteFile(filepath.Join(damaged, "snap", "db"), []byte("x"), 0o600), os.RemoveAll(filepath.Join(logless, "wal"))))
	if h.sweepFor(2 * retention.Age); !slices.Equal(h.kept, []string{former, damaged, logless, saved}) {
		t.Errorf("it reports %q", h.kept)
	}
}

func TestNothingGoesWhileTheClusterMayNeedIt(t *testing.T) {
	for name, spoil := range map[string]func(*cluster.EndpointStatus){
		"a voter is down":           func(a *cluster.EndpointStatus) { *a = cluster.EndpointStatus{Error: "does not answer"} },
		"a voter has no quorum":     func(a *cluster.EndpointStatus) { a.HasQuorum = false },
		"an alarm is raised":        func(a *cluster.EndpointStatus) { a.Alarms = []cluster.Alarm{{Kind: cluster.AlarmCorrupt}} },
		"a voter is in another one": func(a *cluster.EndpointStatus) { a.ClusterID = "c2" },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, "")
			h.clocks.LeftAt = h.now.Add(-30 * day)
			copies := []string{h.removed(30*day, 1), h.removed(30*day, 2), h.removed(30*day, 3), h.snapshot(30*day, 4)}
			sound, spoilt := h.statuses["m2"], h.statuses["m2"]
			spoil(&spoilt)
			h.statuses["m2"] = spoilt
			h.sweepFor(day)

			h.statuses["m2"] = sound
			h.sweepFor(0, copies[0])
			h.sweepFor(retention.Settle, copies[1:]...)
		})
	}
	t.Run("nobody answers", func(t *testing.T) {
		h := newHost(t, "")
		h.snapshot(30*day, 4)
		h.statuses = nil
		h.sweepFor(2 * retention.Age)
	})
	t.Run("the cluster has gone back", func(t *testing.T) {
		h := newHost(t, "")
		for revision := range uint64(4) {
			h.removed(30*day, 600+revision)
		}
		h.snapshot(30*day, 101)
		h.sweepFor(2 * retention.Age)
	})
}

func TestWhatAPersonOrARestoreKeepsStays(t *testing.T) {
	h := newHost(t, "")
	dir := filepath.Dir(h.RemovedPrefix)
	for _, name := range []string{"before-restore-20200101T000000.000Z/db", "removed-b1-1500000000.keep/db", "removed-by-hand/db", "member/db", "snapshots/mine.db"} {
		h.database(filepath.Join(dir, name), 1)
	}
	must.Check(t, os.Symlink(filepath.Join(dir, "member"), h.RemovedPrefix+"b2-1500000000"))
	h.sweepFor(2 * retention.Age)
}
