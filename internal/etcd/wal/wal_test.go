package wal_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/etcd/wal"
	"github.com/etcdplan/etcdplan/test/must"
)

// writeLog writes records with etcd's own writer. "2/5" is entry 5 of term 2, and "s2/5" is a snapshot there.
func writeLog(t *testing.T, records string) (dataDir string) {
	dataDir = t.TempDir()
	must.Check(t, os.Mkdir(filepath.Join(dataDir, "member"), 0o700))
	owner := must.Have(proto.Marshal(&pb.Metadata{NodeID: new(uint64(0xa1)), ClusterID: new(uint64(0xc1))}))(t)
	log := must.Have(etcdwal.Create(zap.NewNop(), filepath.Join(dataDir, "member", "wal"), owner))(t)
	log.SetUnsafeNoFsync()
	for record := range strings.FieldsSeq(records) {
		var term, index uint64
		must.Have(fmt.Sscanf(strings.TrimPrefix(record, "s"), "%d/%d", &term, &index))(t)
		if strings.HasPrefix(record, "s") {
			must.Check(t, log.SaveSnapshot(&walpb.Snapshot{Term: &term, Index: &index, ConfState: &raftpb.ConfState{}}))
			continue
		}
		entry := &raftpb.Entry{Term: &term, Index: &index, Data: []byte("<" + record + ">" + strings.Repeat("v", 2000))}
		must.Check(t, log.Save(&raftpb.HardState{Term: &term, Commit: new(uint64(1))}, []*raftpb.Entry{entry}))
	}
	must.Check(t, log.Close())
	return dataDir
}

func entriesAfter(log wal.Log, after uint64) (string, error) {
	var all []string
	err := log.Entries(after, func(entry *raftpb.Entry) error {
		all = append(all, fmt.Sprintf("%d/%d", entry.GetTerm(), entry.GetIndex()))
		return nil
	})
	return strings.Join(all, " "), err
}

func TestRead(t *testing.T) {
	for name, tc := range map[string]struct {
		records, end string
		after        uint64
		entries      string
		err          error
	}{
		"beyond the commit index":             {"1/1 1/2 2/3", "2/3", 1, "1/2 2/3", nil},
		"replaced by a later leader":          {"1/1 1/2 1/3 1/4 2/3", "2/3", 0, "1/1 1/2 2/3", nil},
		"replaced twice":                      {"1/1 1/2 1/3 2/3 2/4 3/2 3/3", "3/3", 0, "1/1 3/2 3/3", nil},
		"the member's own snapshot":           {"1/1 1/2 1/3 s1/2", "1/3", 1, "1/2 1/3", nil},
		"a leader's snapshot":                 {"1/1 1/2 s2/9 2/10", "2/10", 9, "2/10", nil},
		"a leader's snapshot ends the log":    {"1/1 1/2 1/3 1/4 s2/3", "2/3", 3, "", nil},
		"a leader's snapshot of an old term":  {"1/1 3/2 s2/9", "2/9", 9, "", nil},
		"a database from before the snapshot": {"1/1 1/2 s2/9 2/10", "2/10", 1, "", wal.ErrGap},
	} {
		log := must.Have(wal.Read(writeLog(t, tc.records)))(t)
		if got, want := fmt.Sprintf("%s %s %d/%d %d %q", log.ClusterID, log.MemberID, log.Term, log.Index, log.Committed, log.Damage), `c1 a1 `+tc.end+` 1 ""`; got != want {
			t.Errorf("%s: read %s, want %s", name, got, want)
		}
		if entries, err := entriesAfter(log, tc.after); entries != tc.entries || !errors.Is(err, tc.err) {
			t.Errorf("%s: got the entries %q and %v, want %q and %v", name, entries, err, tc.entries, tc.err)
		}
	}
}

func TestReadStopsAtDamage(t *testing.T) {
	for name, tc := range map[string]struct {
		spoil     func(rest []byte)
		isDamaged bool
	}{
		"a changed byte":             {func(rest []byte) { rest[100]++ }, true},
		"a write that was cut short": {func(rest []byte) { clear(rest[100:]) }, false},
	} {
		dataDir := writeLog(t, "1/1 1/2 1/3 1/4")
		file := must.Have(filepath.Glob(filepath.Join(dataDir, "member", "wal", "*.wal")))(t)[0]
		content := must.Have(os.ReadFile(file))(t)[:1<<16]
		_, rest, _ := bytes.Cut(content, []byte("<1/3>"))
		tc.spoil(rest)
		must.Check(t, os.WriteFile(file, content, 0o600))

		log := must.Have(wal.Read(dataDir))(t)
		if entries, err := entriesAfter(log, 0); entries != "1/1 1/2" || err != nil || (log.Damage != "") != tc.isDamaged {
			t.Errorf("%s: got the entries %q, %v and the damage %q", name, entries, err, log.Damage)
		}
	}
}

func TestAnEarlierFileThatIsCutShortIsDamage(t *testing.T) {
	dataDir := writeLog(t, "1/1 1/2 1/3 1/4")
	file := must.Have(filepath.Glob(filepath.Join(dataDir, "member", "wal", "*.wal")))(t)[0]
	content := must.Have(os.ReadFile(file))(t)[:1<<16]
	must.Check(t, os.WriteFile(filepath.Join(filepath.Dir(file), "0000000000000001-0000000000000005.wal"), content, 0o600))
	must.Check(t, os.Truncate(file, int64(bytes.Index(content, []byte("<1/3>")))))
	if log := must.Have(wal.Read(dataDir))(t); log.Index != 2 || log.Damage == "" {
		t.Errorf("the log ends at entry %d, with the damage %q; want damage after entry 2", log.Index, log.Damage)
	}
}

func TestReadWithNoLog(t *testing.T) {
	if _, err := wal.Read(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want that there is no log", err)
	}
}

func TestTheLaterTermIsTheMoreCompleteLog(t *testing.T) {
	if longer, later := (wal.Log{Term: 1, Index: 9}), (wal.Log{Term: 2, Index: 3}); later.Compare(longer) <= 0 {
		t.Error("a longer log of an earlier term counts as more complete")
	}
}
