package relay

import (
	"context"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// inTransit is the time allowed for a call to reach a voter's counters, and for its answer to come back.
	inTransit = 15 * time.Millisecond
	// longestCall is above etcd's own limit for a request, which is 7 s with default timing.
	longestCall = 15 * time.Second
	// The pause between tries grows, since a busy connection may stay for long.
	firstPause, lastPause = 10 * time.Millisecond, time.Second
	// betweenCloses spreads the API server's TLS handshakes out.
	betweenCloses = 3 * time.Millisecond
	// handshakesEndIn is the time for the API server to have replaced the connections that were closed.
	handshakesEndIn = 100 * time.Millisecond
)

// handBack closes each connection when it has only watches in progress. The API server then connects to its
// own etcd at once, and resumes its watches there. The API server would not repeat a write, so no connection
// is closed by force: a connection that is never quiet stays until its target restarts.
func (r *Relay) handBack(ctx context.Context) {
	for pause := firstPause; sleep.For(ctx, pause); {
		if !r.mayHandBack() {
			pause = 5 * firstPause
			continue
		}
		for target, connections := range r.byTarget() {
			r.closeQuiet(ctx, target, connections)
		}
		pause = min(pause+pause/16, lastPause)
	}
}

func (r *Relay) mayHandBack() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.memberIsBack && len(r.connections) > 0
}

// closeQuiet closes the connections that have no call in progress. It asks the target, since TLS hides which
// calls have been answered. If the target has no call in progress at one moment, then a connection has none
// until its client sends the next.
//
// A write still fails if the API server sends it after the close, but before noticing the close. Noticing
// takes longer while the API server is busy with handshakes, so a connection that is in use is closed alone.
func (r *Relay) closeQuiet(ctx context.Context, target string, connections []*connection) {
	allEndedFrom := time.Now().Add(-longestCall)
	if asked := time.Now(); r.voters.OnlyWatchesOpen(ctx, target+"/metrics") && sleep.For(ctx, inTransit) {
		allEndedFrom = asked.Add(-inTransit)
	}
	closes := func(c *connection) bool { return r.mayHandBack() && c.closeIfNoCallSince(allEndedFrom) }

	closed := false
	for _, c := range connections {
		if !c.isInUse() && closes(c) {
			closed = true
			sleep.For(ctx, betweenCloses)
		}
	}
	if closed || slices.ContainsFunc(connections, closes) {
		sleep.For(ctx, handshakesEndIn)
	}
}
