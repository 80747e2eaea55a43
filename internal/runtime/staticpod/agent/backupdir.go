package agent

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// workerCredentials maps each file that a backup worker reads to its source in the PKI directory. The worker gets
// copies, because the PKI directory also holds the CA's key.
var workerCredentials = map[string]string{"ca.crt": "ca.crt", "tls.crt": "healthcheck-client.crt", "tls.key": "healthcheck-client.key"}

// offerBackupDir keeps the directory that a backup worker mounts up to date. It returns the directory's path, or ""
// if no worker can use it. A released node keeps no copy of the credentials.
func (a *agent) offerBackupDir() string {
	dir := filepath.Join(a.StateDir, "backup")
	var err error
	if a.journal.Managed && a.credentials != nil {
		if err = a.fillBackupDir(dir); err == nil {
			a.backupDirFault = ""
			return dir
		}
	} else if !a.journal.Managed {
		for name := range workerCredentials {
			err = errors.Join(err, fsutil.RemoveDurably(filepath.Join(dir, "client", name)))
		}
	}
	if err != nil && err.Error() != a.backupDirFault {
		a.backupDirFault = err.Error()
		a.Log.Error(err, "cannot update the backup worker's directory", "path", dir)
	}
	return ""
}

// fillBackupDir writes only what has changed. It never replaces a directory, which a worker may have mounted.
func (a *agent) fillBackupDir(dir string) error {
	for name, source := range workerCredentials {
		content, err := os.ReadFile(a.pkiPath(source))
		if err != nil {
			return err
		}
		path := filepath.Join(dir, "client", name)
		if held, err := os.ReadFile(path); err == nil && bytes.Equal(held, content) {
			continue
		}
		if err := fsutil.WriteAtomically(path, content, private); err != nil {
			return err
		}
	}
	return os.MkdirAll(filepath.Join(dir, "spool"), 0o700)
}
