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

	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/bucket"
	"github.com/etcdplan/etcdplan/internal/snapshot/place"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

var leadSince = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Founder is the first member of a cluster that starts from a snapshot.
type Founder struct{ DataDir, Name, PeerURL, Version string }

// Restore gives the founder its data, whole or not at all, and returns the snapshot's location.
// It never changes data that is there.
func Restore(ctx context.Context, url, credentialsDir string, founder Founder) (location string, err error) {
	object, err := place.ParseObject(url)
	if err != nil {
		return "", fmt.Errorf("the URL %w", err)
	}
	dataDir := filepath.Clean(founder.DataDir)
	unlock, err := snapshot.LockDir(filepath.Dir(dataDir))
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
	// No etcd writes this fast, so a later restore is ahead of whatever an earlier one has served.
	member.Lead = uint64(max(time.Since(leadSince), 0) / (10 * time.Microsecond))
	origin := object.String() + "\n" + member.Cluster() + "\n"
	switch _, err := os.Lstat(restore.MemberDir(dataDir)); {
	case restore.IsFrom(dataDir, origin):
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
	file, staged := filepath.Join(scratch, "snapshot.db"), filepath.Join(scratch, "data")
	if err := download(ctx, object, credentialsDir, file); err != nil {
		return "", advise(err, "use another snapshot")
	}
	if err := snapshot.CheckVersion(file, founder.Version); err != nil {
		return "", err
	}
	if err := restore.Stage(staged, file, member, origin); err != nil {
		return "", err
	}
	return object.String(), restore.Install(staged, dataDir)
}

func download(ctx context.Context, object place.Place, credentialsDir, path string) error {
	store, err := bucket.Open(ctx, object, credentialsDir)
	if err != nil {
		return err
	}
	defer store.Close()
	return store.Read(ctx, func(stream io.Reader, size int64) error {
		if err := snapshot.NeedRoomFor("the snapshot, its restored copy", filepath.Dir(path), 2*size); err != nil {
			return err
		}
		return snapshot.WriteFile(path, snapshot.NewVerifier(stream))
	})
}
