package controllers

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/reconcile"
)

const (
	// recheckTimeout is how long the members have to answer a recheck. A slower member gets a full probe.
	recheckTimeout = time.Second
	// largeFleet is the number of plans from which ObserveInterval applies. Fewer plans cost little, and are observed
	// more often, up to ten times as often.
	largeFleet = 125
)

// rests holds a *rest for each plan whose own resources have not changed since its latest full observation began.
type rests struct{ byKey sync.Map }

// rest is a full observation that found nothing to do. While it lasts, a poll is only a recheck: the planner gets
// fresh probes of etcd, beside the remembered objects.
type rest struct {
	// pass is nil while the observation is in progress.
	pass *pass
	// until is when the next full observation is due, for the sake of the objects that no watch covers.
	until time.Time
}

// expect comes before a full observation, so that a change during the observation ends the rest too.
func (rs *rests) expect(key types.NamespacedName) *rest {
	next := &rest{}
	rs.byKey.Store(key, next)
	return next
}

func (rs *rests) end(key types.NamespacedName) { rs.byKey.Delete(key) }

// endOnChange returns a predicate that lets every event pass, after it has ended the rest of the object's plan.
func (rs *rests) endOnChange() predicate.Predicate {
	return predicate.NewPredicateFuncs(func(object client.Object) bool {
		rs.end(client.ObjectKeyFromObject(object))
		return true
	})
}

var phases = maphash.MakeSeed()

// beginRest keeps a pass that has succeeded, if its plan can rest.
func (p *pass) beginRest(next *rest) (begun bool) {
	longest, c := p.r.ObserveInterval, p.connection
	if longest == 0 || p.refresh == nil || c.hashing != nil || c.measuring != nil || !reconcile.IsAtRest(&p.Input, p.decision) {
		return false
	}
	// Each plan has its own moment in the interval, so that plans which began together are not observed together.
	now, interval := time.Now(), observeEvery(longest, p.r.connections.count())
	phase := (uint64(now.UnixNano()) + maphash.Comparable(phases, p.key)>>1) % uint64(interval)
	next.pass, next.until = p, now.Add(interval-time.Duration(phase))
	// A recheck writes nothing, so it needs only the plan's identity.
	p.object = &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: p.key.Namespace, Name: p.key.Name, UID: p.object.UID}}
	p.journal, p.members = nil, nil
	// A recheck uses HTTP only for the metrics of a large database.
	if !hasLargeDatabase(p.Statuses) {
		c.etcd.CloseIdleHTTP()
	}
	return true
}

// observeEvery returns the time between two full observations of a plan at rest, in a fleet of this many plans.
func observeEvery(longest time.Duration, plans int) time.Duration {
	return max(longest/10, longest/largeFleet*time.Duration(min(plans, largeFleet)))
}

// recheck reports whether a plan is still at rest. It makes no request to the API server, and changes nothing.
func (r *planReconciler) recheck(ctx context.Context, key types.NamespacedName) bool {
	found, _ := r.rests.byKey.Load(key)
	current, is := found.(*rest)
	if !is || current.pass == nil || time.Now().After(current.until) {
		return false
	}
	p := current.pass
	in := p.Input
	if !p.refresh(&in.PlatformStatus) {
		return false
	}
	in.HighestRevision, in.EarlierBackup = p.memory.highest, p.memory.backup

	probing, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	var answered bool
	if in.Statuses, answered = p.connection.etcd.Recheck(probing, p.Statuses); !answered {
		return false
	}
	// The hash of a large database can be had only by seeing each compaction run. A small database always has one.
	if in.CachedHashes != nil && hasLargeDatabase(in.Statuses) {
		in.CachedHashes = p.connection.etcd.CachedHashes(ctx, p.urlsWithQuorum())
	}

	decision, same := reconcile.Confirm(&in, p.decision, time.Now())
	if !same || ctx.Err() != nil {
		return false
	}
	p.remember(ctx, decision)
	r.Metrics.Reported(p.object, true)
	return true
}

func hasLargeDatabase(statuses map[string]cluster.EndpointStatus) bool {
	for _, status := range statuses {
		if status.DBSize > cluster.SmallDatabase {
			return true
		}
	}
	return false
}

// recheckInterval leaves room for a recheck that times out, so that a dead member is noticed no later than by full
// observations alone.
func (r *planReconciler) recheckInterval() time.Duration {
	return max(r.RestInterval-recheckTimeout, r.RestInterval/2)
}
