package agent

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
)

var errRestoring = errors.New("etcdplan restore has not finished on this node; if it was interrupted, run it again")

// restoreNote is the file through which Restore informs the agent, since only the agent writes its journal.
type restoreNote struct {
	Token string `json:"token"`
	// Sequence is the restored etcd revision. Every step writes to etcd, so no restored EtcdJournal has a sequence
	// this high.
	Sequence int64 `json:"sequence"`
	// Earlier is the Sequence of a note that this one has replaced.
	Earlier int64 `json:"earlier,omitempty"`
	// OwnData is the source, if that was the host's own data, which the restore moves to Aside.
	OwnData string `json:"ownData,omitempty"`
	Aside   string `json:"aside,omitempty"`
	// Asked identifies the source and the point on the command line. If that point may move, Time or Revision says
	// where it was, so that a repeat of an interrupted run restores the same data.
	Asked    string    `json:"asked,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	Revision int64     `json:"revision,omitempty"`
	// Manifests are the manifests that Restore has taken out of the manifests directory.
	Manifests []manifestFile `json:"manifests"`
	Done      bool           `json:"done,omitempty"`
}

func (a *agent) restoreNotePath() string { return filepath.Join(a.StateDir, "restore.json") }

// restoreDir returns a directory that exists once the host may have voted in the cluster with this token.
func (a *agent) restoreDir(token string) string { return filepath.Join(a.StateDir, "restores", token) }

// loadRestoreNote reads the note. It returns nil if there is no note.
func (a *agent) loadRestoreNote() (*restoreNote, error) {
	content, err := os.ReadFile(a.restoreNotePath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	note := &restoreNote{}
	if err := json.Unmarshal(content, note); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); remove it, and restore again", a.restoreNotePath(), err)
	}
	return note, nil
}

func (a *agent) saveRestoreNote(note *restoreNote) error {
	content, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return writeAtomically(a.restoreNotePath(), content, private)
}

// holdOffRestore takes a lock that keeps a restore from beginning during a tick. It returns an error while a
// restore runs, and after a restore was interrupted.
func (a *agent) holdOffRestore() (unlock func(), err error) {
	if unlock, err = fsutil.TryLock(a.ManifestsDir, syscall.LOCK_SH); err != nil {
		unlock = func() {} // the observation that follows reports what is wrong with the directory
	} else if unlock == nil {
		return nil, errRestoring
	}
	note, err := a.loadRestoreNote()
	if note != nil {
		err = a.adoptRestore(note)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// adoptRestore saves a copy of the journal, and starts a new journal that keeps only what was known of the
// manifest. The new incarnation makes the agent reject every instruction that the snapshot brings back.
func (a *agent) adoptRestore(note *restoreNote) error {
	if !note.Done {
		return errRestoring
	}
	old, aside := a.journal, filepath.Join(a.restoreDir(note.Token), "journal.json")
	if _, err := os.Stat(aside); err != nil && old.saved != nil {
		if err := writeAtomically(aside, old.saved, private); err != nil {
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
		Format: journalFormat, Incarnation: rand.Text(), Managed: old.Managed, OwnDisk: old.OwnDisk,
		Sequence: old.Sequence, RestoredSequence: note.Sequence, Member: known, path: old.path,
		BeforeRestore: cmp.Or(old.Member.Declaration.Config, old.BeforeRestore),
	}
	a.changes, a.last = map[string]*change{}, lastObserved{}
	if err := a.journal.save(); err != nil {
		return err
	}
	return removeDurably(a.restoreNotePath())
}
