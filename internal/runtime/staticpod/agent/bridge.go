package agent

import (
	"cmp"
	"context"
	"os"
	"sync/atomic"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
	"github.com/etcdplan/etcdplan/internal/sleep"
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
	holdsPort atomic.Bool
}

// keepBridging runs the bridge until ctx ends.
func (o Options) keepBridging(ctx context.Context) {
	b := &bridge{agent: newAgent(o, nil)}
	b.journal = &journal{}
	defer b.close()
	for ; ctx.Err() == nil; sleep.For(ctx, bridgeEvery) {
		if b.relay != nil || b.rejoinedCluster() != "" {
			b.update(ctx)
		}
	}
}

func (b *bridge) update(ctx context.Context) {
	rejoins, current := b.rejoinedCluster(), b.currentEpoch()
	if cluster := cmp.Or(b.dataCluster(), rejoins); b.relay != nil && cluster != "" && cluster != b.clusterID {
		// The node has gone on to another cluster than the relay leads to.
		b.drop()
	}
	dir := b.readManifestsOrStopped()
	switch {
	case rejoins == "":
		b.handBack(ctx, dir)
	case dir.apiServer != nil && current != nil && current.ClusterID == rejoins && b.connect() == nil:
		b.carry(ctx, current, dir.apiServer.Flags[etcdServersFlag])
	}
}

// portIsNeeded reports whether the node's own etcd is about to start. An etcd that has opened its database has its
// ports too. The relay then listens beside it, and gets the new connections, which a learner would refuse to serve.
func (o Options) portIsNeeded() bool {
	if _, err := os.Stat(o.manifestPath(etcdFile)); err != nil {
		return false
	}
	inUse, _ := o.dataInUse() // the tick reports a fault
	return !inUse
}

// carry holds the API server's endpoint, and keeps the relay's targets current.
func (b *bridge) carry(ctx context.Context, current *epoch, endpoint string) {
	if !loopbackAddress(endpoint).IsValid() {
		return
	}
	if b.relay != nil {
		b.holdPort(endpoint)
		if time.Since(b.askedAt) < retargetEvery {
			return
		}
	}
	targets := b.acceptedAs(ctx, b.votersOf(ctx, current), endpoint)
	if b.askedAt = time.Now(); len(targets) == 0 {
		return
	}
	if b.relay == nil {
		b.relay = relay.New(b.Log, etcd.NewClient(b.credentials))
	}
	b.clusterID, b.targets = current.ClusterID, targets
	b.relay.SetTargets(targets)
	b.holdPort(endpoint)
}

func (b *bridge) holdPort(endpoint string) {
	if b.holdsPort.Load() || b.portIsNeeded() {
		return
	}
	b.holdsPort.Store(true)
	host := b.Options
	b.relay.TakePort(relay.Order{Address: loopbackAddress(endpoint), Targets: b.targets, PortIsNeeded: func() bool {
		isNeeded := host.portIsNeeded()
		if isNeeded {
			b.holdsPort.Store(false)
		}
		return isNeeded
	}})
}

// handBack gives the port up, and lets the relay close its connections once the node's own member is a voter.
func (b *bridge) handBack(ctx context.Context, dir directory) {
	if b.relay == nil {
		return
	}
	b.relay.ReleasePort()
	if b.holdsPort.Store(false); b.relay.Connections() == 0 {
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
	b.clusterID, b.targets = "", nil
	b.holdsPort.Store(false)
}
