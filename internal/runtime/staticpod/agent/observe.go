package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// observation is the state of the host at one moment.
type observation struct {
	directory
	clientURL  string
	etcdStatus cluster.EndpointStatus
	etcdRun    run
	hasData    bool
	// dataInUse means that some process has etcd's database open.
	dataInUse bool

	apiServerRun   run
	apiServerReady bool
}

func (v *observation) etcdAnswers() bool { return v.etcdStatus.Error == "" }

func (v *observation) etcdServes() bool { return v.etcdStatus.HasQuorum || v.etcdStatus.Learner }

// lastObserved keeps what earlier observations found, since a single observation can miss it.
type lastObserved struct {
	apiServerReady bool
	// apiServerDownSince is zero while the API server is ready.
	apiServerDownSince time.Time
	// exit is etcd's termination message in the pod exitOfPod. It is kept because the kubelet soon deletes the
	// log.
	exit, exitOfPod string
	dataVersion     string

	// answered is etcd's latest status. stored is the revision in its database when that was last read.
	answered cluster.EndpointStatus
	stored   storedRevision

	// apiServerFault is why the API server was not ready, and apiServerNotAfter when its serving certificate expires.
	apiServerFault    error
	apiServerNotAfter time.Time
}

func (a *agent) observe(ctx context.Context) *observation {
	observed := &observation{directory: a.readManifests()}
	a.addStoppedManifests(observed)
	observed.etcdRun, observed.apiServerRun = a.runOf(observed.etcd), a.runOf(observed.apiServer)
	observed.clientURL = a.clientURL(observed)

	var asking sync.WaitGroup
	// While etcd is down, its API server may be down too, and a probe would only delay the step.
	step := a.journal.Step
	if observed.apiServer != nil && (step == nil || step.Program == manifest.APIServer || a.progress.etcdIsBack) {
		asking.Go(func() { a.probeAPIServer(ctx, observed.apiServer) })
	}
	observed.etcdStatus = cluster.EndpointStatus{Error: "was not asked"}
	if err := a.connect(); err == nil {
		observed.etcdStatus = a.askEtcd(ctx, observed.clientURL)
		if observed.etcd != nil && !observed.etcdAnswers() && observed.etcdStatus.AuthError != "" {
			observed.addFault(errors.New(observed.etcdStatus.AuthError))
		}
	} else if observed.etcd != nil {
		observed.addFault(fmt.Errorf("the agent has no client certificate for etcd: %w", err))
	}
	asking.Wait()
	observed.apiServerReady = observed.apiServer != nil && a.last.apiServerReady

	a.learnDisk(observed)
	a.inspectData(observed)
	a.followChanges(observed)
	a.learn(observed)
	return observed
}

// askEtcd queries the member's status. It uses a short timeout for a new learner, since restarting a stalled
// learner helps only early in the stall.
func (a *agent) askEtcd(ctx context.Context, clientURL string) cluster.EndpointStatus {
	if a.joiner.mayStall() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, runner.StalledAfter)
		defer cancel()
	}
	return a.etcd.Probe(ctx, clientURL)
}

// addStoppedManifests adds the old manifest to the observation while a step has taken it out of the directory.
func (a *agent) addStoppedManifests(observed *observation) {
	if observed.apiServer == nil {
		observed.apiServer = a.stoppedAPIServer()
	}
	step := a.journal.Step
	switch {
	case step == nil:
	case step.Program == manifest.Etcd && observed.etcd == nil:
		observed.etcd, _ = step.From.parse(step.Program) // it was parsed before the step
	case step.Program == manifest.APIServer && observed.apiServer == nil:
		observed.apiServer, _ = step.From.parse(step.Program)
	}
}

// address returns the API server's advertised address, which kubeadm also gives to etcd, or else the node's
// address.
func (a *agent) address(observed *observation) string {
	if observed.apiServer != nil {
		if ip := net.ParseIP(observed.apiServer.Flags["advertise-address"]); ip != nil && !ip.IsUnspecified() {
			return ip.String()
		}
	}
	return a.Address
}

