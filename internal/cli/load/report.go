package load

import (
	"maps"
	"slices"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Report is what was found at a path.
type Report struct {
	// Plans are the valid ones.
	Plans    []Plan
	Problems []Problem
	// Warnings are about what is allowed, but seldom meant.
	Warnings []Problem
	// Faults holds the problems by Place. It also has those of bases and of broken neighbours,
	// which are not among Problems: they matter only if a plan used to be there.
	Faults map[string][]Problem
	Unread []Unread
}

// Plan is a valid plan, and where it came from.
type Plan struct {
	// Source is the file or the directory, as the user would name it; "-" for standard input.
	Source string
	// Via names the Flux Kustomization or the Argo CD Application that applies it, if one does.
	Via string
	// Place tells the sources of a tree apart, and is the same in a copy of the tree.
	Place string
	// Base is set if its kustomization seems to be there only for others to include.
	Base bool
	// Twin is set if another loose file in its directory names the same plan.
	Twin *Problem
	// Notes say what cannot be known offline.
	Notes []string
	// HeldBy names the suspended Flux Kustomization that applies it, or applies its Via, without a file.
	HeldBy string
	// Files lists the real paths of the files that were read to make it.
	Files func() []string
	// Object is defaulted as the API server would. It has no status and none of the
	// metadata that a server sets. Its namespace is "default" if none was given.
	Object *v1alpha1.EtcdLifecyclePlan

	named position
	loose bool
}

// Unread is something that may hold or change a plan, and could not be read.
type Unread struct {
	Problem
	Place string
	// Key changes with whatever was not read, and is the same in a copy of the tree.
	Key string
	// quiet is set if it is worth naming only when it changes.
	quiet bool
}

func (r *Report) add(more Report) {
	r.Plans = append(r.Plans, more.Plans...)
	r.Problems = append(r.Problems, more.Problems...)
	r.Warnings = append(r.Warnings, more.Warnings...)
	r.Unread = append(r.Unread, more.Unread...)
	if r.Faults == nil {
		r.Faults = map[string][]Problem{}
	}
	maps.Copy(r.Faults, more.Faults)
}

func (r *Report) dropBases() {
	r.Plans = slices.DeleteFunc(r.Plans, func(plan Plan) bool { return plan.Base })
}

func (r *Report) empty() bool { return len(r.Plans) == 0 && len(r.Problems) == 0 }
