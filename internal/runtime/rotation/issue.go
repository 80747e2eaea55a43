package rotation

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
)

// lastDays is how long before the previous CA expires that the members stop serving with its certificate.
const lastDays = 7 * 24 * time.Hour

// CanStillServe reports whether a certificate of the previous CA may go on serving.
func CanStillServe(previous *x509.Certificate) bool { return time.Until(previous.NotAfter) > lastDays }

// switchCA makes the new CA the one that signs. Its last write decides, and issue does the rest.
func (d *Dir) switchCA(both pki.Trust) error {
	if time.Now().Before(both.Next[0].NotBefore) {
		return errors.New("the new CA is not valid yet by this node's clock; set the clock")
	}
	if _, err := d.authority(both); errors.Is(err, fs.ErrNotExist) {
		// The files may have changed, or expired, since they were first checked.
		if _, _, err := d.readProvided(&v1.CARotation{CA: pki.ID(both.Next[0])}, both); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	// A person may have put the former files back after an earlier switch.
	if err := fsutil.RemoveDurably(d.path(outsideFile)); err != nil {
		return err
	}
	return d.write(BothFile, both.Switched().PEM(), public)
}

// issue replaces whatever is still from the previous CA. With the stage Issue or Retire, it also adds the previous
// CA's signature to the serving certificate, or removes it.
func (d *Dir) issue(stage v1.CAStage, active, both pki.Trust) error {
	if pki.ID(active.Own[0]) != pki.ID(both.Own[0]) {
		// ca.crt goes first, since the node's own clients must trust the new CA before etcd serves with it.
		if err := d.write(trustFile, both.PEM(), public); err != nil {
			return err
		}
	}
	if key, err := os.ReadFile(d.path(nextKeyFile)); err == nil {
		if err := d.write(keyFile, key, private); err != nil {
			return err
		}
		if err := errors.Join(fsutil.RemoveDurably(d.path(nextDir, keyFile)), fsutil.RemoveDurably(d.path(nextKeyFile))); err != nil {
			return err
		}
	}

	for _, name := range d.pairs() {
		var vouched []byte
		if name == d.Serving && stage != v1.CARetire {
			if d.keepsServing(both) {
				continue
			}
			vouched = crossOf(both)
		}
		if err := d.replace(name, both, vouched); err != nil {
			return fmt.Errorf("cannot replace %s: %w", d.path(name+".crt"), err)
		}
	}

	serving, err := os.ReadFile(d.path(d.Serving + ".crt"))
	if err != nil || (stage != v1.CAIssue && stage != v1.CARetire) || both.Cross == nil {
		return nil //nolint:nilerr // a node with no member has no serving certificate
	}
	// kubeadm writes a serving certificate without the previous CA's signature.
	if serving = bytes.ReplaceAll(serving, crossOf(both), nil); stage == v1.CAIssue {
		serving = append(serving, crossOf(both)...)
	}
	return d.write(d.Serving+".crt", serving, public)
}

func crossOf(both pki.Trust) []byte {
	if both.Cross == nil {
		return nil
	}
	return pki.EncodeCerts(both.Cross)
}

// keepsServing reports whether the previous CA's serving certificate stays for now. Without a cross-signed CA, that
// is the only certificate that the previous CA's clients accept.
func (d *Dir) keepsServing(both pki.Trust) bool {
	cert, err := pki.LoadCertificate(d.path(d.Serving + ".crt"))
	return both.Cross == nil && err == nil && cert.CheckSignatureFrom(both.Previous[0]) == nil &&
		CanStillServe(cert) && CanStillServe(both.Previous[0])
}

// replace gives a pair a new key and a certificate of the new CA. The new pair waits in next until both its files are
// in place, so an interruption between the two is mended.
func (d *Dir) replace(name string, both pki.Trust, vouched []byte) error {
	old, err := os.ReadFile(d.path(name + ".crt"))
	if err != nil {
		return err
	}
	if !pki.IssuedBy(both.Own[0], old) {
		pair, err := d.nextPair(name, d.path(name+".crt"), both)
		if err != nil {
			return err
		}
		if err := d.write(name+".key", pair.KeyPEM, private); err != nil {
			return err
		}
		if err := d.write(name+".crt", append(pair.CertPEM, vouched...), public); err != nil {
			return err
		}
	}
	return d.dropNextPair(name)
}

// nextPair returns the pair that waits in next. If there is none, it first issues one like the certificate in use.
func (d *Dir) nextPair(name, inUse string, both pki.Trust) (pki.KeyPair, error) {
	pair := pki.KeyPair{CertPEM: d.readText(nextDir, name+".crt"), KeyPEM: d.readText(nextDir, name+".key")}
	authority, err := d.authority(both)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return pair, d.checkProvided(name, both)
	case err != nil || authority.IsCurrent(pair.CertPEM, pair.KeyPEM, nil, time.Now()):
		return pair, err
	}
	old, err := pki.LoadCertificate(inUse)
	if err != nil {
		return pair, err
	}
	if pair, err = authority.Reissue(old); err != nil {
		return pair, err
	}
	if err := fsutil.WriteAtomically(d.path(nextDir, name+".key"), pair.KeyPEM, private); err != nil {
		return pair, err
	}
	return pair, fsutil.WriteAtomically(d.path(nextDir, name+".crt"), pair.CertPEM, public)
}

func (d *Dir) dropNextPair(name string) error {
	return errors.Join(fsutil.RemoveDurably(d.path(nextDir, name+".crt")), fsutil.RemoveDurably(d.path(nextDir, name+".key")))
}

// stage returns the stage that the files have reached, if the new CA signs.
func (d *Dir) stage(active, both pki.Trust) v1.CAStage {
	if both.Previous == nil || pki.ID(active.Own[0]) != pki.ID(both.Own[0]) || d.has(nextKeyFile) || d.OutsideIsDue() {
		return ""
	}
	stage := v1.CARetire
	for _, name := range d.pairs() {
		switch cert := d.readText(name + ".crt"); {
		case pki.IssuedBy(both.Own[0], cert):
			if both.Cross != nil && bytes.Contains(cert, crossOf(both)) {
				stage = v1.CAIssue
			}
		case name == d.Serving && d.keepsServing(both):
			stage = v1.CAIssue
		default:
			return ""
		}
	}
	return stage
}
