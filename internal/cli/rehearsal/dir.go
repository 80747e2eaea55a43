package rehearsal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
)

// Dir is a rehearsal's directory.
type Dir struct {
	Path string
	// Run is the directory of this run's hosts and logs. Each run has its own, so that it neither uses nor overwrites an
	// earlier run's data.
	Run string
	// Backups stands in for the bucket of every plan.
	Backups string
	// EarlierBackups is where the backups of the previous rehearsal have moved, if they have.
	EarlierBackups string

	temporary bool
	unlock    func()
}

// OpenDir locks a directory for one rehearsal. If path is empty, it creates a temporary directory, which Close
// removes. stages are the plans that the rehearsal is to apply.
func OpenDir(path string, stages ...*v1.EtcdLifecyclePlan) (dir *Dir, err error) {
	hasBucket := slices.ContainsFunc(stages, func(p *v1.EtcdLifecyclePlan) bool { return p.Spec.Snapshots.URL != "" })
	dir = &Dir{temporary: path == ""}
	if dir.temporary {
		if path, err = os.MkdirTemp("", "etcdplan-"); err != nil {
			return nil, err
		}
	}
	if dir.Path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir.Path, 0o700); err != nil {
		return nil, err
	}
	if dir.unlock, err = fsutil.TryLock(dir.Path, syscall.LOCK_EX); err != nil {
		return nil, fmt.Errorf("locking %s: %w", dir.Path, err)
	} else if dir.unlock == nil {
		return nil, fmt.Errorf("another rehearsal is using %s", dir.Path)
	}
	err = dir.checkOwnFiles()
	if err == nil && hasBucket {
		_, err = dir.checkOwnBackups()
	}
	if err != nil {
		dir.unlock()
		return nil, err
	}
	if dir.Run, err = os.MkdirTemp(dir.Path, time.Now().Format("run-20060102-150405-")); err == nil {
		err = dir.prepareBackups(hasBucket)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// Kubeconfig is the path of the API server's kubeconfig.
func (d *Dir) Kubeconfig() string { return filepath.Join(d.Path, kubeconfigFile) }

// PKI is the directory of ca.crt, client.crt and client.key.
func (d *Dir) PKI() string { return filepath.Join(d.Path, pkiDir) }

// Members is the path of members.json.
func (d *Dir) Members() string { return filepath.Join(d.Path, membersFile) }

// write replaces one of ownFiles. It fails if someone has put another file at that path. It writes by renaming, so
// that a reader never sees half a file.
func (d *Dir) write(name string, content []byte) error {
	next := filepath.Join(d.Run, "."+filepath.Base(name))
	if err := os.WriteFile(next, content, 0o600); err != nil {
		return err
	}
	if err := d.checkOwnFile(name); err != nil {
		return err
	}
	return os.Rename(next, filepath.Join(d.Path, name))
}

// writeCredentials writes the CA and the client's key pair. It removes the old key first and writes the new key last,
// because the next run recognizes a key only by the matching certificate.
func (d *Dir) writeCredentials(ca []byte, client pki.KeyPair) error {
	if err := os.MkdirAll(d.PKI(), 0o700); err != nil {
		return err
	}
	if err := d.checkOwnFiles(); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(d.Path, keyFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(d.write(caFile, ca), d.write(certFile, client.CertPEM)); err != nil {
		return err
	}
	return d.write(keyFile, client.KeyPEM)
}

// Close unlocks the directory, and removes it if it is temporary.
func (d *Dir) Close() error {
	defer d.unlock()
	if d.temporary {
		return os.RemoveAll(d.Path)
	}
	d.removeUnusedBackups()
	return nil
}
