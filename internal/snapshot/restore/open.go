package restore

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"filippo.io/age/armor"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// From is a point in a source, with the keys that open the source.
type From struct {
	// Source is a bucket's URL, a directory of backups, or one snapshot in any form.
	Source  string
	Options export.Options
	Point   export.Point
}

// Opened is the database of a point.
type Opened struct {
	*source.Database
	// Time is the point's time, or zero if the source does not record it.
	Time time.Time
	// ClusterID is the ID of the cluster that the point is from, or empty if the source does not record it.
	ClusterID string
	// Notes tell a person of damage that the restore got around.
	Notes []string
	// HasOtherPoints is false if the source is one snapshot.
	HasOtherPoints bool
	// InHistory is true if the point is from a worker's continuous backup, whose newest point moves with each write.
	InHistory bool
}

// Open returns the checked database of a point. If the database must be downloaded, decrypted, unpacked or built,
// Open creates scratchDir for it. The caller removes scratchDir.
func Open(ctx context.Context, from From, scratchDir string) (*Opened, error) {
	from.Options.ScratchDir = scratchDir
	backups, err := export.Open(ctx, from.Source, from.Options)
	if err != nil {
		return nil, err
	}
	defer backups.Close()
	if backups.IsSnapshot() && !store.IsURL(from.Source) && !isWrapped(from.Source) && from.Point == (export.Point{}) {
		// The file is used where it is, which needs no room for a copy, and shows whether it is a member's own.
		db, err := source.Open(from.Source, scratchDir)
		return &Opened{Database: db}, err
	}

	if err := os.MkdirAll(scratchDir, 0o700); err != nil {
		return nil, err
	}
	file := filepath.Join(scratchDir, "exported.db")
	result, err := backups.Export(ctx, from.Point, file)
	if err != nil {
		return nil, err
	}
	db, err := source.Open(file, scratchDir)
	if err != nil {
		return nil, err
	}
	if db.From, db.Replayed = result.Snapshot, result.Segments > 0; db.Replayed {
		db.From = from.Source
	}
	opened := &Opened{Database: db, Time: result.Time, ClusterID: result.ClusterID, Notes: result.Notes, HasOtherPoints: !backups.IsSnapshot()}
	if opened.InHistory = result.InHistory(); opened.InHistory {
		// Two exports of one point hold the same records, but not the same bytes. The snapshot counts too, because the
		// users and some of the leases are the snapshot's.
		db.Digest = fmt.Sprintf("%s/%s+%d", result.ClusterID, result.Base, result.Revision)
	}
	return opened, nil
}

// isWrapped reports whether a file is encrypted, or is an object of a history.
func isWrapped(name string) bool {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	head, _ := io.ReadAll(io.LimitReader(file, 64)) // the next reader reports a failure
	return slices.ContainsFunc([]string{backup.Magic, "age-encryption.org/", armor.Header}, func(magic string) bool { return strings.HasPrefix(string(head), magic) })
}
