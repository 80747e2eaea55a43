package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// Nodes keep greeting each other with their epochs, since a replaced cluster that has a quorum of its own looks
// healthy from within.

const (
	epochCall = peer.Call[greeting, greeting]("epoch")

	// greetEvery is the pause between two greetings to a node. It is greetSoon while that node may be in another
	// cluster than this node.
	greetEvery, greetSoon = 10 * time.Second, 500 * time.Millisecond
	// startingFor is how long after its start a node tries hard to reach the others.
	startingFor = time.Minute
	// silentFor is how long a node may give no answer before that is reported. It outlasts a restart of its agent.
	silentFor = 2 * time.Minute
	// answerWithin limits a greeting. The other node does not wait for its own stop before it answers.
	answerWithin = 3 * time.Second
)

// greeting is what two nodes tell each other.
type greeting struct {
	From node `json:"from"`
	// ClusterID is the cluster that the node belongs to, if that is known.
	ClusterID string `json:"clusterID,omitempty"`
	// Epoch is the epoch that the node vouches for, if there is one.
	Epoch *epoch `json:"epoch,omitempty"`
	// IsMember means that the node has the epoch's member list from its own etcd.
	IsMember bool `json:"isMember,omitempty"`
}

func (a *agent) greeting() greeting {
	own := greeting{From: node{Name: a.Node, Address: a.ownAddress()}, ClusterID: a.ownCluster(), Epoch: a.currentEpoch()}
	if known := a.loadRoster(); own.Epoch != nil && known.ClusterID == own.Epoch.ClusterID && a.dataCluster() == known.ClusterID && len(known.Members) > 0 {
		own.Epoch.Members, own.IsMember = known.Members, true
	}
	return own
}

// answerGreeting answers once the greeting has taken effect, or sooner if that takes long.
func (o Options) answerGreeting(ctx context.Context, told greeting) (greeting, error) {
	learnt := make(chan struct{})
	go func() {
		defer close(learnt)
		o.hear(context.WithoutCancel(ctx), told)
	}()
	select {
	case <-learnt:
	case <-time.After(answerWithin / 3):
	}
	a, err := o.asVisitor()
	if err != nil {
		return greeting{}, err
	}
	own := a.greeting()
	if a.isManaged() && (told.ClusterID == "" || told.ClusterID == own.ClusterID || own.Epoch.concerns(told.ClusterID)) {
		err = o.noteCaller(told.From)
	}
	if err != nil {
		o.Log.Error(err, "cannot record a node that has called", "node", told.From.Name)
	}
	return own, nil
}

// hear learns from a greeting. After a failure, the next greeting tries again.
func (o Options) hear(ctx context.Context, told greeting) {
	a, err := o.asVisitor()
	if err == nil {
		err = a.learnEpoch(ctx, told)
	}
	if err != nil && ctx.Err() == nil {
		o.Log.Error(err, "cannot act on another node's epoch", "node", told.From.Name)
	}
}

// announce tells the nodes a new epoch, and returns the error of each node that was not told, by name. A node whose
// cluster the epoch replaces stops for good. The agent or the standby goes on telling the nodes that were missed.
func (a *agent) announce(ctx context.Context, e *epoch, nodes []node) map[string]error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	own := greeting{From: node{Name: a.Node, Address: a.ownAddress()}, ClusterID: e.ClusterID, Epoch: e}
	errs := make([]error, len(nodes))
	var telling sync.WaitGroup
	for i, other := range nodes {
		telling.Go(func() { _, errs[i] = epochCall.Do(ctx, a.Client(), other.Address, own) })
	}
	telling.Wait()
	missed := map[string]error{}
	for i, err := range errs {
		if err != nil {
			missed[nodes[i].Name] = err
		}
	}
	return missed
}

// contact is what a node remembers of greeting another node.
type contact struct {
	greetedAt time.Time
	busy      bool
	// answer is the other node's latest greeting, or nil.
	answer *greeting
	// silentSince is zero while the other node answers.
	silentSince time.Time
}

