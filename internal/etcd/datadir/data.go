// Package datadir reads and defragments an etcd data directory while no etcd is running on it.
package datadir

import (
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

	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// Database returns the path of the file that holds the keys in a data directory.
func Database(dataDir string) string { return filepath.Join(dataDir, "member", "snap", "db") }

// DatabaseSize returns the size of that file, or 0 if the file cannot be found.
func DatabaseSize(dataDir string) int64 {
	if info, err := os.Stat(Database(dataDir)); err == nil {
		return info.Size()
	}
	return 0
}

// HasData reports whether a data directory holds both a write-ahead log and a database. An etcd that starts
// without its log has forgotten its votes, and may bootstrap a new cluster.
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

// DataVersion returns the lowest minor version that can read a database, or "" if the database does not
// record it. No etcd may have the database open.
func DataVersion(database string) (series string, err error) {
	// bbolt maps the file, so a damaged file faults or panics instead of returning an error.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if damage := recover(); damage != nil {
			err = fmt.Errorf("%s is damaged: %v", database, damage)
		}
	}()

	db, err := bolt.Open(database, 0o400, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return "", err
	}
	defer func() { _ = db.Close() }()

	var needed version.Version
	err = db.View(func(tx *bolt.Tx) error {
		for name, key := range map[string]string{"cluster": "clusterVersion", "meta": "storageVersion"} {
			if bucket := tx.Bucket([]byte(name)); bucket != nil {
				if v := version.Of(string(bucket.Get([]byte(key)))); needed.Less(v) {
					needed = v
				}
			}
		}
		return nil
	})
	return needed.Series(), err
}
