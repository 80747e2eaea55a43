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

// The only API server of a cluster stops before its etcd does. With no etcd it would leave the
// kubelet's calls hanging, and a kubelet that waits for those can take minutes to start etcd again.

const (
	// stoppedAPIServerFile holds its manifest meanwhile. The kubelet reads no dot-file.
	stoppedAPIServerFile = ".etcdplan-stopped-" + apiServerFile
	// stopAPIServerWithin ends the wait for the standby, and for a port that may be a load balancer's.
	stopAPIServerWithin = 20 * time.Second
	// requestsEndIn is how long a stopping API server keeps its connections. Its watches would
	// otherwise keep it running until the kubelet kills it, 30 s later.
	requestsEndIn = 2 * time.Second
)

// stoppedAPIServer is nil unless the agent has taken the API server's manifest out.
func (a *agent) stoppedAPIServer() *found {
	content, err := os.ReadFile(a.manifestPath(stoppedAPIServerFile))
	if err != nil {
		return nil
	}
	server, _ := side{File: apiServerFile, Content: content}.parse(manifest.APIServer) // it was parsed before it left
	return server
}

// stopAPIServer takes the API server one move towards its stop, and reports whether etcd may follow.
func (a *agent) stopAPIServer(seen *view) bool {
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
	server := a.apiServerURL(seen.apiServer)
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
	if _, err := os.Stat(a.manifestPath(apiServerFile)); err == nil && a.stoppedAPIServer() != nil {
		// Another tool has written one meanwhile.
		return removeDurably(a.manifestPath(stoppedAPIServerFile))
	}
	return a.putBack(stoppedAPIServerFile, apiServerFile)
}
