package source

import (
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

// Unapplied counts the committed entries that are in a member's write-ahead log, but not yet in its database.
// It returns 0 if there is no readable log beside the database.
func (d *Database) Unapplied() (count int) {
	defer func() { _ = recover() }() // etcd's reader panics on a record that it cannot parse
	dir := filepath.Join(filepath.Dir(d.Path), "..", "wal")
	marks, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if d.Sealed || err != nil || len(marks) == 0 {
		return 0
	}
	log, err := wal.OpenForRead(zap.NewNop(), dir, marks[len(marks)-1])
	if err != nil {
		return 0
	}
	defer func() { _ = log.Close() }()
	_, state, entries, _ := log.ReadAll()
	for _, entry := range entries {
		if index := entry.GetIndex(); index > d.applied && index <= state.GetCommit() && len(entry.GetData()) > 0 {
			count++
		}
	}
	return count
}
