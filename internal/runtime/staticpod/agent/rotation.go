package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/rotation"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// apiServerPair is kubeadm's name for the API server's client certificate for etcd.
const apiServerPair = "apiserver-etcd-client"

// trustChange is the part of a step that changes ca.crt. Its values are as in a member's configuration.
type trustChange struct {
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// startedWith records the CAs with which one run of the API server has started, once ca.crt has changed under it.
type startedWith struct {
	// Log is the run's log file.
	Log        string `json:"log,omitempty"`
	TrustedCAs string `json:"trustedCAs,omitempty"`
}

// rotationState is what the agent remembers of a CA rotation. All that must last is in the PKI directory.
type rotationState struct {
	dir rotation.Dir
	// proven is the last proof that has passed, for the run of etcd with the log provenIn.
	proven   rotation.Proof
	provenIn string
	// mounts are the files that the standby must replace, because the agent does not mount them.
	mounts []string
	// fault is the last error in replacing those files that was logged.
	fault string
}

// certificates returns the PKI directory.
func (a *agent) certificates() *rotation.Dir {
	dir := &a.rotation.dir
	dir.Path, dir.Serving, dir.Others, dir.ValidFrom = a.PKIDir, "server", []string{"peer", "healthcheck-client"}, pki.ValidFrom
	return dir
}

// certificatesInUse returns the PKI directory, with what a rotation must know about the programs that read it.
func (a *agent) certificatesInUse(observed *observation) *rotation.Dir {
	dir := a.certificates()
	// A member that has since been removed may have changed ca.crt under the API server.
	serverUsesFile := observed.apiServer != nil && a.apiServerTrusts(observed) == dir.TrustedCAs()
	dir.Idle, dir.Outside = observed.etcd == nil && !serverUsesFile && len(observed.faults) == 0, ""
	if observed.apiServer != nil {
		dir.Outside = apiServerPair
	}
	return dir
}

// followRotation brings the node's certificates to the requested stage. The request may be nil.
func (a *agent) followRotation(ctx context.Context, observed *observation, request *v1.CARotation) *v1.CertificatesStatus {
	dir := a.certificatesInUse(observed)
	var misplaced error
	if request != nil && request.Stage == v1.CAPrepare {
		if misplaced = a.usesKubeadmsFiles(observed); misplaced != nil {
			request = nil
		}
	}
	status := dir.Follow(request)
	if a.rotation.mounts = nil; dir.OutsideIsDue() && observed.apiServer != nil {
		cert, key := apiServerFiles(observed.apiServer)
		if dir.ReplaceOutside(cert, key) == nil {
			status = dir.Follow(request)
		} else {
			a.rotation.mounts = []string{cert, key}
		}
	}

	switch {
	case status == nil:
	case misplaced != nil:
		status.Waiting = logs.PlainText(misplaced.Error())
	case a.rotation.mounts != nil:
		status.Unproven = "the static pod " + standbyName + " has not replaced " + a.rotation.mounts[0] + " yet"
	case observed.etcd != nil && (status.Next != nil || status.Previous != ""):
		status.Unproven = a.whyUnproven(ctx, observed)
	}
	return status
}

// apiServerFiles returns the paths on the node of the API server's client certificate for etcd, and of its key.
func apiServerFiles(server *staticPod) (cert, key string) {
	return server.HostPath(server.Flags["etcd-certfile"]), server.HostPath(server.Flags["etcd-keyfile"])
}

// replaceAPIServerPair is the standby's part of a rotation. The pair lies beside the key of Kubernetes' own CA, so the
// agent never mounts its directory. The standby mounts only the two files, and only while they are due.
func (a *agent) replaceAPIServerPair() {
	dir := a.certificates()
	if dir.Outside = apiServerPair; !dir.OutsideIsDue() {
		return
	}
	// The standby has not loaded the journal, which readManifests needs. The agent reports a manifest with a fault.
	content, _ := os.ReadFile(a.manifestPath(apiServerFile))
	server := a.kubeadmPod(&directory{}, a.parse(manifestFile{File: apiServerFile, Content: content}), manifest.APIServer)
	if server == nil {
		return
	}
	if err := dir.ReplaceOutside(apiServerFiles(server)); err != nil && err.Error() != a.rotation.fault {
		a.rotation.fault = err.Error()
		a.Log.Error(err, "cannot replace the API server's client certificate for etcd")
	}
}

// usesKubeadmsFiles returns an error if etcd or the API server reads a file that a rotation would leave as it is.
func (a *agent) usesKubeadmsFiles(observed *observation) error {
	var wrong []string
	expect := func(pod *staticPod, flag, file string) {
		if value := pod.Flags[flag]; value != "" && pod.HostPath(value) != a.pkiPath(file) {
			wrong = append(wrong, fmt.Sprintf("--%s in %s at %s", flag, pod.File, a.pkiPath(file)))
		}
	}
	if etcd := observed.etcd; etcd != nil && !etcd.isLegacy() {
		for _, side := range []struct{ prefix, pair string }{{"", "server"}, {"peer-", "peer"}} {
			expect(etcd, side.prefix+"trusted-ca-file", "ca.crt")
			for _, direction := range []string{"", "client-"} {
				expect(etcd, side.prefix+direction+"cert-file", side.pair+".crt")
				expect(etcd, side.prefix+direction+"key-file", side.pair+".key")
			}
		}
	}
	if server := observed.apiServer; server != nil {
		expect(server, "etcd-cafile", "ca.crt")
		if cert, key := apiServerFiles(server); !filepath.IsAbs(cert) || !filepath.IsAbs(key) || cert == key {
			wrong = append(wrong, "--etcd-certfile and --etcd-keyfile in "+server.File+" at two files of the node")
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("etcdplan replaces only the files that kubeadm uses; point %s", strings.Join(wrong, ", and "))
	}
	return nil
}

// whyUnproven says what new connections to the node's etcd do not show, or returns "". It connects again only after a
// file has changed, or etcd has restarted.
func (a *agent) whyUnproven(ctx context.Context, observed *observation) string {
	if !observed.etcdAnswers() {
		return "etcd does not answer"
	}
	proof := a.certificates().ProofOf(observed.clientURL, "healthcheck-client", observed.etcd.FirstURL("initial-advertise-peer-urls"), "peer")
	if a.rotation.provenIn == observed.etcdRun.log && reflect.DeepEqual(proof, a.rotation.proven) {
		return ""
	}
	if err := proof.Check(ctx); err != nil {
		return logs.PlainText(err.Error())
	}
	a.rotation.proven, a.rotation.provenIn = proof, observed.etcdRun.log
	return ""
}

// changeOfTrust returns what a step must do to ca.crt, or nil if the file already holds these CAs.
func (a *agent) changeOfTrust(trustedCAs string) (*trustChange, error) {
	dir := a.certificates()
	if current := dir.TrustedCAs(); current != trustedCAs {
		return &trustChange{From: current, To: trustedCAs}, dir.CanTrust(trustedCAs)
	}
	return nil, nil
}

// trust writes ca.crt. It first records that the API server, which keeps running, has read the former file.
func (a *agent) trust(trustedCAs string) error {
	dir := a.certificates()
	if dir.TrustedCAs() == trustedCAs {
		return nil
	}
	if log := a.runOf(a.readManifests().apiServer).log; log != a.journal.APIServerTrust.Log {
		a.journal.APIServerTrust = startedWith{Log: log, TrustedCAs: dir.TrustedCAs()}
		a.logFailure(a.journal.save())
	}
	return dir.Trust(trustedCAs)
}

// apiServerTrusts returns the CAs with which the node's API server has started.
func (a *agent) apiServerTrusts(observed *observation) string {
	if known := a.journal.APIServerTrust; known.Log != "" && known.Log == observed.apiServerRun.log {
		return known.TrustedCAs
	}
	return a.certificates().TrustedCAs()
}
