package sim

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
)

// freshness is how recent a comparison of the members' data a step needs.
type freshness int

const (
	// anyComparison is for a repeated call, whose comparison was judged when the step was claimed.
	anyComparison freshness = iota
	// thisChange is for a follower's restart or an addition, which destroy nothing.
	thisChange
	// justBefore is for a removal, a snapshot, a new leader and the point of no return.
	justBefore
)

func ifClaimed(claimed bool, need freshness) freshness {
	if claimed {
		return need
	}
	return anyComparison
}

// comparisons is what the simulator remembers of the hashes that controllers have been given.
type comparisons struct {
	// unhashed is the host whose data has gone bad since it was last hashed, or nil.
	unhashed *model.Host
	// comparedAt is the time of the latest comparison. It is reset when the plan becomes Ready.
	comparedAt time.Time
	// changedSince means that a member has been restarted, added or removed since that comparison.
	changedSince bool
	// snapshotOf is the host of the latest snapshot, and snapshotIsBad is set once hashes have shown that host's data to differ.
	snapshotOf    *model.Host
	snapshotIsBad bool
}

func (w *world) noteHashed(hashing cluster.Hashing) {
	hashed := func(host *model.Host) bool { return host != nil && slices.Contains(hashing.ClientURLs, host.ClientURL) }
	w.comparedAt, w.changedSince = w.Now, false
	if hashed(w.unhashed) {
		w.unhashed = nil
	}
}

func (w *world) noteClaim(step *v1.Claim) {
	w.changedSince = w.changedSince || slices.Contains([]v1.Action{v1.ActionRestart, v1.ActionDefragment, v1.ActionPromote, v1.ActionRemoveMember}, step.Action)
}

func (w *world) noteSnapshot(host *model.Host) { w.snapshotOf, w.snapshotIsBad = host, false }

// couldNotKnow reports whether the host's data went bad only after a comparison that is recent enough for the step.
func (w *world) couldNotKnow(host *model.Host, need freshness) bool {
	age := w.Now.Sub(w.comparedAt)
	switch {
	case need == anyComparison:
		return true
	case host != w.unhashed:
		return false
	case need == thisChange:
		return age <= 10*time.Minute
	default:
		return age <= time.Minute && !w.changedSince
	}
}

// checkSnapshot requires that no snapshot is taken of bad data, and that a bad snapshot does not cover the point of no return.
func (w *world) checkSnapshot(d cluster.Decision) {
	if divergence := w.Journal.Divergence; divergence != nil && w.snapshotOf != nil && w.snapshotOf.Diverged {
		w.snapshotIsBad = w.snapshotIsBad || slices.Contains(divergence.Suspects, w.snapshotOf.Actual.MemberID)
	}
	switch step := d.Journal.Step; {
	case !d.Claimed:
	case step.Action == v1.ActionSnapshot:
		source := w.Host(step.Host)
		require(!source.Diverged || w.couldNotKnow(source, justBefore) || len(w.hostsWhere(w.isHealthy)) < 2, "a snapshot was taken of data that differs")
	case step.Action == v1.ActionRestart && step.Irreversible && step.Phase == v1.PhaseUpgrading:
		require(!w.snapshotIsBad || w.journalLost, "the point of no return was passed with a snapshot of bad data")
	}
}
