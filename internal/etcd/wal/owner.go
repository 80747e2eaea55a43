package wal

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
)

// ClusterID returns the ID of the cluster whose log a data directory holds. It reads only the log's first records.
// The error wraps fs.ErrNotExist if the directory has no log.
func ClusterID(dataDir string) (string, error) {
	l := Log{dir: filepath.Join(dataDir, "member", "wal")}
	damage, err := scan(l.dir, func(record *walpb.Record) error {
		if l.ClusterID != "" {
			return io.EOF
		}
		return l.note(record)
	})
	if err == nil && l.ClusterID == "" {
		err = fmt.Errorf("the log in %s cannot be read: %w", l.dir, cmp.Or(damage, io.ErrUnexpectedEOF))
	}
	return l.ClusterID, err
}
