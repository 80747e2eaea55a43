package task

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

var revisionsSince = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Backup is the point in a bucket that a cluster starts from.
type Backup struct {
	// URL names one snapshot, a cluster's folder, or a prefix that holds backups.
	URL string
	// CredentialsDir and IdentityDir are where the bucket's Secret and the age identities are mounted. Either may be empty.
	CredentialsDir, IdentityDir string
	// CloudIdentity lets the restore use the pod's cloud identity.
	CloudIdentity bool
	// Time or Revision chooses the point. The default is the newest point.
	Time     time.Time
	Revision int64
}

// InitialMember is the first member of a cluster that starts from a snapshot.
type InitialMember struct {
	DataDir, Name, PeerURL, Version string
	// Admins and Quota mean the same as in restore.Member.
	Admins []string
	Quota  int64
}

// Restore atomically gives the first member its data, and returns the backup's location. It never changes
// existing data. So if a Job is repeated after its success, the data stays, even if there is a newer point by then.
func Restore(ctx context.Context, from Backup, initial InitialMember) (location string, err error) {
	object, err := bucketurl.ParseSource(from.URL)
	if err != nil {
		return "", fmt.Errorf("the URL %w", err)
	}
	dataDir := filepath.Clean(initial.DataDir)
	unlock, err := fsutil.LockDir(filepath.Dir(dataDir))
	if err != nil {
		return "", err
	}
	defer unlock()
	// Each attempt has a different data directory, but all use this scratch directory, so that an attempt
	// clears what the previous attempt has left.
	scratch := filepath.Join(filepath.Dir(dataDir), ".restoring")
	if err := os.RemoveAll(scratch); err != nil {
		return "", err
	}

	member := restore.Alone(initial.Name, initial.PeerURL, rand.Text())
	member.Admins, member.Quota = initial.Admins, initial.Quota
	origin := object.String() + "\n" + member.Cluster() + "\n"
	if point := from.point(); point != (export.Point{}) {
		origin += point.String() + "\n"
	}
	switch _, err := os.Lstat(restore.MemberDir(dataDir)); {
	case restore.Origin(dataDir) == origin:
		return object.String(), nil
	case err == nil:
		return "", fmt.Errorf("%s holds data that is not from this snapshot, and is left as it is; restore onto an empty volume", dataDir)
	case !errors.Is(err, fs.ErrNotExist):
		return "", err
	}

	defer func() { _ = os.RemoveAll(scratch) }() // if this fails, the next run removes it
	opened, err := from.open(ctx, scratch)
	if err != nil {
		return "", err
	}
	db, staged := opened.Database, filepath.Join(scratch, "data")
	log.FromContext(ctx).Info("restoring", "revision", db.Revision, "time", opened.Time, "notes", opened.Notes)
	if err := db.CheckVersion(initial.Version); err != nil {
		return "", err
	}
	if db.Corrupt && !object.AllowCorrupt {
		return "", fmt.Errorf("%w; use an earlier snapshot, or add allow_corrupt=true to the URL if this snapshot is from a healthy member", restore.ErrCorruptAlarm)
	}
	// The revision is taken from the clock, in microseconds, and no etcd writes that fast. So the revision is
	// ahead of any revision that an earlier restore has served, whichever snapshots the two restores use.
	if now := time.Since(revisionsSince).Microseconds(); now > max(db.Revision, restore.RevisionBump) {
		member.Lead = now - member.Revision(db)
	}
	if err := restore.Stage(staged, db, member, origin); err != nil {
		return "", err
	}
	return object.String(), restore.Install(staged, dataDir)
}

// open returns the database of the point. It works in the directory scratch.
func (b Backup) open(ctx context.Context, scratch string) (_ *restore.Opened, err error) {
	from := restore.From{Source: b.URL, Point: b.point()}
	from.Options.Credentials.Ambient = b.CloudIdentity
	if from.Options.Credentials.Secret, err = store.ReadSecret(b.CredentialsDir); err != nil {
		return nil, err
	}
	if from.Options.Identities, err = backup.ReadIdentities(b.IdentityDir); err != nil {
		return nil, fmt.Errorf("the Secret of encryption.secretRef: %w", err)
	}
	return restore.Open(ctx, from, scratch)
}

func (b Backup) point() export.Point { return export.Point{Time: b.Time, Revision: b.Revision} }
