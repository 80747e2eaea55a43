package cluster

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// CAStages orders the stages of a CA rotation. Forget comes first, because it must wait until nobody asks for another.
var CAStages = []v1.CAStage{v1.CAForget, v1.CAPrepare, v1.CAIssue, v1.CARetire}

// HasReached reports whether a stage is the wanted stage, or comes after it.
func HasReached(stage, wanted v1.CAStage) bool {
	return slices.Index(CAStages, stage) >= slices.Index(CAStages, wanted)
}

// FurthestRotation returns the request with the latest stage, or nil. It is the request for members that share their certificates.
func FurthestRotation(requests ...*v1.CARotation) (furthest *v1.CARotation) {
	for _, request := range requests {
		if request != nil && (furthest == nil || !HasReached(furthest.Stage, request.Stage)) {
			furthest = request
		}
	}
	return furthest
}
