package rehearsal

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/process"
)

// Dir is a rehearsal's directory.
type Dir struct {
	Path string
	// Run holds this run's hosts and logs, so that an earlier run's are neither used nor lost.
	Run string

	temporary bool
	lock      *os.File
}

// OpenDir takes a directory for one rehearsal. Without a path, it makes one that Close removes.
func OpenDir(path string) (dir *Dir, err error) {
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
	if dir.lock, err = os.Open(dir.Path); err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("another rehearsal is using %s", dir.Path), dir.lock.Close())
	}
	if err := dir.refuseOthersCredentials(); err != nil {
		return nil, errors.Join(err, dir.lock.Close())
	}
	if dir.Run, err = os.MkdirTemp(dir.Path, time.Now().Format("run-20060102-150405-")); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// refuseOthersCredentials keeps a rehearsal from overwriting those of a real cluster.
func (d *Dir) refuseOthersCredentials() error {
	if _, err := os.Lstat(d.Members()); err == nil {
		return nil
	}
	for _, path := range []string{d.Kubeconfig(), d.PKI()} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s is not from a rehearsal, and would be overwritten", path)
		}
	}
	return nil
}

// Kubeconfig is the path of the API server's kubeconfig.
func (d *Dir) Kubeconfig() string { return filepath.Join(d.Path, "kubeconfig") }

// PKI holds ca.crt, client.crt and client.key.
func (d *Dir) PKI() string { return filepath.Join(d.Path, "pki") }

// Members is the path of members.json.
func (d *Dir) Members() string { return filepath.Join(d.Path, "members.json") }

// writeMembers renames, so that a reader never sees half a file.
func (d *Dir) writeMembers(members []process.Member) error {
	encoded, err := json.MarshalIndent(members, "", "  ")
	if err != nil {
		return err
	}
	next := filepath.Join(d.Run, ".members.json")
	if err := os.WriteFile(next, append(encoded, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(next, d.Members())
}

// Close lets the directory go.
func (d *Dir) Close() error {
	err := d.lock.Close()
	if d.temporary {
		err = errors.Join(err, os.RemoveAll(d.Path))
	}
	return err
}
