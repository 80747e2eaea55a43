package task

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/plan/s3url"
	"github.com/etcdplan/etcdplan/internal/snapshot/bucket"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

var revisionsSince = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Founder is the first member of a cluster that starts from a snapshot.
type Founder struct {
	DataDir, Name, PeerURL, Version string
	// Admins and Quota are as in restore.Member.
	Admins []string
	Quota  int64
}

// Restore gives the founder its data, whole or not at all, and returns the snapshot's location.
// It never changes data that is there.
func Restore(ctx context.Context, url, credentialsDir string, founder Founder) (location string, err error) {
	object, err := s3url.ParseObject(url)
	if err != nil {
		return "", fmt.Errorf("the URL %w", err)
	}
	dataDir := filepath.Clean(founder.DataDir)
	unlock, err := fsutil.LockDir(filepath.Dir(dataDir))
	if err != nil {
		return "", err
	}
	defer unlock()
	// One name for every try, each of which has another data directory.
	scratch := filepath.Join(filepath.Dir(dataDir), ".restoring")
	if err := os.RemoveAll(scratch); err != nil {
		return "", err
	}

	member := restore.Alone(founder.Name, founder.PeerURL, rand.Text())
	member.Admins, member.Quota = founder.Admins, founder.Quota
	origin := object.String() + "\n" + member.Cluster() + "\n"
	switch _, err := os.Lstat(restore.MemberDir(dataDir)); {
	case restore.Origin(dataDir) == origin:
		return object.String(), nil
	case err == nil:
		return "", fmt.Errorf("%s holds data that is not from this snapshot, and is left as it is; restore onto an empty volume", dataDir)
	case !errors.Is(err, fs.ErrNotExist):
		return "", err
	}

	if err := os.Mkdir(scratch, 0o700); err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // or else the next run does
	file, staged := filepath.Join(scratch, "snapshot"), filepath.Join(scratch, "data")
	if err := download(ctx, object, credentialsDir, file); err != nil {
		return "", err
	}
	db, err := source.Open(file, scratch)
	if err != nil {
		return "", advise(err, "use another snapshot")
	}
	if db.Path != file {
		_ = os.Remove(file) // only to make room
	}
	if err := db.CheckVersion(founder.Version); err != nil {
		return "", err
	}
	if db.Corrupt && !object.AllowCorrupt {
		return "", fmt.Errorf("%w; use an earlier snapshot, or add allow_corrupt=true to the URL if this one is from a sound member", restore.ErrCorruptAlarm)
	}
	// The revision is the clock's, which no etcd keeps up with. So it is ahead of whatever an earlier
	// restore has served, whichever snapshots the two are from.
	if now := time.Since(revisionsSince).Microseconds(); now > max(db.Revision, restore.RevisionBump) {
		member.Lead = now - member.Revision(db)
	}
	if err := restore.Stage(staged, db, member, origin); err != nil {
		return "", err
	}
	return object.String(), restore.Install(staged, dataDir)
}

func download(ctx context.Context, object s3url.Place, credentialsDir, path string) error {
	store, err := bucket.Open(ctx, object, credentialsDir)
	if err != nil {
		return err
	}
	defer store.Close()
	return store.Read(ctx, func(stream io.Reader, size int64) error {
		if err := fsutil.NeedRoomFor("the snapshot, its restored copy", filepath.Dir(path), 2*size); err != nil {
			return err
		}
		return fsutil.WriteFile(path, stream)
	})
}