// pause returns how long to wait before the other node is greeted again.
func (c contact) pause(own greeting, startedAt time.Time) time.Duration {
	switch {
	case c.answer == nil && (own.Epoch != nil || time.Since(startedAt) < startingFor):
		return greetSoon
	case c.answer != nil && own.Epoch.replaces(c.answer.ClusterID) && c.answer.Epoch == nil:
		return greetSoon
	case c.answer == nil:
		return idleInterval
	default:
		return greetEvery
	}
}

// greeter greets the other nodes. A node that hangs delays no other node.
type greeter struct {
	// agent serves every round, so that a manifest is parsed only when it changes.
	*agent
	startedAt time.Time
	greetings sync.WaitGroup

	mu       sync.Mutex
	contacts map[string]contact
}

func newGreeter(o Options) *greeter {
	return &greeter{agent: newAgent(o, nil), startedAt: time.Now(), contacts: map[string]contact{}}
}

// unreached names the members whose nodes have long been silent. The greeter may be nil.
func (g *greeter) unreached() (names []string) {
	if g == nil {
		return nil
	}
	members := nodesOf(g.loadRoster().Members)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, member := range members {
		if since := g.contacts[member.Address].silentSince; !since.IsZero() && time.Since(since) > silentFor {
			names = append(names, member.Name)
		}
	}
	return names
}

// run greets the other nodes until ctx ends.
func (g *greeter) run(ctx context.Context) {
	defer g.greetings.Wait()
	for sleep.For(ctx, g.round(ctx)) {
		continue
	}
}

// round greets the nodes that are due, and returns the pause before the next round.
func (g *greeter) round(ctx context.Context) time.Duration {
	next := idleInterval
	var err error
	if g.journal, err = g.readJournal(); err != nil || !g.isManaged() {
		return next
	}
	own, endpoints := g.greeting(), g.endpointNodes()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, other := range distinct(slices.Concat(g.otherNodes(), endpoints)) {
		if other.Address == own.From.Address {
			continue
		}
		last := g.contacts[other.Address]
		pause := last.pause(own, g.startedAt)
		if next = min(next, pause); last.busy || time.Since(last.greetedAt) < pause {
			continue
		}
		last.busy, last.greetedAt = true, time.Now()
		g.contacts[other.Address] = last
		g.greetings.Go(func() {
			answer := g.greet(ctx, own, other, slices.Contains(endpoints, node{other.Address, other.Address}))
			g.mu.Lock()
			defer g.mu.Unlock()
			done := contact{greetedAt: last.greetedAt, answer: answer}
			if answer == nil {
				done.silentSince = cmp.Or(last.silentSince, last.greetedAt)
			}
			g.contacts[other.Address] = done
		})
	}
	return next
}

// greet returns the other node's answer, or nil. isEndpoint says that this node's API server uses the other's member.
func (o Options) greet(ctx context.Context, own greeting, other node, isEndpoint bool) *greeting {
	asking, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	answer, err := epochCall.Do(asking, o.Client(), other.Address, own)
	if err != nil {
		return nil
	}
	if own.ClusterID == "" && isEndpoint {
		// The node has never had a member.
		if err := o.changeRoster(func(known *roster) { known.ClusterID = answer.ClusterID }); err != nil {
			o.Log.Error(err, "cannot record the cluster that the API server uses")
		}
	}
	o.hear(ctx, answer)
	return &answer
}

// endpointNodes returns the nodes whose members the API server uses, if this node has no member. Nobody else would
// tell them of this node.
func (a *agent) endpointNodes() (nodes []node) {
	dir := a.readManifests()
	if dir.etcd != nil || dir.apiServer == nil {
		return nil
	}
	for endpoint := range strings.SplitSeq(dir.apiServer.Flags[etcdServersFlag], ",") {
		if host := hostOf(endpoint); !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, host) {
			nodes = append(nodes, node{Name: host, Address: host})
		}
	}
	return nodes
}
