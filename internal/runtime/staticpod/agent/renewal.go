package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
)

// Renewal asks for a node's certificates for etcd to be issued again.
type Renewal struct {
	// TrustClock goes on even if the node's clock seems to be wrong.
	TrustClock bool
	// Progress is called with a description of each phase as it begins.
	Progress func(string)
}

// Expiry is a certificate's file, and the end of its validity.
type Expiry struct {
	Path     string
	NotAfter time.Time
}

// Renewed is what RenewCertificates has done, also if it has failed.
type Renewed struct {
	// CA is set if the CA was signed again. Leaves are the other certificates that were renewed.
	CA     *Expiry
	Leaves []Expiry
	// FormerDir holds the files that were replaced.
	FormerDir string
	// Restarted means that the kubelet has stopped etcd and the API server, and has their manifests again. Held means
	// that a recovery keeps both stopped.
	Restarted, Held bool

	// ExpiringCA is set if the CA is still valid, but is due. Serving is the API server's own certificate, if it has expired.
	ExpiringCA, Serving *Expiry
	// Others names the other control-plane nodes, as far as this node knows them.
	Others []string
}

// renewal is one run of RenewCertificates.
type renewal struct {
	*agent
	Renewal
	Renewed
}

// RenewCertificates renews those of the node's certificates for etcd that have expired or are due, on the same keys. If the
// CA has expired, it signs the CA again first, and restarts etcd and the API server last. It needs no API server, and the
// agent may be running or not. It continues where an interrupted run ended. If DataDir or PKIDir is empty, it is the
// directory that etcd's manifest uses.
func RenewCertificates(ctx context.Context, host Options, wanted Renewal) (Renewed, error) {
	if !host.IsControlPlane() {
		return Renewed{}, fmt.Errorf("%s has no manifest of etcd or of the API server; run the command on a control-plane node, or give --manifests-dir", host.ManifestsDir)
	}
	a, err := host.asVisitor()
	if err != nil {
		return Renewed{}, err
	}
	defer a.close()
	r := &renewal{agent: a, Renewal: wanted}
	err = r.run(ctx)
	return r.Renewed, err
}

