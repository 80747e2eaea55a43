package source

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/pkg/v3/wait"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/etcdplan/etcdplan/internal/etcd/wal"
	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// withLog returns a member's database with every entry of the log beside it, in a copy. It returns the database
// itself if there is no log, or if the log adds nothing.
//
// The entries that the member does not know to be committed are applied too. A follower learns of commits late,
// so those entries may hold acknowledged writes.
func (d *Database) withLog(scratchDir string) (*Database, error) {
	snapDir := filepath.Dir(d.Path)
	if d.Sealed || filepath.Base(d.Path) != "db" {
		return d, nil
	}
	log, err := wal.ReadDir(filepath.Join(snapDir, "..", "wal"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return d, nil
	case errors.As(err, new(*fs.PathError)):
		return nil, err
	case err != nil:
		d.LogFault = err.Error()
		return d, nil //nolint:nilerr // the database is usable without its log
	}
	if d.LogFault = log.Damage; log.Index <= d.applied {
		return d, nil
	}

	base := d
	if received := newestReceived(snapDir, d.applied, log.Index); received != "" {
		// If that file is damaged, the log may still reach back to the member's own database.
		if sent := (&Database{Path: received}); sent.check() == nil {
			base = sent
		}
	}
	replayed := &Database{Path: filepath.Join(scratchDir, "replayed.db"), From: d.From, LogFault: d.LogFault}
	if err := copyDatabase(base, replayed.Path); err != nil {
		return nil, err
	}
	switch replayed.Applied, err = replay(replayed.Path, log, base.applied); {
	case errors.Is(err, wal.ErrGap):
		replayed.LogFault = err.Error()
	case err != nil:
		return nil, err
	}
	if err := cmp.Or(base.Unchanged(), replayed.check()); err != nil {
		return nil, err
	}
	// Two replays of one log give the same records, but not the same bytes.
	replayed.Digest, replayed.OneMeta = fmt.Sprintf("%s+%d", base.Digest, log.Index), base.OneMeta
	return replayed, nil
}

// newestReceived returns the newest database that a leader has sent to the member, and that etcd had yet to put
// in place of its own. It returns "" if there is none.
func newestReceived(snapDir string, applied, last uint64) (path string) {
	entries, _ := os.ReadDir(snapDir) // the member's own database has just been read from there
	for _, entry := range entries {
		name, isReceived := strings.CutSuffix(entry.Name(), ".snap.db")
		if index, err := strconv.ParseUint(name, 16, 64); isReceived && err == nil && applied < index && index <= last {
			path = filepath.Join(snapDir, entry.Name())
		}
	}
	return path
}

func copyDatabase(db *Database, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if err := fsutil.NeedRoomFor("a copy of the database, to apply its log", filepath.Dir(to), db.Size); err != nil {
		return err
	}
	file, err := os.Open(db.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return fsutil.WriteFile(to, file)
}

// replay applies the entries after an index to a database, with etcd's own code. It returns how many requests
// it applied. It leaves the member list alone, since a restore writes a new one.
func replay(path string, log wal.Log, after uint64) (requests int, err error) {
	// If the disk fails, or an entry is unknown to them, etcd's libraries panic or log a fatal entry.
	quiet := zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("could not apply entry %d of the member's log (%v); check the disk that holds %s, or give only the file member/snap/db, copied elsewhere", after+1, failure, path)
		}
	}()

	store := backend.NewDefaultBackend(quiet, path)
	leases := lease.NewLessor(quiet, store, nil, lease.LessorConfig{MinLeaseTTL: 1})
	keys := mvcc.NewStore(quiet, store, leases, mvcc.StoreConfig{})
	// The stores are not closed after a panic, because they may still hold their locks.
	closeAll := func() error {
		leases.Stop()
		return errors.Join(keys.Close(), store.Close())
	}
	alarms, err := v3alarm.NewAlarmStore(quiet, schema.NewAlarmBackend(quiet, store))
	if err != nil {
		return 0, errors.Join(err, closeAll())
	}
	noTokens, err := auth.NewTokenProvider(quiet, "", nil, 0)
	if err != nil {
		return 0, errors.Join(err, closeAll())
	}
	applier := &dataApplier{etcd: apply.NewUberApplier(apply.ApplierOptions{
		Logger: quiet, KV: keys, AlarmStore: alarms, Lessor: leases, Backend: store, QuotaBackendBytesCfg: -1,
		Cluster: membership.NewCluster(quiet), RaftStatus: noRaft{},
		AuthStore: auth.NewAuthStore(quiet, schema.NewAuthBackend(quiet, store), noTokens, 0),
	})}

	noClient := wait.New()
	err = log.Entries(after, func(entry *raftpb.Entry) error {
		if entry.GetType() == raftpb.EntryNormal && len(entry.GetData()) > 0 {
			// A request that fails here has failed on every member.
			apply.Apply(quiet, entry, applier, noClient, membership.ApplyBoth)
		}
		after++
		return nil
	})
	return applier.requests, cmp.Or(closeAll(), err)
}

// dataApplier applies the requests that change keys, leases, users and alarms. The other requests concern the
// cluster that a restore replaces.
type dataApplier struct {
	etcd     apply.UberApplier
	requests int
}

func (a *dataApplier) Apply(r *apply.InternalRaftRequestWrapper, should membership.ShouldApplyV3) *apply.Result {
	if r.ClusterVersionSet != nil || r.ClusterMemberAttrSet != nil || r.DowngradeInfoSet != nil || r.LeaseCheckpoint != nil || r.Authenticate != nil {
		return nil
	}
	a.requests++
	return a.etcd.Apply(r, should)
}

// noRaft fills the headers of responses that nobody reads.
type noRaft struct{}

func (noRaft) MemberID() types.ID     { return 0 }
func (noRaft) Leader() types.ID       { return 0 }
func (noRaft) CommittedIndex() uint64 { return 0 }
func (noRaft) AppliedIndex() uint64   { return 0 }
func (noRaft) Term() uint64           { return 0 }
