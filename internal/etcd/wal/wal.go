// Package wal reads a member's write-ahead log. It takes no lock and writes nothing, so etcd may be running.
//
// etcd's own reader holds every entry since the last raft snapshot in memory, which can be gigabytes. This
// package holds one entry at a time.
package wal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// Log says whose log a data directory holds, and how far the log reaches.
type Log struct {
	// ClusterID and MemberID are in hexadecimal.
	ClusterID, MemberID string
	// Term and Index are those of the last entry.
	Term, Index uint64
	// Committed is the last index that the member knows to be committed. A follower learns of commits late, so
	// later entries may hold acknowledged writes too.
	Committed uint64
	// Damage says why the log cannot be read beyond Index. It is empty if the log is whole. A last record that
	// was only partly written is no damage, since etcd had not acknowledged it.
	Damage string

	dir string
	// records is how many records were read, and cuts are the places where a leader has replaced entries.
	records int
	cuts    []cut
}

// cut says that a record replaces every earlier entry from an index on.
type cut struct {
	record int
	index  uint64
}

// Compare orders logs as raft does, by the last entry's term and then by its index. The greater log is the more
// complete one.
func (l Log) Compare(other Log) int {
	return cmp.Or(cmp.Compare(l.Term, other.Term), cmp.Compare(l.Index, other.Index))
}

// Read reads the log in a data directory. The error wraps fs.ErrNotExist if the directory has no log.
func Read(dataDir string) (Log, error) { return ReadDir(filepath.Join(dataDir, "member", "wal")) }

// ReadDir reads the log whose files are in dir.
func ReadDir(dir string) (Log, error) {
	l := Log{dir: dir}
	damage, err := scan(dir, l.note)
	switch {
	case err != nil:
		return Log{}, err
	case l.MemberID == "":
		return Log{}, fmt.Errorf("the log in %s cannot be read: %w", dir, cmp.Or(damage, io.ErrUnexpectedEOF))
	case damage != nil:
		l.Damage = fmt.Sprintf("the log is damaged after entry %d: %v", l.Index, damage)
	}
	return l, nil
}

func (l *Log) note(record *walpb.Record) error {
	switch record.GetType() {
	case etcdwal.MetadataType:
		var owner pb.Metadata
		if err := proto.Unmarshal(record.GetData(), &owner); err != nil {
			return err
		}
		l.ClusterID, l.MemberID = strconv.FormatUint(owner.GetClusterID(), 16), strconv.FormatUint(owner.GetNodeID(), 16)
	case etcdwal.StateType:
		var state raftpb.HardState
		if err := proto.Unmarshal(record.GetData(), &state); err != nil {
			return err
		}
		l.Committed = state.GetCommit()
	case etcdwal.EntryType:
		var entry raftpb.Entry
		if err := proto.Unmarshal(record.GetData(), &entry); err != nil {
			return err
		}
		l.endAt(entry.GetTerm(), entry.GetIndex())
	case etcdwal.SnapshotType:
		var snapshot walpb.Snapshot
		if err := proto.Unmarshal(record.GetData(), &snapshot); err != nil {
			return err
		}
		// The member's own snapshots lie within its log. A leader's snapshot replaces the log.
		if snapshot.GetIndex() > l.Index || snapshot.GetTerm() > l.Term {
			l.cuts = append(l.cuts, cut{l.records, 0})
			l.Term, l.Index = snapshot.GetTerm(), snapshot.GetIndex()
		}
	}
	l.records++
	return nil
}

func (l *Log) endAt(term, index uint64) {
	if index <= l.Index {
		l.cuts = append(l.cuts, cut{l.records, index})
	}
	l.Term, l.Index = term, index
}

// ErrGap means that the log lacks the entries that follow an index.
var ErrGap = errors.New("the log does not reach back to the database")

// Entries calls visit with each entry after an index, in order, up to l.Index. It leaves out the entries that a
// later leader has replaced.
func (l Log) Entries(after uint64, visit func(*raftpb.Entry) error) error {
	var failed error
	position := 0
	_, err := scan(l.dir, func(record *walpb.Record) error {
		if position++; position > l.records || after >= l.Index {
			return io.EOF
		}
		entry := &raftpb.Entry{}
		if record.GetType() != etcdwal.EntryType {
			return nil
		}
		if failed = proto.Unmarshal(record.GetData(), entry); failed != nil || entry.GetIndex() != after+1 {
			return failed
		}
		if slices.ContainsFunc(l.cuts, func(c cut) bool { return c.record >= position && c.index <= entry.GetIndex() }) {
			return nil
		}
		after++
		failed = visit(entry)
		return failed
	})
	if err := cmp.Or(err, failed); err != nil {
		return err
	}
	if after < l.Index {
		return ErrGap
	}
	return nil
}

// scan calls visit with each record, until visit returns an error. It returns that error, or the fault of the
// first record that cannot be read, as damage.
func scan(dir string, visit func(*walpb.Record) error) (damage, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []fileutil.FileReader
	var last *os.File
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".wal" {
			continue
		}
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if errors.Is(err, fs.ErrNotExist) && len(files) == 0 {
			continue // a running etcd deletes its oldest files
		} else if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		files, last = append(files, fileutil.NewFileReader(file)), file
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no log: %w", dir, fs.ErrNotExist)
	}

	decoder := etcdwal.NewDecoder(files...)
	for damage == nil {
		var record walpb.Record
		if damage = decoder.Decode(&record); damage != nil {
			break
		}
		// Each file begins with the checksum of the files before it.
		if record.GetType() == etcdwal.CrcType {
			if sum := decoder.LastCRC(); sum != 0 && record.Validate(sum) != nil {
				return etcdwal.ErrCRCMismatch, nil
			}
			decoder.UpdateCRC(record.GetCrc())
		}
		damage = visit(&record)
	}
	// Only the last file can end in a record that etcd had not finished writing.
	if read, _ := last.Seek(0, io.SeekCurrent); errors.Is(damage, io.EOF) || (errors.Is(damage, io.ErrUnexpectedEOF) && read > 0) {
		return nil, nil
	}
	return damage, nil
}
