package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// Recovery asks for a host's etcd to start again as a new cluster.
type Recovery struct {
	// Snapshot is one snapshot, or any other source of backups. Keys open it.
	Snapshot string
	Keys     export.Options
	// Stopped names the members that a person knows to be off.
	Stopped []string
	// Version is etcd's version, for an image whose tag names none.
	Version string
	// Progress is called with a description of each phase as it begins.
	Progress func(string)

	// The other fields are only for Restore.

	Point export.Point
	// Ago is set if the user gave Point.Time as a time ago.
	Ago time.Duration
	// Peers are the new cluster's peer URLs by name. Hosts that are given the same point and Peers form one new
	// cluster. If there are none, this host is the only member.
	Peers map[string]string
	// Attempt is how many bumps the revision is raised by, and also goes into the IDs. If it is 0, the host
	// chooses it.
	Attempt int
	// Force restores even if etcd has a quorum, or the snapshot has a CORRUPT alarm.
	Force bool
	// MayBeCutOff is called if the members that do not answer could form a quorum. Its error ends the restore.
	MayBeCutOff func(*survey.Unfenced) error
}

// Recovered is what Restore or Recover has done.
type Recovered struct {
	Member restore.Member
	// Database is nil if Recover has only finished an earlier run.
	Database *restore.Opened
	Attempt  int
	// Pinned is the point that other hosts must be given, if the point that was asked for may move.
	Pinned export.Point
	// Behind are the peers that were restored as a lower attempt, and so must be restored again.
	Behind []string
	// Already means that an earlier run had finished, and nothing was changed.
	Already bool
	// Aside is the backup directory to which the former data has moved, if there was any.
	Aside string
	Outcome
	// Machine says what a new machine still needs. It is nil on any other node.
	Machine *NewMachine
}

// Restore replaces the cluster with a new cluster that has a backup's data. It needs no API server, and the agent
// may be running or not. It stops nothing until the new data is ready, deletes no data, and continues where an
// interrupted run ended.
func Restore(ctx context.Context, options Options, wanted Recovery) (Recovered, error) {
	r := newRecovery(options, wanted)
	defer r.close()
	if err := r.takeOver(ctx); err != nil {
		return Recovered{}, err
	}
	err := r.undoAfter(ctx, r.restore(ctx))
	return r.Recovered, err
}

func (r *recovery) restore(ctx context.Context) error {
	if err := r.openPoint(ctx); err != nil {
		return err
	}
	if r.isOwnRestore() {
		r.Member.Token, r.Already = restore.Origin(r.DataDir), true
		return nil
	}
	if err := r.fitToDatabase(); err != nil {
		return err
	}
	r.Progress("Asking the other nodes")
	found, peers := r.look(ctx), r.peersClusters(ctx)
	// Hosts that restore together must agree on the attempt, and those that were restored first have passed it.
	served := found.Nodes[0].Report.HighestRevision
	if len(r.Member.Peers) == 1 {
		served = found.RevisionToPass()
	}
	if err := cmp.Or(r.checkNewestIsShared(found.Nodes[0], peers), r.chooseAttempt(peers, served)); err != nil {
		return err
	}
	if restore.Origin(r.DataDir) == r.Member.Token {
		if r.Already = !r.isInstalled(r.unfinished); r.Already {
			return nil
		}
		r.note = r.unfinished
		// A restore by the first release has made no epoch.
		r.note.Epoch = cmp.Or(r.note.Epoch, r.epochOf(r.describe(found, r.Database.From), found))
		return r.startCluster(ctx)
	}

	if err := r.admit(found); err != nil {
		// The cluster goes on without this node, so the interrupted run is undone.
		if note := r.unfinished; note != nil && len(note.Manifests) == 0 && len(found.WithQuorum()) > 0 {
			r.begin(restoreNote{})
		}
		return err
	}
	data, err := r.stage(ctx, found, r.Database.From)
	if err != nil {
		return err
	}
	r.begin(restoreNote{newData: data, Asked: r.asked(), Time: r.Pinned.Time, Revision: r.Pinned.Revision})
	if r.fromOwnData {
		r.note.OwnData = r.Snapshot
	}
	if err := r.stopCluster(ctx, &found); err != nil {
		return err
	}
	if unfenced := found.CheckFenced(nil); unfenced != nil && !unfenced.NeedsSilent {
		return unfenced
	}
	return r.switchOver(ctx, data, found)
}

// isOwnRestore reports whether the source is data that an earlier restore left on this host, with nothing for
// another restore to fix.
func (r *recovery) isOwnRestore() bool {
	db := r.Database
	return r.fromOwnData && r.unfinished == nil && r.Recovery.Attempt == 0 && restore.Origin(r.DataDir) != "" && db.Members == 1 && !db.NoSpace && !db.Corrupt
}

// admit returns why the cluster must not be replaced, or nil.
func (r *recovery) admit(found survey.Survey) error {
	if err := cmp.Or(r.checkVersion(), found.CheckNames(r.Stopped)); err != nil {
		return err
	}
	// The peers that have run the same restore have a quorum of their own. Any other quorum would be stopped.
	working := slices.DeleteFunc(found.WithQuorum(), func(n survey.Node) bool {
		return !n.Local && n.Cluster() == r.Member.ClusterID() && n.Cluster() != found.ClusterID
	})
	if len(working) > 0 && found.Nodes[0].Report.ClusterID == "" && r.Machine != nil {
		return fmt.Errorf("etcd on %s has a quorum, and this machine is not a part of its cluster; to replace that cluster, run the command on %[1]s", working[0].Name)
	}
	if !r.Force {
		// --force overrides all these problems, so all are reported at once.
		problems := []error{found.CheckAlone()}
		if r.Database.Corrupt {
			problems = append(problems, fmt.Errorf("%w; use an earlier snapshot, or add --force if this snapshot is from a healthy member", restore.ErrCorruptAlarm))
		}
		if len(working) > 0 {
			where := working[0].Name
			if working[0].Local {
				where = "this node"
			}
			problems = append(problems, fmt.Errorf("etcd on %s has a quorum, and a restore discards every write since the snapshot; if you mean that, add --force", where))
		}
		if err := errors.Join(problems...); err != nil {
			return err
		}
	}

	switch unfenced := found.CheckFenced(r.stoppedNames()); {
	case unfenced == nil:
		return nil
	case unfenced.NeedsSilent:
		return r.MayBeCutOff(unfenced)
	default:
		return fmt.Errorf("%w; or restore each of them too, with --peer", unfenced)
	}
}

// backedUpClusters returns the IDs of the clusters that the source's data has been in.
func (r *recovery) backedUpClusters() []string {
	if r.Database == nil {
		return nil
	}
	all := slices.Concat(r.stored.ClusterIDs, slices.Sorted(maps.Keys(r.backedUp)), []string{r.Database.ClusterID})
	return slices.DeleteFunc(all, func(id string) bool { return id == "" })
}
