package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/etcd/wal"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// Recovery says where the data of a recovered cluster comes from.
type Recovery struct {
	v1.RecoveryTask
	// Source is the data directory of a survivor that has stopped, a snapshot's file, or a point in the backups.
	Source Backup
}

// Prepared describes the data that Prepare has built. Its JSON is stored in the records of members in pods.
type Prepared struct {
	v1.PreparedData `json:",inline"`
	// MemberID is the ID of the new cluster's only member.
	MemberID string `json:"memberID"`
	// SourceBytes is the size of the survivor's data directory, or else of the database.
	SourceBytes int64 `json:"sourceBytes"`
	// Source says where the data came from.
	Source string `json:"source"`
	// HighestRevision is the highest revision that the replaced cluster is known to have reached.
	HighestRevision int64 `json:"highestRevision,omitempty"`
}

// Report describes the recovery that starts the data. earlier is the host's previous report, or nil.
func (p Prepared) Report(task *v1.RecoveryTask, earlier *v1.RecoveryReport, now time.Time) *v1.RecoveryReport {
	if earlier == nil {
		earlier = &v1.RecoveryReport{}
	}
	return &v1.RecoveryReport{
		Epoch: max(earlier.Epoch+1, now.Unix()), ClusterID: p.ClusterID, Replaced: slices.Concat(earlier.Replaced, []string{task.Replaces}),
		Source: p.Source, Revision: p.Revision, HighestRevision: max(p.HighestRevision, task.HighestRevision), At: metav1.NewTime(now).Rfc3339Copy(),
	}
}

// Prepare atomically gives the first member of a recovered cluster its data. It never changes the source, or existing
// data. If it is repeated after its success, the data stays, and the result is the same.
func Prepare(ctx context.Context, from Recovery, initial InitialMember) (prepared Prepared, err error) {
	scratch, end, err := initial.begin()
	if err != nil {
		return prepared, err
	}
	defer end()

	if json.Unmarshal([]byte(restore.Origin(initial.DataDir)), &prepared) != nil || prepared.ID != from.ID {
		if prepared, err = build(ctx, from, initial, scratch); err != nil {
			return Prepared{}, err
		}
	}
	log, err := wal.Read(initial.DataDir)
	prepared.MemberID = log.MemberID
	return prepared, err
}

func build(ctx context.Context, from Recovery, initial InitialMember, scratch string) (prepared Prepared, err error) {
	if err := initial.checkEmpty(); err != nil {
		return prepared, err
	}
	if from.From == v1.FromSurvivor {
		if _, err := readLog(from.Source.URL, from.Replaces); err != nil {
			return prepared, err
		}
	}
	from.Source.ClusterID = from.Replaces
	opened, err := from.Source.open(ctx, scratch)
	if err != nil {
		return prepared, from.Source.explain(err)
	}
	if opened.Corrupt {
		return prepared, fmt.Errorf("%w; recover from a backup, with a time before the alarm", restore.ErrCorruptAlarm)
	}
	highest, err := from.Source.highestRevision(ctx)
	if err != nil {
		return prepared, err
	}

	member := initial.alone()
	// A cluster that has never had a write is at revision 1, but its database has no row.
	prepared = Prepared{PreparedData: v1.PreparedData{ID: from.ID, ClusterID: member.ClusterID(), Revision: max(opened.Revision, 1)}, SourceBytes: opened.Size}
	if opened.Version.Known() {
		prepared.Version = opened.Version.Series()
	}
	if !opened.Time.IsZero() {
		prepared.Time = new(metav1.NewTime(opened.Time).Rfc3339Copy())
	}
	switch prepared.HighestRevision = max(highest, from.HighestRevision); {
	case from.From == v1.FromSurvivor:
		prepared.Source, prepared.SourceBytes = "the log of "+initial.Name, SizeOf(from.Source.URL)
	case from.Snapshot != "":
		prepared.Source = fmt.Sprintf("the snapshot %s:%s", initial.Name, from.Snapshot)
	default:
		prepared.Source = "the backups in " + from.Source.URL
	}
	origin, _ := json.Marshal(prepared) // plain data always encodes
	return prepared, initial.fill(ctx, scratch, opened, member, prepared.HighestRevision, string(origin))
}

func (b Backup) highestRevision(ctx context.Context) (int64, error) {
	options, err := b.options()
	if err != nil {
		return 0, err
	}
	backups, err := export.Open(ctx, b.URL, options)
	if err != nil {
		return 0, err
	}
	defer backups.Close()
	return backups.HighestRevision(ctx)
}

// Discard empties a directory in which Prepare has worked. It fails while a run of Prepare is still writing there.
func Discard(dir string) error {
	unlock, err := fsutil.LockDir(dir)
	if err != nil {
		return err
	}
	defer unlock()
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}

// ReadLog says how far the log of a stopped member reaches, or why it cannot be a survivor's source.
func ReadLog(dataDir, clusterID string) v1.LogPosition {
	log, err := readLog(dataDir, clusterID)
	if err != nil {
		return v1.LogPosition{Error: logs.PlainText(err.Error())}
	}
	revision, err := source.Revision(datadir.Database(dataDir))
	if err != nil {
		return v1.LogPosition{Error: logs.PlainText("its database cannot be read: " + err.Error())}
	}
	return v1.LogPosition{Term: int64(log.Term), Index: int64(log.Index), Revision: revision}
}

func readLog(dataDir, clusterID string) (wal.Log, error) {
	switch log, err := wal.Read(dataDir); {
	case errors.Is(err, fs.ErrNotExist):
		return log, errors.New("its data directory has no log")
	case err == nil && log.ClusterID != clusterID:
		return log, fmt.Errorf("its log belongs to cluster %s, not %s", log.ClusterID, clusterID)
	default:
		return log, err
	}
}

// SizeOf adds up the files in a directory. It leaves out what it cannot read.
func SizeOf(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error { // a person may be deleting the files
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return err
	})
	return bytes
}
