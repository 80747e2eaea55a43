package agent

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// listenAgainAfter is the pause after the port could not be opened, as when a node has no address yet.
const listenAgainAfter = time.Second

// calls has one function for each file that answers calls of other nodes.
//
// The agent and the standby both answer, on goroutines beside their ticks. So a handler shares no memory with a
// tick. It works from the node's files, as the etcdplan command does: through asVisitor.
var calls = []func(Options, *peer.Server){
	Options.answerFencing,
	Options.answerCure,
	Options.answerRecovery,
}

// Client returns the client with which this node calls other nodes.
func (o Options) Client() peer.Client { return peer.Client{PKIDir: o.PKIDir, Port: o.PeerPort} }

// asVisitor returns an agent for work beside the ticks. Its journal is a copy that must not be saved. Close it if
// it has called etcd.
func (o Options) asVisitor() (*agent, error) {
	a := newAgent(o, nil)
	var err error
	a.journal, err = a.readJournal()
	return a, err
}

// answerCalls serves the agents' port until ctx ends.
func (o Options) answerCalls(ctx context.Context) {
	server := peer.NewServer(o.PKIDir)
	for _, register := range calls {
		register(o, server)
	}
	reader := newAgent(o, nil)
	reader.journal = &journal{}
	for logged := ""; ctx.Err() == nil; sleep.For(ctx, listenAgainAfter) {
		listener, err := peer.Listen(ctx, net.JoinHostPort(reader.ownAddress(), strconv.Itoa(int(o.PeerPort))))
		if err == nil {
			err = server.Serve(ctx, listener)
		}
		if err != nil && err.Error() != logged {
			logged = err.Error()
			o.Log.Error(err, "cannot serve the agents' port, so no recovery can stop this node; free the port, or set --peer-port on every node")
		}
	}
}

// runBesideTicks starts the work that needs no API server and no lock: the port, the greetings and the bridge. The
// function that it returns ends that work.
func (a *agent) runBesideTicks(ctx context.Context) (stop func()) {
	o, greeter := a.Options, newGreeter(a.Options)
	a.greeter = greeter
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	if o.PeerPort != 0 {
		running.Go(func() { o.answerCalls(ctx) })
		running.Go(func() { greeter.run(ctx) })
	}
	running.Go(func() { o.keepBridging(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
