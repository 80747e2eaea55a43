// Package rotation carries the stages of a CA rotation out in a directory of certificates, and proves with a new
// connection that etcd uses them. It keeps no state but its files, so it can be interrupted at any moment.
//
//	ca.crt, ca.key    what etcd trusts at its next start, and the key of the CA that signs
//	ca-both.crt       both CAs, from the stage Prepare to the stage Forget; the CA that signs comes first
//	ca-next.key       the new CA's key, until that CA signs
//	ca-outside.id     the new CA's ID, once that CA has issued the pair that lies outside the directory
//	next/             files that a person provides, and key pairs that are about to replace those in use
package rotation

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

const (
	trustFile, keyFile = "ca.crt", "ca.key"
	// BothFile holds both CAs of a rotation.
	BothFile    = "ca-both.crt"
	nextKeyFile = "ca-next.key"
	outsideFile = "ca-outside.id"
	nextDir     = "next"

	public, private = 0o644, 0o600
)

// Dir is a directory with a CA and the key pairs that it has issued. One goroutine may use it at a time.
type Dir struct {
	Path string
	// Serving names the pair that clients verify, and Others the remaining pairs. A pair is NAME.crt and NAME.key.
	Serving string
	Others  []string
	// Outside, if set, names a pair that lies in another directory. ReplaceOutside replaces it.
	Outside string
	// Idle means that no program runs with what ca.crt holds now, so that the file can change with no restart.
	Idle bool
	// ValidFrom says when a new CA becomes valid.
	ValidFrom func(earliest time.Time) time.Time

	identity *age.X25519Identity
	// encrypted keeps each answer, because encrypting again would change the status.
	encrypted    map[string][]byte
	encryptedFor string
}

func (d *Dir) path(name ...string) string {
	return filepath.Join(append([]string{d.Path}, name...)...)
}

func (d *Dir) has(name ...string) bool {
	_, err := os.Stat(d.path(name...))
	return err == nil
}

// write replaces a file, unless it has this content.
func (d *Dir) write(name string, content []byte, mode fs.FileMode) error {
	if held, err := os.ReadFile(d.path(name)); err == nil && bytes.Equal(held, content) {
		return nil
	}
	return fsutil.WriteAtomically(d.path(name), content, mode)
}

// read returns ca.crt, and both CAs of the rotation. Outside a rotation, both is the CA alone.
func (d *Dir) read() (active, both pki.Trust, err error) {
	if active, err = pki.LoadTrust(d.path(trustFile)); err != nil {
		return active, both, err
	}
	signer := pki.ID(active.Own[0])
	both, _ = pki.LoadTrust(d.path(BothFile)) // a damaged file counts as none, and another node sends it again
	switch previous, next := both.IDs(); {
	case previous == signer && both.Next != nil:
		// A person may have renewed the CA.
		both.Own = active.Own
	case next == signer && both.Previous != nil:
		both.Own = active.Own
	case previous == signer && (d.has(nextKeyFile) || !d.has(keyFile)):
		// The switch to the new CA was interrupted. With only the previous CA's key, a person has put former files back.
	case active.Previous != nil:
		// kubeadm has copied ca.crt from another node.
		both = active
	default:
		both = active.Alone()
	}
	return active, both, nil
}

// TrustedCAs returns what ca.crt holds, as in a member's configuration.
func (d *Dir) TrustedCAs() string {
	active, _ := pki.LoadTrust(d.path(trustFile)) // a file that cannot be read holds no two CAs
	return TrustedCAs(active)
}

// TrustedCAs describes a ca.crt as in a member's configuration.
func TrustedCAs(t pki.Trust) string {
	if previous, next := t.IDs(); next != "" {
		return v1.BothCAs(previous, next)
	}
	return ""
}

// CanTrust returns an error if Trust would fail.
func (d *Dir) CanTrust(trustedCAs string) error {
	_, _, err := d.contentFor(trustedCAs)
	return err
}

