package controllers

import (
	"context"
	"crypto/tls"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

const (
	fastestPoll = 20 * time.Millisecond
	// slowestPoll is for a step that takes long, such as a member that keeps exiting.
	slowestPoll = time.Second
	// slowestRetry bounds the back-off after an error, and so how late the return of an API server is noticed.
	slowestRetry = 2 * time.Second
	// pollDivisor sets the pause before the next poll: the time waited so far, divided by this number.
	pollDivisor = 25
)

// connections holds each cluster's connection to etcd, and the reading that outlasts a reconcile. Losing them only
// costs time.
type connections struct {
	mu    sync.Mutex
	byKey map[types.NamespacedName]*connection
}

type connection struct {
	etcd etcd.Cluster
	tls  *tls.Config
	// life is the context of the hashing and the measuring. Calling end cancels it.
	life      context.Context
	end       context.CancelFunc
	hashing   *hashing
	measuring *measuring

	waitingFor   string
	waitingSince time.Time
}

func (cs *connections) connect(key types.NamespacedName, credentials *tls.Config, connect etcd.Connector) *connection {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if known, found := cs.byKey[key]; found && known.tls == credentials {
		return known
	} else if found {
		known.close()
	}
	if cs.byKey == nil {
		cs.byKey = map[types.NamespacedName]*connection{}
	}
	life, end := context.WithCancel(context.Background())
	cs.byKey[key] = &connection{etcd: connect(credentials), tls: credentials, life: life, end: end}
	return cs.byKey[key]
}

func (cs *connections) count() int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return len(cs.byKey)
}

func (c *connection) close() {
	c.end()
	c.etcd.Close()
}

func (cs *connections) forget(key types.NamespacedName) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if known, found := cs.byKey[key]; found {
		known.close()
		delete(cs.byKey, key)
	}
}

func (cs *connections) forgetAll() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, known := range cs.byKey {
		known.close()
	}
	clear(cs.byKey)
}

// nextPoll returns the pause before the next reconcile, since etcd's state cannot be watched. The pause grows with
// the wait, so a quick step is noticed at once and a long step costs little.
func (c *connection) nextPoll(decision cluster.Decision, busy, rest time.Duration) time.Duration {
	if decision.Message != c.waitingFor {
		c.waitingFor, c.waitingSince = decision.Message, time.Now()
	}
	pause := time.Since(c.waitingSince) / pollDivisor

	switch {
	case decision.Journal.Step != nil || decision.Reason == v1.ReasonProgressing:
		return min(max(pause, busy), slowestPoll, rest)
	case decision.PollOften:
		return min(slowestPoll, rest)
	case decision.Ready() || decision.Stalled() || decision.Reason == v1.ReasonSuspended:
		return rest
	default:
		return min(max(pause, slowestPoll), rest)
	}
}
