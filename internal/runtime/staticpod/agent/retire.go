package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// retire stops a removed member. Its data is set aside once it has stopped.
func (a *agent) retire(seen *view) error {
	if err := a.backUp(seen.etcd.File, seen.etcd.Content); err != nil {
		return err
	}
	known := &a.journal.Member
	// Inside the data directory, since that may be a disk of its own.
	known.Retiring = filepath.Join(a.DataDir, fmt.Sprintf("removed-%s-%d", known.Peer.ID, time.Now().Unix()))
	if a.progress = (progress{}); a.journal.Step != nil {
		a.end(a.journal.Step)
	}
	err := a.journal.save()
	if err == nil {
		err = removeDurably(a.manifestPath(seen.etcd.File))
	}
	if err != nil {
		known.Retiring = ""
	}
	return err
}

// finishRetiring reports whether it has moved the data.
func (a *agent) finishRetiring(seen *view) bool {
	known := &a.journal.Member
	if seen.etcd != nil {
		// The retirement was interrupted, or a new member has come. Neither has data to move yet.
		known.Retiring = ""
	}
	if known.Retiring == "" || !a.progress.data.freeFor(seen.dataInUse, quietFor) {
		return false
	}
	if err := os.Rename(filepath.Join(a.DataDir, "member"), known.Retiring); err != nil && !errors.Is(err, fs.ErrNotExist) {
		seen.addFault(err)
		return false
	}
	a.Log.Info("set a removed member's data aside", "path", known.Retiring)
	*known = member{}
	return true
}
