package task

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"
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
	// URL names one snapshot, a cluster's folder, or a prefix that holds backups. For Prepare, it may be a path.
	URL string
	// CredentialsDir and IdentityDir are where the bucket's Secret and the age identities are mounted. Either may be empty.
	CredentialsDir, IdentityDir string
	// Identities are used as well as those in IdentityDir.
	Identities []age.Identity
	// IdentityHint says where a person gives an age identity. The default names the plan's field.
	IdentityHint string
	// CloudIdentity lets the restore use the pod's cloud identity.
	CloudIdentity bool
	// ClusterID means the same as in export.Options.
	ClusterID string
	// Time or Revision chooses the point. The default is the newest point.
	Time     time.Time
	Revision int64
}

// InitialMember is the first member of a cluster that starts from a snapshot.
type InitialMember struct {
	DataDir, Name, PeerURL string
	// Version is the version of etcd that Restore checks the data for. Prepare reports the data's version instead.
	Version string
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
	scratch, end, err := initial.begin()
	if err != nil {
		return "", err
	}
	defer end()

	member := initial.alone()
	origin := object.String() + "\n" + member.Cluster() + "\n"
	if point := from.point(); point != (export.Point{}) {
		origin += point.String() + "\n"
	}
	if restore.Origin(initial.DataDir) == origin {
		return object.String(), nil
	}
	if err := initial.checkEmpty(); err != nil {
		return "", err
	}

	opened, err := from.open(ctx, scratch)
	if err != nil {
		return "", err
	}
	if err := opened.CheckVersion(initial.Version); err != nil {
		return "", err
	}
	if opened.Corrupt && !object.AllowCorrupt {
		return "", fmt.Errorf("%w; use an earlier snapshot, or add allow_corrupt=true to the URL if this snapshot is from a healthy member", restore.ErrCorruptAlarm)
	}
	return object.String(), initial.fill(ctx, scratch, opened, member, 0, origin)
}

// begin locks the data directory's parent, and returns an empty place for scratch files. Each attempt has a different
// data directory, but all use one scratch directory, so that an attempt clears what the previous attempt has left.
func (m InitialMember) begin() (scratch string, end func(), err error) {
	parent := filepath.Dir(filepath.Clean(m.DataDir))
	unlock, err := fsutil.LockDir(parent)
	if err != nil {
		return "", nil, err
	}
	scratch = filepath.Join(parent, ".restoring")
	if err := os.RemoveAll(scratch); err != nil {
		unlock()
		return "", nil, err
	}
	return scratch, func() {
		_ = os.RemoveAll(scratch) // if this fails, the next run removes it
		unlock()
	}, nil
}

// alone returns the member as the only member of a new cluster. A random token gives that cluster an ID of its own.
func (m InitialMember) alone() restore.Member {
	member := restore.Alone(m.Name, m.PeerURL, rand.Text())
	member.Admins, member.Quota = m.Admins, m.Quota
	return member
}

func (m InitialMember) checkEmpty() error {
	switch _, err := os.Lstat(restore.MemberDir(m.DataDir)); {
	case err == nil:
		return fmt.Errorf("%s holds data that is not from this snapshot, and is left as it is; restore onto an empty volume", filepath.Clean(m.DataDir))
	case errors.Is(err, fs.ErrNotExist):
		return nil
	default:
		return err
	}
}

// fill atomically gives the member its data. highest is the highest revision that clients are known to have seen.
func (m InitialMember) fill(ctx context.Context, scratch string, opened *restore.Opened, member restore.Member, highest int64, origin string) error {
	db, staged := opened.Database, filepath.Join(scratch, "data")
	log.FromContext(ctx).Info("restoring", "revision", db.Revision, "time", opened.Time, "notes", opened.Notes)
	member.Lead = firstRevision(max(db.Revision, highest), time.Now()) - member.Revision(db)
	if err := cmp.Or(ctx.Err(), os.MkdirAll(scratch, 0o700)); err != nil {
		return err
	}
	if err := restore.Stage(staged, db, member, origin); err != nil {
		return err
	}
	return restore.Install(staged, filepath.Clean(m.DataDir))
}

// firstRevision returns the revision at which a restored cluster starts. It is taken from the clock, in microseconds,
// and no etcd writes that fast. So the revision is ahead of any revision that an earlier cluster has served, even one
// that nothing has recorded. If the clock is behind, the revision is far above the one that is known.
func firstRevision(reached int64, now time.Time) int64 {
	if clock := now.Sub(revisionsSince).Microseconds(); clock > max(reached, restore.RevisionBump) {
		return clock
	}
	return reached + restore.RevisionBump
}

// open returns the database of the point. It works in the directory scratch.
func (b Backup) open(ctx context.Context, scratch string) (*restore.Opened, error) {
	options, err := b.options()
	if err != nil {
		return nil, err
	}
	return restore.Open(ctx, restore.From{Source: b.URL, Point: b.point(), Options: options}, scratch)
}

func (b Backup) options() (options export.Options, err error) {
	options.Credentials.Ambient, options.ClusterID = b.CloudIdentity, b.ClusterID
	if options.Credentials.Secret, err = store.ReadSecret(b.CredentialsDir); err != nil {
		return options, err
	}
	if options.Identities, err = backup.ReadIdentities(b.IdentityDir); err != nil {
		return options, fmt.Errorf("the Secret of encryption.secretRef: %w", err)
	}
	options.Identities = append(options.Identities, b.Identities...)
	// A running worker may be about to upload the moment that is asked for.
	options.Waiting = func(backup.Point, time.Duration) {}
	return options, nil
}

func (b Backup) point() export.Point { return export.Point{Time: b.Time, Revision: b.Revision} }
