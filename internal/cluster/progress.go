package cluster

import v1 "github.com/etcdplan/etcdplan/api/v1alpha1"

// IsNumbered reports whether a step has a number in its change. Drains and upkeep have none, because they depend on
// the nodes and on the database, which a review cannot know. The claim may be nil.
func IsNumbered(claim *v1.Claim) bool {
	return claim != nil && claim.Action != v1.ActionDrain && claim.Phase != v1.PhaseDefragmenting
}
