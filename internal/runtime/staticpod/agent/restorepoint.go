package agent

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// Each host runs its restore at another time, and may have to repeat it. But "the newest point" and "ten minutes ago"
// move. This file keeps every host, and every repeat, on one point.

// asked identifies the source and the point as the user gave them.
func (r *recovery) asked() string {
	if r.Ago > 0 {
		return fmt.Sprintf("%s at %s ago", r.Snapshot, r.Ago)
	}
	return fmt.Sprintf("%s at %s", r.Snapshot, r.Point)
}

// repeats reports whether this run repeats an interrupted run.
func (r *recovery) repeats() bool { return r.unfinished != nil && r.unfinished.Asked == r.asked() }

// openPoint gets the database to restore, in the scratch directory if it must be downloaded or built.
func (r *recovery) openPoint(ctx context.Context) (err error) {
	from, note := restore.From{Source: r.Snapshot, Options: r.Keys, Point: r.Point}, r.unfinished
	if r.Ago > 0 && len(r.Peers) > 1 {
		return fmt.Errorf("a time ago is another moment on each node; use --time %s on every node", from.Point.Time.UTC().Format(time.RFC3339Nano))
	}
	if note != nil && note.OwnData == r.Snapshot {
		if _, err := os.Stat(note.Aside); err == nil {
			from.Source = note.Aside
		}
	}
	if r.repeats() && (note.Revision > 0 || !note.Time.IsZero()) {
		from.Point = export.Point{Time: note.Time, Revision: note.Revision}
	}

	r.Progress("Reading the backup")
	r.Database, err = restore.Interruptible(ctx, func() (*restore.Opened, error) { return restore.Open(ctx, from, r.scratchDir()) })
	if snapshot.IsDamage(err) {
		return fmt.Errorf("%w; copy it again, or use another", err)
	} else if err != nil {
		return err
	}
	if r.Database.HasOtherPoints {
		if r.Ago > 0 {
			r.Pinned = from.Point
		} else if r.Point == (export.Point{}) && r.Database.InHistory {
			r.Pinned.Revision = r.Database.Revision
		}
		return r.readBackedUp(ctx)
	}

	given, _ := os.Stat(r.Database.From) // a name within an archive or a bucket is no file
	own, _ := os.Stat(datadir.Database(r.DataDir))
	if r.fromOwnData = os.SameFile(given, own); r.fromOwnData && len(r.Peers) > 1 {
		return fmt.Errorf("%s is this node's own database, and every node needs the same file; copy it out of the data directory, and then to each node", r.Database.From)
	}
	return nil
}

// readBackedUp notes the revisions that the source has seen, which the new cluster must pass.
func (r *recovery) readBackedUp(ctx context.Context) error {
	backups, err := export.Open(ctx, r.Snapshot, r.Keys)
	if err != nil {
		return err
	}
	defer backups.Close()
	contents, err := backups.List(ctx)
	r.backedUp = map[string]int64{}
	for _, span := range contents.Ranges {
		r.backedUp[span.ClusterID] = max(r.backedUp[span.ClusterID], span.ToRevision)
	}
	for _, saved := range contents.Snapshots {
		r.backedUp[saved.ClusterID] = max(r.backedUp[saved.ClusterID], saved.Revision)
	}
	return err
}

// checkNewestIsShared fails if other hosts may find another newest point. running has the cluster ID of each peer.
func (r *recovery) checkNewestIsShared(own survey.Node, running map[string]string) error {
	if r.Pinned.Revision == 0 || len(r.Member.Peers) == 1 || r.repeats() {
		return nil
	}
	switch newest := r.Database.ClusterID; {
	case newest != r.journal.Member.ClusterID && newest != own.Cluster() && slices.Contains(slices.Collect(maps.Values(running)), newest):
		return fmt.Errorf("the newest backup is from the cluster %s, which a peer runs and this node is not known to be in; "+
			"if a node is restored already, add the --revision that it printed, or else add --revision %d on every node", newest, r.Pinned.Revision)
	case r.Force && own.EtcdHasQuorum && newest == own.EtcdCluster:
		return fmt.Errorf("etcd still accepts writes, so each node would find another newest point; add --revision %d on every node", r.Pinned.Revision)
	default:
		return nil
	}
}
