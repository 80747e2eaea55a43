package rehearsal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	backupsDir = "backups"
	// backupsMark is an empty directory in backupsDir, which shows that a rehearsal created backupsDir. A rehearsal's
	// backups look like any others, so their content cannot show it.
	backupsMark = ".rehearsal"
	// earlierBackupsDir is where a run keeps the backups of the rehearsal before it.
	earlierBackupsDir = "earlier-backups"
)

// prepareBackups sets up Backups. If a stage has a bucket, the directory starts empty, because a restore cannot choose
// between the backups of two clusters.
func (d *Dir) prepareBackups(hasBucket bool) error {
	d.Backups = filepath.Join(d.Path, backupsDir)
	switch used, notOwn := d.checkOwnBackups(); {
	case notOwn != nil:
		// Someone may apply a plan with a bucket later, and its backups must not land among other files.
		d.Backups = filepath.Join(d.Run, backupsDir)
	case used && hasBucket:
		d.EarlierBackups = filepath.Join(d.Run, earlierBackupsDir)
		if err := os.Rename(d.Backups, d.EarlierBackups); err != nil {
			return err
		}
	}
	return os.MkdirAll(filepath.Join(d.Backups, backupsMark), 0o700)
}

// checkOwnBackups fails if backupsDir is not a directory, or if it has content and no rehearsal created it. used
// reports whether it holds an earlier rehearsal's backups.
func (d *Dir) checkOwnBackups() (used bool, err error) {
	path := filepath.Join(d.Path, backupsDir)
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.IsDir():
		return false, foreignFileError(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil || len(entries) == 0 {
		return false, err
	}
	if _, err := os.Lstat(filepath.Join(path, backupsMark)); err != nil {
		return false, foreignFileError(path)
	}
	return len(entries) > 1, nil
}

// removeUnusedBackups removes the directory of backups if it holds only its mark.
func (d *Dir) removeUnusedBackups() {
	if entries, _ := os.ReadDir(d.Backups); len(entries) == 1 && entries[0].Name() == backupsMark {
		_ = errors.Join(os.Remove(filepath.Join(d.Backups, backupsMark)), os.Remove(d.Backups)) // an empty directory harms nobody
	}
}
