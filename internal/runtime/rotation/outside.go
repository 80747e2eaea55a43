package rotation

import (
	"errors"
	"os"
	"syscall"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
)

// OutsideIsDue reports whether the new CA signs, and nobody has seen yet that it has issued the pair outside.
func (d *Dir) OutsideIsDue() bool {
	if d.Outside == "" {
		return false
	}
	_, both, err := d.read()
	return err == nil && both.Previous != nil && string(d.readText(outsideFile)) != pki.ID(both.Own[0])
}

// ReplaceOutside replaces the pair outside, if that is due. Several processes may call it at once.
func (d *Dir) ReplaceOutside(certFile, keyFile string) error {
	if !d.OutsideIsDue() {
		return nil
	}
	unlock, err := fsutil.TryLock(certFile, syscall.LOCK_EX)
	if unlock == nil {
		return err
	}
	defer unlock()
	_, both, err := d.read()
	if err != nil || !d.OutsideIsDue() {
		return err
	}
	inUse, err := os.ReadFile(certFile)
	if err != nil {
		return err
	}
	// On a node that has joined since the switch, kubeadm has issued the pair from the new CA.
	if !pki.IssuedBy(both.Own[0], inUse) || d.has(nextDir, d.Outside+".crt") {
		if err := d.overwriteOutside(certFile, keyFile, both); err != nil {
			return err
		}
	}
	if err := d.write(outsideFile, []byte(pki.ID(both.Own[0])), public); err != nil {
		return err
	}
	return d.dropNextPair(d.Outside)
}

// overwriteOutside writes into the two files, which may be all that is mounted of their directory. It changes neither
// file unless it can open both.
func (d *Dir) overwriteOutside(certFile, keyFile string, both pki.Trust) (err error) {
	var files [2]*os.File
	for i, name := range []string{keyFile, certFile} {
		if files[i], err = os.OpenFile(name, os.O_WRONLY, 0); err != nil {
			return err
		}
		defer func() { _ = files[i].Close() }()
	}
	pair, err := d.nextPair(d.Outside, certFile, both)
	if err != nil {
		return err
	}
	for i, content := range [][]byte{pair.KeyPEM, pair.CertPEM} {
		if _, err := files[i].Write(content); err != nil {
			return err
		}
		if err := errors.Join(files[i].Truncate(int64(len(content))), files[i].Sync()); err != nil {
			return err
		}
	}
	return nil
}