func (r *renewal) run(ctx context.Context) error {
	if err := checkRenewalDirs(r.findDirs()); err != nil {
		return err
	}
	found, err := r.readCertificates()
	if err != nil {
		return err
	}
	r.Node = cmp.Or(r.Node, r.guessName(found.manifests.etcd))
	for _, other := range r.otherNodes() {
		r.Others = append(r.Others, other.Name)
	}
	r.ExpiringCA, r.Serving = found.expiringCA(), found.expiredServing()
	if len(found.stale()) == 0 && !r.restartIsUnfinished() {
		return found.faults()
	}
	if len(found.stale()) > 0 && !r.TrustClock {
		if err := r.checkClock(ctx, found); err != nil {
			return fmt.Errorf("%w, so nothing was changed; check the clock with `timedatectl`, and set it. If it is right, add --trust-clock", err)
		}
	}

	unlock, err := r.lockNode(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	// The agent may have renewed a certificate, or begun a step, before the lock was free.
	if r.journal, err = r.readJournal(); err != nil {
		return err
	}
	if found, err = r.readCertificates(); err != nil {
		return err
	}
	if err := r.renewStale(found); err != nil {
		if r.restartIsUnfinished() {
			return fmt.Errorf("%w. Then run the command again, which restarts etcd and the API server", err)
		}
		return err
	}
	return r.finishRestart(ctx, found)
}

// checkRenewalDirs returns an error if a directory is not the one that etcd uses.
func checkRenewalDirs(doubts []inspection.Doubt) error {
	for _, doubt := range doubts {
		if doubt.Used != "" {
			return fmt.Errorf("etcd uses %s, but this command was given --%s=%s; leave the flag out", doubt.Used, doubt.Flag, doubt.Read)
		} else if doubt.Flag == "pki-dir" {
			return fmt.Errorf("no manifest shows where etcd's certificates are, and %s has no ca.crt; give --pki-dir", doubt.Read)
		}
	}
	return nil
}

// lockNode keeps the agent and every other command off the node, as a restore does.
func (r *renewal) lockNode(ctx context.Context) (unlock func(), err error) {
	try := func() (func(), error) { return fsutil.TryLock(r.ManifestsDir, syscall.LOCK_EX) }
	if unlock, err = try(); unlock != nil || err != nil {
		return unlock, err
	}
	r.Progress("Waiting for the agent, or for another etcdplan command on this node")
	return awaitLock(ctx, try)
}

// renewStale renews as much as it can, so that one bad file does not keep the others expired.
func (r *renewal) renewStale(found nodeCertificates) error {
	stale := found.stale()
	if _, err := os.Stat(r.pkiPath("ca.key")); errors.Is(err, fs.ErrNotExist) && len(stale) > 0 {
		return found.needsIssuer("there is no " + r.pkiPath("ca.key") + ", so the CA is external")
	}
	if !found.ca.isValid() {
		if err := r.extendCA(found); err != nil {
			return err
		}
		var err error
		if found, err = r.readCertificates(); err != nil {
			return err
		}
		stale = found.stale()
	}
	for _, leaf := range stale {
		if err := r.renewLeaf(leaf); err != nil {
			found.unusable = append(found.unusable, fmt.Sprintf("%s cannot be renewed (%v); correct that, or have its CA issue it again", leaf.path, err))
		}
	}
	return found.faults()
}

func (r *renewal) extendCA(found nodeCertificates) error {
	content, err := pki.ExtendAuthority(r.PKIDir)
	if errors.Is(err, pki.ErrIntermediate) {
		return found.needsIssuer(fmt.Sprintf("%s is not valid, and %v", found.ca.path, err))
	} else if err != nil {
		return fmt.Errorf("%w; put the CA's own ca.key back, for example from another control-plane node", err)
	}
	// Once ca.crt is valid, nothing else shows that the programs still have the expired one.
	if err := fsutil.WriteAtomically(r.manifestPath(restartDueFile), nil, private); err != nil {
		return err
	}
	extended, err := r.replaceFile(found.ca.path, func() error { return fsutil.WriteAtomically(found.ca.path, content, 0o644) })
	if err == nil {
		r.CA = &extended
	}
	return err
}

func (r *renewal) renewLeaf(leaf certificateFile) error {
	// renew takes a path from the PKI directory, and the API server's certificate lies outside that directory.
	dir, err := filepath.Abs(r.PKIDir)
	if err != nil {
		return err
	}
	path, err := filepath.Abs(leaf.path)
	if err != nil {
		return err
	}
	file, err := filepath.Rel(dir, path)
	if err != nil {
		return err
	}
	old := *leaf.Certificate
	if old.NotBefore.After(time.Now()) {
		// It was issued under a wrong clock, so its successor has to expire earlier.
		old.NotBefore, old.NotAfter = time.Time{}, time.Time{}
	}
	renewed, err := r.replaceFile(leaf.path, func() error { return r.renew(file, &old) })
	if err == nil {
		r.Leaves = append(r.Leaves, renewed)
	}
	return err
}

// replaceFile keeps a copy of a certificate's file, and then calls write. The copies have a directory of their own, so
// that they push out no backup of a manifest.
func (r *renewal) replaceFile(path string, write func() error) (Expiry, error) {
	former, err := os.ReadFile(path)
	if err != nil {
		return Expiry{}, err
	}
	if bytes.Contains(former, []byte("PRIVATE KEY-----")) {
		return Expiry{}, errors.New("the file also holds a key, which must move to a file of its own")
	}
	dir := filepath.Join(r.StateDir, "former-certificates")
	kept := filepath.Join(dir, time.Now().UTC().Format("20060102T150405.000Z-")+filepath.Base(path))
	if err := fsutil.WriteAtomically(kept, former, private); err != nil {
		return Expiry{}, fmt.Errorf("keeping a copy of %s: %w", path, err)
	}
	if err := write(); err != nil {
		if held, _ := os.ReadFile(path); bytes.Equal(held, former) { // if in doubt, the copy stays
			err = errors.Join(err, os.Remove(kept))
		}
		return Expiry{}, err
	}
	r.FormerDir = dir
	cert, err := pki.LoadCertificate(path)
	if err != nil {
		return Expiry{}, err
	}
	return Expiry{path, cert.NotAfter}, nil
}
