package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// answersWithin outlasts the kubelet's longest restart back-off.
	answersWithin = 6 * time.Minute
	// rolesLoadWithin is several times as long as a starting API server forbids every request.
	rolesLoadWithin = 20 * time.Second
)

// awaitService waits until the new cluster's etcd and the node's API server answer.
func (r *recovery) awaitService(ctx context.Context) error {
	if err := r.connect(); err != nil {
		return fmt.Errorf("the cluster is recovered, but there is no client certificate to ask etcd with: %w", err)
	}
	clientURL := r.clientURL(&observation{directory: r.manifests})
	err := r.awaitProgram(ctx, "etcd", r.manifests.etcd, func() error {
		if answer := r.etcd.Probe(ctx, clientURL); !answer.HasQuorum || answer.ClusterID != r.Report.ClusterID {
			return errors.New("etcd " + cmp.Or(answer.Error, "does not serve the new cluster"))
		}
		return nil
	})
	if err != nil || r.manifests.apiServer == nil {
		return err
	}
	// Like the kubelet's probe, the request carries no credentials, and trusts any certificate.
	r.api = &http.Client{Timeout: apiServerTimeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	readiness := r.apiServerURL(r.manifests.apiServer) + "/readyz"
	var listening idleTimer
	return r.awaitProgram(ctx, "the API server", r.manifests.apiServer, func() error {
		// An API server that admits no anonymous request never says that it is ready.
		var accepted []int
		if listening.freeFor(!listens(readiness), rolesLoadWithin) {
			accepted = []int{http.StatusUnauthorized, http.StatusForbidden}
		}
		_, err := r.get(ctx, readiness, accepted...)
		return err
	})
}

func (r *recovery) awaitProgram(ctx context.Context, name string, pod *staticPod, answers func() error) error {
	r.Progress("Waiting for " + name)
	for began := time.Now(); ; {
		err := answers()
		switch {
		case err == nil:
			return nil
		case !sleep.For(ctx, busyInterval):
			return fmt.Errorf("the cluster is recovered, but the wait for %s was interrupted", name)
		case time.Since(began) > answersWithin:
			_, last := r.latestInstance(pod)
			return fmt.Errorf("the cluster is recovered, but %s has not answered within %s (%s); see that the kubelet runs, and read that pod's log. "+
				"To start from a backup instead, use 'etcdplan restore'", name, answersWithin, cmp.Or(last.terminationMessage(), err.Error()))
		}
	}
}
