package sim

import (
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/model"
)

// failureLog is what the simulator remembers of members that fail and recover.
type failureLog struct {
	// flapping members freeze or thaw after every pass.
	flapping map[*model.Host]bool
	// seenFrozenAt is when a controller last wrote its journal on an observation that had the member frozen.
	seenFrozenAt map[string]time.Time
	// failures counts how often controllers have seen each member go from healthy to down.
	failures   map[string]int
	wasDown    map[string]bool
	seenBackAt map[string]time.Time
	// unmountedAt is when each host's disk was unmounted, until the disk is mounted again.
	unmountedAt map[*model.Host]time.Time
	// lostData holds the hosts that have lost their data at least once.
	lostData map[*model.Host]bool
}

func newFailureLog() failureLog {
	return failureLog{
		flapping: map[*model.Host]bool{}, seenFrozenAt: map[string]time.Time{}, failures: map[string]int{}, wasDown: map[string]bool{},
		seenBackAt: map[string]time.Time{}, unmountedAt: map[*model.Host]time.Time{}, lostData: map[*model.Host]bool{},
	}
}

// flap leaves a member frozen for two passes in three.
func (w *world) flap() {
	if len(w.flapping) == 0 {
		return
	}
	for host := range w.flapping {
		host.Hung = host.Actual.Config != nil && (w.Passes%3 != 0 || !host.Reporting)
	}
	w.accidents++
	w.watch(func() {})
}

// noteFailures records an observation's failures. It returns the flapping voters that are down with no other explanation.
func (w *world) noteFailures() (frozen []string) {
	for _, host := range w.Hosts {
		id, down := host.Actual.MemberID, !w.isHealthy(host)
		if down && !w.wasDown[id] {
			w.failures[id]++
		}
		if !down && w.wasDown[id] {
			w.seenBackAt[id] = w.Now
		}
		w.wasDown[id] = down
		member, step := w.Member(id), w.Journal.Step
		excused := host.Distrusted || host.Rebootstrapped || host.Status.Restarting || w.isOutOfDate(host) || w.Journal.Stopped ||
			(step != nil && (step.MemberID == id || step.Host == ""))
		if w.flapping[host] && host.Hung && member != nil && !member.Learner && !excused && w.Journal.ClusterID != "" {
			frozen = append(frozen, id)
		}
	}
	return frozen
}

// checkSteady requires a quorum of steady voters for a step that stops a healthy voter. Another check catches a
// step that leaves too few healthy voters.
func (w *world) checkSteady(subject *model.Host, votersAfter int) {
	healthy := w.hostsWhere(func(h *model.Host) bool { return h != subject && w.isHealthy(h) })
	steady := slices.DeleteFunc(slices.Clone(healthy), func(h *model.Host) bool { return w.Now.Sub(w.seenFrozenAt[h.Actual.MemberID]) < 30*time.Second })
	require(len(steady) > votersAfter/2 || len(healthy) <= votersAfter/2 || w.journalLost, "a step relied on a member that flaps")
}

// keepsFailing reports whether a member has failed three times, and recovered less than five minutes ago.
func (w *world) keepsFailing(id string) bool {
	return w.failures[id] >= 3 && w.Now.Sub(w.seenBackAt[id]) < 5*time.Minute
}
