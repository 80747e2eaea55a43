package agent

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

const (
	// databaseCall gives one line with a databaseHeader, and then a snapshot with etcd's digest.
	databaseCall = peer.Download[databaseRequest]("database")

	// A bucket that does not answer must not hold a recovery up for long. Listing a week of changes takes longer.
	bucketOpensWithin, bucketListsWithin = 15 * time.Second, 2 * time.Minute
)

// databaseRequest asks for one of a node's snapshots, or else for its member's database with the log applied.
type databaseRequest struct {
	Snapshot string `json:"snapshot,omitempty"`
}

type databaseHeader struct {
	// Damage says why no database follows.
	Damage   string `json:"damage,omitempty"`
	LogFault string `json:"logFault,omitempty"`
	Bytes    int64  `json:"bytes,omitempty"`
}

// openOwn opens one of the node's snapshots, or else its member's database with the log applied.
func (a *agent) openOwn(request databaseRequest, scratchDir string) (*source.Database, error) {
	if request.Snapshot != "" {
		if !slices.ContainsFunc(a.snapshots.List(a.snapshotsDir()), func(saved v1.SavedSnapshot) bool { return saved.Location == request.Snapshot }) {
			return nil, fmt.Errorf("%s is not one of the whole snapshots in %s", request.Snapshot, a.snapshotsDir())
		}
		return source.Open(request.Snapshot, scratchDir)
	}
	if inUse, err := a.dataInUse(); inUse || err != nil {
		return nil, cmp.Or(err, errors.New("its etcd has not stopped"))
	}
	return source.Open(datadir.Database(a.DataDir), scratchDir)
}

// sendingDir is where a member's log is applied for another node.
func (o Options) sendingDir() string { return filepath.Join(o.DataDir, ".sending") }

func (o Options) lockSending() (unlock func(), err error) {
	return fsutil.TryLock(o.DataDir, syscall.LOCK_EX)
}

// clearSending deletes the copy of the database that an agent has left, if it was killed while it answered a call.
func (o Options) clearSending() error {
	if _, err := os.Stat(o.sendingDir()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	unlock, err := o.lockSending()
	if unlock == nil {
		return err
	}
	defer unlock()
	return os.RemoveAll(o.sendingDir())
}

func (o Options) sendDatabase(ctx context.Context, request databaseRequest, to io.Writer) error {
	return o.ifManaged(func(a *agent) error {
		// The call of an interrupted recovery may still be at work.
		dir := a.sendingDir()
		unlock, err := awaitLock(ctx, a.lockSending)
		if err != nil {
			return err
		}
		defer unlock()
		defer func() { _ = os.RemoveAll(dir) }() // if this fails, a tick removes it
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		db, err := a.openOwn(request, dir)
		if snapshot.IsDamage(err) {
			return json.NewEncoder(to).Encode(databaseHeader{Damage: err.Error()})
		} else if err != nil {
			return err
		}
		file, err := os.Open(db.Path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if err := json.NewEncoder(to).Encode(databaseHeader{LogFault: db.LogFault, Bytes: db.Size}); err != nil {
			return err
		}
		digest := sha256.New()
		if _, err := io.Copy(io.MultiWriter(to, digest), file); err != nil || db.Sealed {
			return err
		}
		if err := db.Unchanged(); err != nil {
			return err
		}
		_, err = to.Write(digest.Sum(nil))
		return err
	})
}

// unusable is the error for a source that no later try could use either.
type unusable struct{ error }

// fetch gets a database from another node.
func (r *recovery) fetch(ctx context.Context, address string, request databaseRequest) (*source.Database, error) {
	body, err := databaseCall.Open(ctx, r.Client(), address, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	stream := bufio.NewReader(body)
	var header databaseHeader
	line, err := stream.ReadBytes('\n')
	if err := cmp.Or(err, json.Unmarshal(line, &header)); err != nil {
		return nil, err
	}
	if header.Damage != "" {
		return nil, unusable{errors.New(header.Damage)}
	}
	file := filepath.Join(r.scratchDir(), "fetched.db")
	if err := cmp.Or(os.MkdirAll(r.scratchDir(), 0o700), fsutil.NeedRoomFor("a copy of the database", r.scratchDir(), header.Bytes)); err != nil {
		return nil, err
	}
	if err := fsutil.WriteFile(file, stream); err != nil {
		return nil, err
	}
	db, err := source.Open(file, r.scratchDir())
	if err == nil {
		db.LogFault = header.LogFault
	}
	return db, err
}

// openSource makes a source's database r.Database.
func (r *recovery) openSource(ctx context.Context, from survey.Source) (err error) {
	r.Progress("Reading " + from.String())
	if err := os.RemoveAll(r.scratchDir()); err != nil {
		return err
	}
	r.Database, err = restore.Interruptible(ctx, func() (*restore.Opened, error) {
		opened, request := &restore.Opened{Time: from.Time, ClusterID: from.ClusterID}, databaseRequest{Snapshot: from.Location}
		var err error
		switch {
		case from.Kind == survey.FromBackup:
			if opened, err = restore.Open(ctx, restore.From{Source: from.Location, Options: r.Keys}, r.scratchDir()); err != nil {
				err = unusable{err}
			}
		case from.Node.Local:
			if opened.Database, err = r.openOwn(request, r.scratchDir()); snapshot.IsDamage(err) {
				err = unusable{err}
			}
		default:
			opened.Database, err = r.fetch(ctx, from.Node.Address, request)
		}
		return opened, err
	})
	return err
}

// findBackup returns the newest point in the source that was given, or else in the bucket that the nodes remember.
// It returns nil if there is neither.
func (r *recovery) findBackup(ctx context.Context, found survey.Survey) *survey.Backup {
	newest := &survey.Backup{Source: r.Snapshot}
	for _, n := range found.Nodes {
		if n.Report != nil && !n.Foreign {
			newest.Source = cmp.Or(newest.Source, n.Report.BackupLocation)
		}
	}
	if newest.Source == "" {
		return nil
	}
	r.Progress("Listing the backups")
	contents, err := r.listBackups(ctx, newest.Source)
	if err != nil {
		newest.Fault = err.Error()
		return newest
	}
	consider := func(clusterID string, revision int64, at time.Time) {
		r.backedUp[clusterID] = max(r.backedUp[clusterID], revision)
		// A snapshot may be uploaded after changes that are newer than it.
		if isNewer := cmp.Or(at.Compare(newest.Time), 1) > 0; revision > 0 && ((clusterID == newest.ClusterID && revision > newest.Revision) || (clusterID != newest.ClusterID && isNewer)) {
			newest.ClusterID, newest.Revision, newest.Time = clusterID, revision, at
		}
	}
	r.backedUp = map[string]int64{}
	for _, span := range contents.Ranges {
		consider(span.ClusterID, span.ToRevision, span.ToTime)
	}
	for _, saved := range contents.Snapshots {
		consider(saved.ClusterID, saved.Revision, saved.Time)
	}
	if newest.Revision == 0 {
		newest.Fault = "it holds nothing that can be restored"
	}
	return newest
}

func (r *recovery) listBackups(ctx context.Context, location string) (export.Contents, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := time.AfterFunc(bucketOpensWithin, func() { cancel(errors.New("it has not answered in time")) })
	defer limit.Stop()
	backups, err := export.Open(ctx, location, r.Keys)
	if err != nil {
		return export.Contents{}, cmp.Or(context.Cause(ctx), err)
	}
	defer backups.Close()
	limit.Reset(bucketListsWithin)
	contents, err := backups.List(ctx)
	return contents, cmp.Or(context.Cause(ctx), err)
}
