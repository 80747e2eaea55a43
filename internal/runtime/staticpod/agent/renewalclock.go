package agent

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	// clocksAgreeWithin is how far a new certificate is backdated. A member whose clock is further behind would reject it.
	clocksAgreeWithin = 5 * time.Minute
	// noticedWithin is how long a member's certificates can plausibly have been expired.
	noticedWithin = 365 * 24 * time.Hour
)

// checkClock returns an error if the node's clock is a likelier fault than the certificates. Certificates that are issued
// under a wrong clock are valid on no other node.
func (r *renewal) checkClock(ctx context.Context, found nodeCertificates) error {
	now := time.Now()
	says := "this node's clock says " + now.UTC().Format(time.RFC3339)
	for _, file := range found.stale() {
		if now.Before(file.NotBefore) {
			return fmt.Errorf("%s, but %s is valid only from %s", says, file.path, file.NotBefore.UTC().Format(time.RFC3339))
		}
	}

	var differs error
	clocks := r.readClocks(ctx, found.manifests)
	for _, clientURL := range slices.Sorted(maps.Keys(clocks)) {
		switch clock := clocks[clientURL]; {
		case clock.Error != "":
		case clock.Least <= clocksAgreeWithin && clock.Most >= -clocksAgreeWithin:
			return nil
		default:
			differs = fmt.Errorf("%s, but the clock of the member at %s says %s", says, hostOf(clientURL), now.Add(clock.Least).UTC().Format(time.RFC3339))
		}
	}
	if differs != nil {
		return differs
	}

	own := slices.DeleteFunc(slices.Clone(found.leaves), func(leaf certificateFile) bool { return filepath.Dir(leaf.path) != r.PKIDir })
	if len(own) > 0 && !slices.ContainsFunc(own, func(leaf certificateFile) bool { return now.Sub(leaf.NotAfter) < noticedWithin }) {
		return fmt.Errorf("%s, by which all of etcd's certificates expired over a year ago, and no other member confirms that time", says)
	}
	return nil
}

// readClocks asks the other members for the time, and returns their clocks by client URL. A member answers only if this
// node's certificate is valid by that member's clock.
func (r *renewal) readClocks(ctx context.Context, manifests directory) map[string]cluster.Clock {
	clientURLs := r.otherClientURLs(manifests)
	credentials, err := pki.LoadClientTLS(r.pkiPath("ca.crt"), r.pkiPath("healthcheck-client.crt"), r.pkiPath("healthcheck-client.key"))
	if err != nil || len(clientURLs) == 0 {
		return nil
	}
	r.Progress("Comparing the clock with the other members' clocks")
	// Verifying a member would rely on the clock that is in doubt. The request holds no secret, and its answer is only a time.
	credentials.InsecureSkipVerify = true
	members := etcd.NewClient(credentials)
	defer members.Close()

	clocks := map[string]cluster.Clock{}
	var asking sync.WaitGroup
	var lock sync.Mutex
	for _, clientURL := range clientURLs {
		asking.Go(func() {
			clock := members.Clock(ctx, clientURL)
			lock.Lock()
			defer lock.Unlock()
			clocks[clientURL] = clock
		})
	}
	asking.Wait()
	return clocks
}

// otherClientURLs returns the other members' client URLs. On a node that has had no agent, only etcd's manifest names any.
func (a *agent) otherClientURLs(manifests directory) []string {
	clientURLs := clientURLsOf(a.loadRoster().Members)
	if len(clientURLs) == 0 && manifests.etcd != nil {
		for member := range strings.SplitSeq(manifests.etcd.Flags[initialCluster], ",") {
			if _, peerURL, _ := strings.Cut(member, "="); hostOf(peerURL) != "" {
				clientURLs = append(clientURLs, manifest.DefaultURL(hostOf(peerURL), manifest.ClientPort))
			}
		}
	}
	own := []string{"", a.ownAddress(), hostOf(a.clientURL(&observation{directory: manifests}))}
	return slices.DeleteFunc(clientURLs, func(clientURL string) bool { return slices.Contains(own, hostOf(clientURL)) })
}