// Trust writes the ca.crt for a member's configuration. It takes effect when a program next starts.
func (d *Dir) Trust(trustedCAs string) error {
	if d.TrustedCAs() == trustedCAs {
		return nil
	}
	wanted, both, err := d.contentFor(trustedCAs)
	if err == nil && TrustedCAs(both) != "" {
		// A rollback needs the CA that is about to leave ca.crt.
		err = d.write(BothFile, both.PEM(), public)
	}
	if err != nil {
		return err
	}
	return d.write(trustFile, wanted.PEM(), public)
}

func (d *Dir) contentFor(trustedCAs string) (wanted, both pki.Trust, err error) {
	active, both, err := d.read()
	if err != nil {
		return wanted, both, err
	}
	status := Describe(both)
	status.Stage = d.stage(active, both)
	if err := runner.AdmitsCAs(status, trustedCAs); err != nil || trustedCAs == "" {
		return both.Alone(), both, err
	}
	return both, both, nil
}

// Describe returns the status of the CAs in a file.
func Describe(both pki.Trust) *v1.CertificatesStatus {
	describe := func(ca *x509.Certificate) v1.CA { return v1.CA{ID: pki.ID(ca), IssuedAt: metav1.NewTime(ca.NotBefore)} }
	status := &v1.CertificatesStatus{CA: describe(both.Own[0])}
	if both.Next != nil {
		status.Next = new(describe(both.Next[0]))
	}
	if both.Previous != nil {
		status.Previous = pki.ID(both.Previous[0])
	}
	return status
}

// Follow brings the directory to the requested stage, and returns its status. With no request, it only finishes what
// has begun. The status is nil if the directory has no CA.
func (d *Dir) Follow(request *v1.CARotation) *v1.CertificatesStatus {
	if request == nil {
		request = &v1.CARotation{}
	}
	fault := d.follow(request)
	active, both, err := d.read()
	if err != nil {
		return nil
	}
	status := Describe(both)
	if status.Stage = d.stage(active, both); fault == nil {
		fault = d.exchange(request, both, status)
	}
	if fault != nil {
		status.Waiting = logs.PlainText(fault.Error())
	}
	return status
}

func (d *Dir) follow(request *v1.CARotation) error {
	active, both, err := d.read()
	if err != nil {
		return err
	}
	switch request.Stage {
	case v1.CAForget:
		if _, next := both.IDs(); next != request.CA {
			return nil
		}
		return d.forget(active, both)
	case v1.CAPrepare, v1.CAIssue, v1.CARetire:
		if both, err = d.prepare(request, active, both); err != nil {
			return err
		}
	}
	issues := request.Stage == v1.CAIssue || request.Stage == v1.CARetire
	if issues && both.Next != nil && pki.ID(both.Next[0]) == request.CA && (d.Idle || TrustedCAs(active) == TrustedCAs(both)) {
		if err := d.switchCA(both); err != nil {
			return err
		}
		both = both.Switched()
	}
	if both.Previous == nil {
		return nil
	}
	return d.issue(request.Stage, active, both)
}

// forget deletes the CA that is not in use. It leaves alone the files that a person has provided for a rotation that
// has not taken place.
func (d *Dir) forget(active, both pki.Trust) error {
	if both.Previous != nil {
		if err := d.issue(v1.CARetire, active, both); err != nil || d.OutsideIsDue() {
			return err
		}
	}
	if TrustedCAs(active) != "" && !d.Idle {
		return nil
	}
	if both.Previous != nil {
		if err := os.RemoveAll(d.path(nextDir)); err != nil {
			return err
		}
	}
	if err := d.Trust(""); err != nil {
		return err
	}
	return errors.Join(fsutil.RemoveDurably(d.path(nextKeyFile)), fsutil.RemoveDurably(d.path(BothFile)), fsutil.RemoveDurably(d.path(outsideFile)))
}

// authority returns the new CA with its key. The error wraps fs.ErrNotExist if that key is not here.
func (d *Dir) authority(both pki.Trust) (*pki.Authority, error) {
	certs := pki.EncodeCerts(both.Switched().Own...)
	for _, name := range []string{nextKeyFile, keyFile} {
		key, err := os.ReadFile(d.path(name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if authority, err := pki.ParseAuthority(certs, key); err == nil {
			return authority, nil
		}
	}
	return nil, fmt.Errorf("the new CA's key: %w", fs.ErrNotExist)
}
