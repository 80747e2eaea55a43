package agent

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
)

const (
	// bridgeEvery is how often a node looks whether it needs the bridge, and retargetEvery how often the bridge asks
	// for the new cluster's voters.
	bridgeEvery, retargetEvery = 250 * time.Millisecond, 5 * time.Second
)

// bridge relays a rejoining node's API server to the new cluster, until the node has a voter of its own. The API
// server keeps kubeadm's endpoint, so it needs no second restart.
//
// The agent and the standby each run a bridge beside their ticks, so the API server outlasts either of them.
type bridge struct {
	*agent
	// clusterID is the cluster that the relay leads to, and targets are its voters as of askedAt.
	clusterID string
	targets   []string
	askedAt   time.Time
	// holdsPort is true from when the relay is given the port until the node's own etcd needs it.
	holdsPort bool
}

// keepBridging runs the bridge until ctx ends.
func (o Options) keepBridging(ctx context.Context) {
	b := bridge{agent: newAgent(o, nil)}
	b.journal = &journal{}
	defer b.close()
	for ; ctx.Err() == nil; sleep(ctx, bridgeEvery) {
		if b.relay != nil || b.rejoinedCluster() != "" {
			b.update(ctx)
		}
	}
}

func (b *bridge) update(ctx context.Context) {
	rejoins, current := b.rejoinedCluster(), b.currentEpoch()
	if b.relay != nil && current != nil && current.ClusterID != b.clusterID {
		// Another recovery has replaced the cluster that the relay leads to.
		b.drop()
	}
	dir := b.readManifestsOrStopped()
	switch {
	case rejoins == "" || b.portIsNeeded():
		b.handBack(ctx, dir)
	case dir.apiServer != nil && current != nil && current.ClusterID == rejoins && b.connect() == nil:
		b.carry(ctx, current, dir.apiServer.Flags[etcdServersFlag])
	}
}

// portIsNeeded reports whether the node's own etcd is about to start, or runs.
func (o Options) portIsNeeded() bool {
	_, err := os.Stat(o.manifestPath(etcdFile))
	return err == nil
}

// carry holds the API server's endpoint, and keeps the relay's targets current.
func (b *bridge) carry(ctx context.Context, current *epoch, endpoint string) {
	if !loopbackAddress(endpoint).IsValid() || (b.holdsPort && !b.relay.ListeningSince().IsZero() && time.Since(b.askedAt) < retargetEvery) {
		return
	}
	targets := b.acceptedAs(ctx, b.votersOf(ctx, current), endpoint)
	if b.askedAt = time.Now(); len(targets) == 0 || (b.holdsPort && !b.relay.ListeningSince().IsZero() && slices.Equal(targets, b.targets)) {
		return
	}
	if b.relay == nil {
		b.relay = relay.New(b.Log, etcd.NewClient(b.credentials))
	}
	b.clusterID, b.targets = current.ClusterID, targets
	if b.holdsPort && !b.relay.ListeningSince().IsZero() {
		b.relay.SetTargets(targets)
		return
	}
	b.holdsPort = true
	b.relay.TakePort(relay.Order{Address: loopbackAddress(endpoint), Targets: targets, PortIsNeeded: b.Options.portIsNeeded})
}

// handBack gives the port up, and lets the relay close its connections once the node's own member is a voter.
func (b *bridge) handBack(ctx context.Context, dir directory) {
	if b.relay == nil {
		return
	}
	b.relay.ReleasePort()
	if b.holdsPort = false; b.relay.Connections() == 0 {
		b.drop()
		return
	}
	if dir.etcd != nil && dir.etcd.Container.Image != manifest.NoImage {
		own := b.etcd.Probe(ctx, b.clientURL(&observation{directory: dir}))
		b.relay.SetMemberIsBack(own.HasQuorum && !own.Learner)
	}
}

func (b *bridge) drop() {
	b.closeRelay()
	b.clusterID, b.targets, b.holdsPort = "", nil, false
}
