package runner

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdplan/etcdplan/internal/version"
)

// Database is the file in a data directory that holds the keys.
func Database(dataDir string) string { return filepath.Join(dataDir, "member", "snap", "db") }

// HasData reports whether a data directory holds both a log and a database. An etcd that
// starts without its log has forgotten its votes, and may found a cluster.
func HasData(dataDir string) (bool, error) {
	logs, err := os.ReadDir(filepath.Join(dataDir, "member", "wal"))
	if err == nil {
		_, err = os.Stat(Database(dataDir))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	isLog := func(entry os.DirEntry) bool { return strings.HasSuffix(entry.Name(), ".wal") }
	return err == nil && slices.ContainsFunc(logs, isLog), err
}

// DataVersion is the lowest minor that can read a database which no etcd has open. It is
// empty if the database does not say.
func DataVersion(database string) (series string, err error) {
	var needed version.Version
	err = view(database, func(tx *bolt.Tx) {
		for name, key := range map[string]string{"cluster": "clusterVersion", "meta": "storageVersion"} {
			if bucket := tx.Bucket([]byte(name)); bucket != nil {
				if v := version.Of(string(bucket.Get([]byte(key)))); needed.Less(v) {
					needed = v
				}
			}
		}
	})
	return needed.Series(), err
}

// Revision is the last key-value revision in a snapshot, or in a database which no etcd has open.
// It is 0 if no key was ever written.
func Revision(database string) (revision int64, err error) {
	err = view(database, func(tx *bolt.Tx) {
		var last, compacted []byte
		if keys := tx.Bucket([]byte("key")); keys != nil {
			last, _ = keys.Cursor().Last()
		}
		// A compaction removes the last revision, if that was a deletion.
		if meta := tx.Bucket([]byte("meta")); meta != nil {
			compacted = meta.Get([]byte("finishedCompactRev"))
		}
		for _, encoded := range [][]byte{last, compacted} {
			if len(encoded) >= 8 {
				revision = max(revision, int64(binary.BigEndian.Uint64(encoded)))
			}
		}
	})
	return revision, err
}

func view(database string, read func(*bolt.Tx)) (err error) {
	// bbolt maps the file, so a damaged one faults or panics instead of returning an error.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if damage := recover(); damage != nil {
			err = fmt.Errorf("%s is damaged: %v", database, damage)
		}
	}()

	db, err := bolt.Open(database, 0o400, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	return db.View(func(tx *bolt.Tx) error {
		read(tx)
		return nil
	})
}
