package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// etcd and the API server read the CA only when they start. A renewal records that they must restart before it writes the
// CA, and drops that record only once the note of the stop has taken its place. From then on, a tick finishes the restart too.

const (
	// restartDueFile lies among the manifests, so that `kubeadm reset` removes it.
	restartDueFile = ".etcdplan-restart-due"
	// renewalCommand takes the place of a node's name in the note of a stop.
	renewalCommand = "renew-certificates"
	byRenewal      = "etcdplan " + renewalCommand
)

// isForRenewal reports whether the stop is only the first half of a restart. The note may be nil.
func (n *stopNote) isForRenewal() bool { return n != nil && n.By == byRenewal && n.Replaced == nil }

func (o Options) restartIsDue() bool {
	_, err := os.Stat(o.manifestPath(restartDueFile))
	return err == nil
}

// restartIsUnfinished reports whether a renewal has a restart to begin or to finish.
func (o Options) restartIsUnfinished() bool {
	stop, _ := o.loadStopNote() // reading the manifests reports the error
	return o.restartIsDue() || stop.isForRenewal()
}

// finishRestart restarts etcd and the API server, if this run or an earlier run has signed the CA again. It waits for no
// quorum, which may need the same command on other nodes.
func (r *renewal) finishRestart(ctx context.Context, found nodeCertificates) error {
	if !r.restartIsUnfinished() {
		return nil
	}
	if err := r.restart(ctx, found); err != nil {
		return fmt.Errorf("the certificates are valid, but the restart of etcd and the API server has not finished: %w. To finish it, run the command again", err)
	}
	return nil
}

func (r *renewal) restart(ctx context.Context, found nodeCertificates) error {
	stop, err := r.loadStopNote()
	if err != nil {
		return err
	}
	if r.Held = stop != nil && !stop.Starting && !stop.isForRenewal(); r.Held {
		return fsutil.RemoveDurably(r.manifestPath(restartDueFile))
	}
	if r.restartIsDue() {
		if err := r.checkRestart(found); err != nil {
			return err
		}
		if stop, err = r.recordStop(byRenewal, directory{}); err != nil {
			return err
		}
		if err := fsutil.RemoveDurably(r.manifestPath(restartDueFile)); err != nil {
			return err
		}
	}
	if !stop.Starting {
		r.Progress("Stopping etcd and the API server, which read the CA only when they start")
		if err := r.finishStop(ctx, stop); err != nil {
			return err
		}
	}
	r.Progress("Starting etcd and the API server")
	err = r.resumeNode(ctx, byRenewal)
	r.Restarted = err == nil
	return err
}

// checkRestart returns why a restart would do harm, or would not help.
func (r *renewal) checkRestart(found nodeCertificates) error {
	switch note, err := r.loadRestoreNote(); {
	case err != nil:
		return err
	case note != nil && !note.Done && !r.isOvertaken(note) && !r.holdsNothing(note):
		return errRestoring
	case len(found.manifests.faults) > 0:
		return found.manifests.faults[0]
	}
	if etcd := found.manifests.etcd; etcd != nil && etcd.Flags["force-new-cluster"] == "true" {
		return fmt.Errorf("%w; remove the flag", forcesNewCluster(etcd))
	}
	path := found.apiServerFile("etcd-cafile")
	trusted, _ := certutil.CertsFromFile(path) // the API server reports a file that it cannot read
	if len(trusted) > 0 && !slices.ContainsFunc(trusted, func(ca *x509.Certificate) bool { return time.Now().Before(ca.NotAfter) }) {
		return errors.New("the API server has its own copy of the expired CA; copy " + found.ca.path + " to " + path)
	}
	return nil
}
