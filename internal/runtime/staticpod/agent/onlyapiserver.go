package agent

import (
	"errors"
	"net"
	"net/url"
	"os"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
)

// A cluster's only API server is stopped before its etcd. Without etcd, the API server would leave the
// kubelet's calls hanging, and a kubelet that waits for those calls can take minutes to start etcd again.

const (
	// stoppedAPIServerFile holds the stopped API server's manifest. The kubelet reads no dot-file.
	stoppedAPIServerFile = ".etcdplan-stopped-" + apiServerFile
	// stopAPIServerWithin ends the wait for the standby, and for a port that may be a load balancer's.
	stopAPIServerWithin = 20 * time.Second
	// requestsEndIn is how long a stopping API server keeps its connections before the agent resets them. Its
	// watches would otherwise keep it running until the kubelet kills it, 30 s later.
	requestsEndIn = 2 * time.Second
)

// stoppedAPIServer returns the API server's manifest if the agent has taken it out, or else nil.
func (a *agent) stoppedAPIServer() *staticPod {
	content, err := os.ReadFile(a.manifestPath(stoppedAPIServerFile))
	if err != nil {
		return nil
	}
	server, _ := manifestFile{File: apiServerFile, Content: content}.parse(manifest.APIServer) // it was parsed before it was moved
	return server
}

// stopAPIServer takes the next action to stop the API server, and reports whether etcd may now be stopped.
func (a *agent) stopAPIServer(observed *observation) bool {
	if time.Since(a.progress.stoppingAPIServerSince) > stopAPIServerWithin {
		a.Log.Info("the API server has not stopped; restarting etcd under it", "standbyRuns", a.standbyRuns())
		return true
	}
	if a.stoppedAPIServer() == nil {
		// After a reboot, only the standby could put the manifest back.
		if a.standbyRuns() {
			a.Log.Info("stopping the only API server before its etcd")
			a.noteAPIServerOutage()
			a.logFailure(errors.Join(os.Rename(a.manifestPath(apiServerFile), a.manifestPath(stoppedAPIServerFile)), fsutil.Sync(a.ManifestsDir)))
		}
		return false
	}
	server := a.apiServerURL(observed.apiServer)
	if !a.progress.ports.freeFor(listens(server), requestsEndIn) {
		return false
	}
	if listener, err := url.Parse(server); err == nil {
		listener.Host = net.JoinHostPort("::", listener.Port())
		a.reset(sockets.Lingering(listener, false))
	}
	return true
}

// startAPIServerIfDue puts the manifest back once etcd serves, or once the step has ended in any other way.
func (a *agent) startAPIServerIfDue() error {
	if s := a.journal.Step; s != nil && s.Instruction.StopAPIServer && !a.progress.etcdIsBack {
		return nil
	}
	return a.restoreAPIServerManifest()
}

func (a *agent) restoreAPIServerManifest() error {
	if _, err := os.Stat(a.manifestPath(apiServerFile)); err == nil && a.stoppedAPIServer() != nil {
		// Another tool has written a new manifest meanwhile.
		return fsutil.RemoveDurably(a.manifestPath(stoppedAPIServerFile))
	}
	return a.putBack(stoppedAPIServerFile, apiServerFile)
}
