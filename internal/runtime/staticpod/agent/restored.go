package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

var (
	errRestoring  = errors.New("etcdplan recover or etcdplan restore has not finished on this node; if it was interrupted, run it again")
	errRecovering = errors.New("the agent is replacing the cluster, as spec.recovery orders")
)

// restoreNote records a recovery or a restore on this node, from just before it stops anything. It keeps the agent
// off the node until it is done, and then informs the agent, since only the agent writes its journal.
type restoreNote struct {
	newData
	// Earlier is the revision at which the last finished restore had started, if the agent had not adopted it.
	Earlier int64 `json:"earlier,omitempty"`
	// Previous is the note that this one has replaced. It comes back if this run is undone.
	Previous *restoreNote `json:"previous,omitempty"`
	// Aside is the backup directory for the old data. OwnData is the source, if the source was that data.
	Aside   string `json:"aside,omitempty"`
	OwnData string `json:"ownData,omitempty"`
	// Asked identifies the source and the point on a restore's command line. If that point may move, Time or Revision
	// says where it was, so that a repeat of an interrupted run restores the same data.
	Asked    string    `json:"asked,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	Revision int64     `json:"revision,omitempty"`
	// Recovers is true for `etcdplan recover`. Task is the recovery's ID for the task Recover, which the agent resumes.
	Recovers bool   `json:"recovers,omitempty"`
	Task     string `json:"task,omitempty"`
	// OrderedAt is when the agent took that task.
	OrderedAt time.Time `json:"orderedAt,omitzero"`
	// Despite is the cluster that had already replaced the node's cluster when the run began.
	Despite string `json:"despite,omitempty"`

	// Told are the other nodes that were asked to stop. Stopped names those that have confirmed it.
	Told    []node   `json:"told,omitempty"`
	Stopped []string `json:"stopped,omitempty"`
	// Epoch is set before the new data moves into place.
	Epoch *epoch `json:"epoch,omitempty"`
	// Manifests are the manifests that a restore by the first release has taken out of the manifests directory.
	Manifests []manifestFile `json:"manifests,omitempty"`
	Done      bool           `json:"done,omitempty"`
}

// served returns the revision at which the last finished restore has started, or 0. The note may be nil.
func (n *restoreNote) served() int64 {
	switch {
	case n == nil:
		return 0
	case n.Done:
		return n.Sequence
	default:
		return n.Earlier
	}
}

// isInstalled reports whether the note's new data is in place, so that its run can only go forward.
func (o Options) isInstalled(note *restoreNote) bool {
	return note != nil && note.Token != "" && restore.Origin(o.DataDir) == note.Token
}

func (a *agent) restoreNotePath() string { return filepath.Join(a.StateDir, "restore.json") }

// restoreDir returns a directory that exists once the host may have voted in the cluster with this token, whatever its salt.
func (a *agent) restoreDir(token string) string {
	return filepath.Join(a.StateDir, "restores", unsalted(token))
}

// loadRestoreNote reads the note. It returns nil if there is no note.
func (a *agent) loadRestoreNote() (*restoreNote, error) {
	note, err := readJSON[restoreNote](a.restoreNotePath())
	if err != nil {
		return nil, fmt.Errorf("%w; remove the file, and run the command again", err)
	}
	return note, nil
}

func (a *agent) saveRestoreNote(note *restoreNote) error { return writeJSON(a.restoreNotePath(), note) }

// dropRestoreNote forgets a run that has changed no data.
func (a *agent) dropRestoreNote(note *restoreNote) error {
	if note.Previous != nil {
		return a.saveRestoreNote(note.Previous)
	}
	return fsutil.RemoveDurably(a.restoreNotePath())
}

// holdOffRestore takes a lock that keeps a restore from beginning during a tick. It returns an error while a
// restore runs, and after a restore was interrupted.
func (a *agent) holdOffRestore(ctx context.Context) (unlock func(), err error) {
	if unlock, err = fsutil.TryLock(a.ManifestsDir, syscall.LOCK_SH); err != nil {
		unlock = func() {} // the observation that follows reports what is wrong with the directory
	} else if unlock == nil {
		return nil, errRestoring
	}
	note, err := a.loadRestoreNote()
	switch {
	case note == nil:
	case note.Done:
		err = a.adoptRestore(note)
	case a.isOvertaken(note):
		a.Log.Info("another node has recovered the cluster, so the recovery that was interrupted here is over")
		err = a.dropRestoreNote(note)
	case a.holdsNothing(note):
		a.Log.Info("the recovery that was interrupted here keeps nothing stopped, so it is over")
		err = a.dropRestoreNote(note)
	case note.Task != "":
		a.resumeRecovery(ctx)
		err = errRecovering
	default:
		err = errRestoring
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// isOvertaken reports whether another recovery has replaced the node's cluster since the note's run began. A peer that
// has run the same restore does not count.
func (a *agent) isOvertaken(note *restoreNote) bool {
	fence := a.replacedBy()
	return fence != nil && fence.ClusterID != note.Despite && fence.ClusterID != note.Report.ClusterID
}

// holdsNothing reports whether an interrupted command has left nothing on the node to finish or to undo. That is so
// after `kubeadm reset`, which ends the stop but leaves the note.
func (a *agent) holdsNothing(note *restoreNote) bool {
	stop, err := a.loadStopNote()
	return stop == nil && err == nil && note.Task == "" && len(note.Manifests) == 0 && !a.isInstalled(note)
}

// adoptRestore saves a copy of the journal, and starts a new journal that keeps only what was known of the
// manifest. The new incarnation makes the agent reject every instruction that the snapshot brings back.
func (a *agent) adoptRestore(note *restoreNote) error {
	old, aside := a.journal, filepath.Join(a.restoreDir(note.Token), "journal.json")
	if _, err := os.Stat(aside); err != nil && old.saved != nil {
		if err := fsutil.WriteAtomically(aside, old.saved, private); err != nil {
			return err
		}
	}
	a.Log.Info("the node has been restored from a snapshot", "formerCluster", old.Member.ClusterID, "formerJournal", aside)
	if old.Step != nil {
		a.end(old.Step)
	}

	known := old.Member
	known.ClusterID, known.Peer, known.Decommissioning, known.LastRestart = "", v1.Peer{}, "", nil
	known.HadData, known.Unexplained = true, false
	a.journal = &journal{
		Format: journalFormat, Incarnation: rand.Text(), Managed: old.Managed, BackupLocation: old.BackupLocation, OwnDisk: old.OwnDisk,
		Sequence: old.Sequence, RestoredSequence: note.Sequence, Member: known, path: old.path,
		BeforeRestore: cmp.Or(old.Member.Declaration.Config, old.BeforeRestore),
		Space:         space{NoCure: old.Space.NoCure, RaisedQuota: old.Space.RaisedQuota},
	}
	a.changes, a.last = map[string]*change{}, lastObserved{}
	if err := a.journal.save(); err != nil {
		return err
	}
	return fsutil.RemoveDurably(a.restoreNotePath())
}
