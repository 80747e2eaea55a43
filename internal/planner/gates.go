package planner

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// kind is a row of the gate table: an action, and why it is taken.
type kind int

const (
	resting kind = iota
	creating
	adopting
	growing
	refilling
	promoting
	droppingLearner
	removingFailed
	removingUnsound
	shrinking
	clearingHost
	rollingForward
	rollingBack
	securing
	raisingQuota
	mending
	undoing
	repointing
	switching
)

// gatesOf says which gates each kind of step needs. Repairs need the fewest, so that no
// gate blocks its own cure. A step that only prepares another, such as MoveLeader or
// Snapshot, waits for that one's gates.
var gatesOf = map[kind][]v1.Gate{
	resting:         {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateAlarms},
	creating:        {v1.GateHosts, v1.GateVersion, v1.GateImage},
	adopting:        {v1.GateHosts},
	growing:         {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateImage, v1.GateAlarms, v1.GateWindow, v1.GateSync},
	refilling:       {v1.GateHosts, v1.GateQuorum, v1.GateImage, v1.GateSync},
	promoting:       {v1.GateQuorum, v1.GateSync},
	droppingLearner: {v1.GateQuorum},
	removingFailed:  {v1.GateQuorum, v1.GateRevision, v1.GateSync},
	removingUnsound: {v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateSync, v1.GateSnapshot},
	shrinking:       {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateImage, v1.GateAlarms, v1.GateWindow, v1.GateSync},
	clearingHost:    {v1.GateHosts, v1.GateQuorum},
	rollingForward:  {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage, v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot},
	rollingBack:     {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage, v1.GateSync},
	securing:        {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateAlarms, v1.GateWindow, v1.GateSync},
	raisingQuota:    {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateImage, v1.GateSync},
	mending:         {v1.GateHosts, v1.GateImage},
	undoing:         {v1.GateQuorum},
	repointing:      {v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateWindow},
	switching:       {v1.GateHosts},
}

// planned kinds are changes that could wait, as opposed to repairs.
func (k kind) planned() bool {
	return k == creating || k == growing || k == shrinking || k == rollingForward || k == securing
}

// verdict is a gate's answer. Waiting is a value, not an error.
type verdict struct{ reason, message string }

var open = verdict{}

// closed says why a gate is closed, and what would open it.
func closed(reason, format string, args ...any) verdict {
	return verdict{reason, fmt.Sprintf(format, args...)}
}

// pending is a gate that opens by itself.
func pending(format string, args ...any) verdict {
	return closed(v1.ReasonProgressing, format, args...)
}

func (v verdict) isOpen() bool    { return v == open }
func (v verdict) isPending() bool { return v.reason == v1.ReasonProgressing }

// weight ranks verdicts by how much a person needs to hear them.
func (v verdict) weight() int {
	switch {
	case v.isOpen():
		return 0
	case v.isPending():
		return 1
	case v.reason == v1.ReasonDataDiverged:
		// It is the headline until a suspect is listed. From then on, the news is what holds that removal.
		return 2
	case needsPerson(v.reason):
		return 4
	case v.reason == v1.ReasonQuorumLost:
		return 3
	default:
		return 2
	}
}

// gravest is the first of the weightiest verdicts.
func gravest(verdicts ...verdict) verdict {
	worst := open
	for _, v := range verdicts {
		if v.weight() > worst.weight() {
			worst = v
		}
	}
	return worst
}

func needsPerson(reason string) bool {
	return slices.Contains([]string{
		v1.ReasonUnsupportedVersion, v1.ReasonDowngradeNotAllowed, v1.ReasonInvalidFlags, v1.ReasonInvalidPlan,
		v1.ReasonRolledBack, v1.ReasonHalted, v1.ReasonDataDiverged, v1.ReasonForeignCluster,
		v1.ReasonAccessDenied, v1.ReasonRevisionWentBack, v1.ReasonRecovered, v1.ReasonSnapshotOutdated,
	}, reason)
}

// consult asks each gate of a move, and returns the verdict that holds it, if any.
func (s *pass) consult(mv *move) ([]v1.GateStatus, verdict) {
	var statuses []v1.GateStatus
	worst := open
	for _, gate := range gatesOf[mv.kind] {
		if gate == v1.GateWindow && len(s.plan.windows) == 0 {
			continue
		}
		v := s.ask(gate, mv, worst.isOpen())
		statuses = append(statuses, v1.GateStatus{Name: gate, Open: v.isOpen(), Reason: v.reason, Message: v.message})
		// A snapshot that is merely missing holds nothing up: taking it is the next step.
		if gate != v1.GateSnapshot || !v.isPending() {
			worst = gravest(worst, v)
		}
	}
	return statuses, worst
}

func (s *pass) ask(gate v1.Gate, mv *move, earlierOpen bool) verdict {
	switch gate {
	case v1.GateHosts:
		return s.hostsGate(mv)
	case v1.GateQuorum:
		return s.quorumGate(mv)
	case v1.GateRevision:
		return s.revisionGate(mv)
	case v1.GateSync:
		return s.syncGate(mv, earlierOpen)
	case v1.GateEndpoints:
		return s.endpointsGate(mv)
	case v1.GateVersion:
		return gravest(s.versionGate(mv), s.heldAfterRestore(mv))
	case v1.GateImage:
		return gravest(s.imageGate(mv), s.quotaStays(mv))
	case v1.GateAlarms:
		return s.alarmsGate()
	case v1.GateSnapshot:
		return s.snapshotGate(mv)
	case v1.GateWindow:
		return s.windowGate(mv)
	default:
		panic("the gate table names an unknown gate: " + gate)
	}
}
