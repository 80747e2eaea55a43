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

// view is one look at the host.
type view struct {
	directory
	clientURL string
	answer    cluster.EndpointStatus
	etcdRun   run
	hasData   bool
	// dataInUse means that some process has etcd's database open.
	dataInUse bool

	apiServerRun   run
	apiServerReady bool
}

func (v *view) etcdAnswers() bool { return v.answer.Error == "" }

func (v *view) etcdServes() bool { return v.answer.HasQuorum || v.answer.Learner }

// lastSeen carries over what a single look can miss.
type lastSeen struct {
	apiServerReady bool
	// apiServerDownSince is zero while the API server is ready.
	apiServerDownSince time.Time
	// exit outlasts its log, which the kubelet soon deletes.
	exit, exitOfPod string
	dataVersion     string

	// answered is etcd's latest answer, and stored what its database held when that was last read.
	answered cluster.EndpointStatus
	stored   storedRevision

	// apiServerFault is why the API server was not ready, and apiServerNotAfter when its serving certificate expires.
	apiServerFault    error
	apiServerNotAfter time.Time
}

func (a *agent) look(ctx context.Context) *view {
	seen := &view{directory: a.readManifests()}
	a.bridgeStop(seen)
	seen.etcdRun, seen.apiServerRun = a.runOf(seen.etcd), a.runOf(seen.apiServer)
	seen.clientURL = a.clientURL(seen)

	var asking sync.WaitGroup
	// While etcd is away, so may its API server be, and asking would only hold the step up.
	step := a.journal.Step
	if seen.apiServer != nil && (step == nil || step.Program == manifest.APIServer || a.progress.etcdIsBack) {
		asking.Go(func() { a.probeAPIServer(ctx, seen.apiServer) })
	}
	seen.answer = cluster.EndpointStatus{Error: "was not asked"}
	if err := a.connect(); err == nil {
		seen.answer = a.askEtcd(ctx, seen.clientURL)
		if seen.etcd != nil && !seen.etcdAnswers() && seen.answer.AuthError != "" {
			seen.addFault(errors.New(seen.answer.AuthError))
		}
	} else if seen.etcd != nil {
		seen.addFault(fmt.Errorf("the agent has no client certificate for etcd: %w", err))
	}
	asking.Wait()
	seen.apiServerReady = seen.apiServer != nil && a.last.apiServerReady

	a.learnDisk(seen)
	a.inspectData(seen)
	a.followChanges(seen)
	a.learn(seen)
	return seen
}

// askEtcd does not wait long for a new learner, which is worth restarting only early in its stall.
func (a *agent) askEtcd(ctx context.Context, clientURL string) cluster.EndpointStatus {
	if a.joiner.mayStall() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, runner.StalledAfter)
		defer cancel()
	}
	return a.etcd.Ask(ctx, clientURL)
}

// bridgeStop goes on seeing the old manifest while a step has it out of the directory.
func (a *agent) bridgeStop(seen *view) {
	if seen.apiServer == nil {
		seen.apiServer = a.stoppedAPIServer()
	}
	step := a.journal.Step
	switch {
	case step == nil:
	case step.Program == manifest.Etcd && seen.etcd == nil:
		seen.etcd, _ = step.From.parse(step.Program) // it was parsed before the step
	case step.Program == manifest.APIServer && seen.apiServer == nil:
		seen.apiServer, _ = step.From.parse(step.Program)
	}
}

// address is the API server's, which kubeadm also gives to etcd.
func (a *agent) address(seen *view) string {
	if seen.apiServer != nil {
		if ip := net.ParseIP(seen.apiServer.Flags["advertise-address"]); ip != nil && !ip.IsUnspecified() {
			return ip.String()
		}
	}
	return a.Address
}

func (a *agent) clientURL(seen *view) string {
	advertised := ""
	if seen.etcd != nil {
		advertised = seen.etcd.FirstURL("advertise-client-urls")
	}
	return cmp.Or(advertised, a.journal.Member.Peer.ClientURL, manifest.DefaultURL(a.address(seen), manifest.ClientPort))
}

func (a *agent) pkiPath(file string) string { return filepath.Join(a.PKIDir, file) }

// connect makes a new client whenever the CA has changed.
func (a *agent) connect() error {
	authority, err := os.ReadFile(a.pkiPath("ca.crt"))
	if err != nil || a.etcd != nil && bytes.Equal(authority, a.trusts) {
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

func (a *agent) inspectData(seen *view) {
	var err error
	if err = a.missingDisk(); err == nil {
		seen.hasData, err = datadir.HasData(a.DataDir)
	}
	seen.addFault(err)

	seen.dataInUse, err = a.dataInUse()
	seen.addFault(err)
}

// dataInUse tries the lock that etcd holds on its database until it exits.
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

// learn records who the member is, from its own mouth.
func (a *agent) learn(seen *view) {
	known := &a.journal.Member
	if seen.etcd == nil {
		switch {
		case known.Retiring != "":
			// Its etcd may still be running, and could write again to a directory that looks empty.
		case known.Peer.ID == "" && listens(seen.clientURL):
			known.Unexplained = true
		case !seen.hasData && len(seen.faults) == 0:
			// A vacancy is a quorum's word that whatever ran here is no member.
			*known = member{Unexplained: known.Unexplained && a.vacancy == nil}
		}
		return
	}

	if seen.etcd.isLegacy() && !a.journal.Managed && a.journal.Step == nil {
		known.Legacy = nil // handed back for good
	}
	switch {
	case !seen.etcd.KeepsDataIn(a.DataDir) || seen.etcdServes() && !seen.hasData && !known.HadData:
		known.Unexplained = true
	case seen.hasData && seen.dataInUse:
		known.Unexplained, known.HadData = false, true
	}
	if seen.etcdAnswers() {
		a.last.dataVersion, a.last.answered = "", seen.answer
		if seen.answer.MemberID != known.Peer.ID {
			// The node was reset and has joined again, which this journal outlasts.
			known.ClusterID, known.Peer = "", v1.Peer{}
		}
	}
	if answer := seen.answer; answer.HasQuorum {
		if i := slices.IndexFunc(answer.Members, func(p v1.Peer) bool { return p.ID == answer.MemberID }); i >= 0 {
			known.ClusterID, known.Peer = answer.ClusterID, answer.Members[i]
			known.Peer.ClientURL = seen.clientURL
			a.journal.Sequence = max(a.journal.Sequence, a.journal.RestoredSequence)
			a.journal.ClientURLs = retention.ClientURLs(answer)
		}
	}
	if seen.etcdServes() {
		a.journal.Former = nil
	}
	a.learnImage(seen)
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