func (a *agent) clientURL(observed *observation) string {
	advertised := ""
	if observed.etcd != nil {
		advertised = observed.etcd.FirstURL("advertise-client-urls")
	}
	return cmp.Or(advertised, a.journal.Member.Peer.ClientURL, manifest.DefaultURL(a.address(observed), manifest.ClientPort))
}

func (a *agent) pkiPath(file string) string { return filepath.Join(a.PKIDir, file) }

// connect makes the etcd client, and replaces it whenever the CA has changed.
func (a *agent) connect() error {
	authority, err := os.ReadFile(a.pkiPath("ca.crt"))
	if err != nil || (a.etcd != nil && bytes.Equal(authority, a.trusts)) {
		return err
	}
	credentials, err := pki.LoadClientTLS(a.pkiPath("ca.crt"), a.pkiPath("healthcheck-client.crt"), a.pkiPath("healthcheck-client.key"))
	if err != nil {
		return err
	}
	if a.etcd != nil {
		a.etcd.Close()
	}
	a.etcd, a.trusts, a.credentials = etcd.NewClient(credentials), authority, credentials
	return nil
}

func (a *agent) inspectData(observed *observation) {
	var err error
	if err = a.missingDisk(); err == nil {
		observed.hasData, err = datadir.HasData(a.DataDir)
	}
	observed.addFault(err)

	observed.dataInUse, err = a.dataInUse()
	observed.addFault(err)
}

// dataInUse reports whether an etcd has the database open, by trying the lock that etcd holds until it exits.
func (o Options) dataInUse() (bool, error) {
	unlock, err := fsutil.TryLock(datadir.Database(o.DataDir), syscall.LOCK_SH)
	if unlock != nil {
		unlock()
	}
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return unlock == nil, err
}

// learn records in the journal what the observation shows about the member. The member's identity comes only
// from etcd's own answers.
func (a *agent) learn(observed *observation) {
	known := &a.journal.Member
	if observed.etcd == nil {
		switch {
		case known.Decommissioning != "":
			// Its etcd may still be running, and could write again to a directory that looks empty.
		case known.Peer.ID == "" && listens(observed.clientURL):
			known.Unexplained = true
		case !observed.hasData && len(observed.faults) == 0:
			// The controller sets join defaults only once a quorum has confirmed that this host has no member.
			*known = member{Unexplained: known.Unexplained && a.joinDefaults == nil}
		}
		return
	}

	if observed.etcd.isLegacy() && !a.journal.Managed && a.journal.Step == nil {
		known.Legacy = nil // the other tool owns etcd again
	}
	switch {
	case !observed.etcd.KeepsDataIn(a.DataDir) || (observed.etcdServes() && !observed.hasData && !known.HadData):
		known.Unexplained = true
	case observed.hasData && observed.dataInUse:
		known.Unexplained, known.HadData = false, true
	}
	if observed.etcdAnswers() {
		a.last.dataVersion, a.last.answered = "", observed.etcdStatus
		if observed.etcdStatus.MemberID != known.Peer.ID {
			// The node was reset and has joined as another member. The journal survives such a reset.
			known.ClusterID, known.Peer = "", v1.Peer{}
		}
	}
	if answer := observed.etcdStatus; answer.HasQuorum {
		if i := slices.IndexFunc(answer.Members, func(p v1.Peer) bool { return p.ID == answer.MemberID }); i >= 0 {
			known.ClusterID, known.Peer = answer.ClusterID, answer.Members[i]
			known.Peer.ClientURL = observed.clientURL
			a.journal.Sequence = max(a.journal.Sequence, a.journal.RestoredSequence)
			a.journal.ClientURLs = retention.ClientURLs(answer)
		}
	}
	if observed.etcdServes() {
		a.journal.Former = nil
	}
	a.learnImage(observed)
}

// listens reports whether anything holds the port of a URL on this host.
func listens(text string) bool {
	parsed, err := url.Parse(text)
	if err != nil {
		return false
	}
	conn, err := net.DialTimeout("tcp", parsed.Host, time.Second)
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return err == nil
}
