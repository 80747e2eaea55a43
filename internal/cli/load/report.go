package load

import (
	"maps"
	"slices"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Report is what was found at a path.
type Report struct {
	// Plans are the valid plans.
	Plans    []Plan
	Problems []Problem
	// Warnings are about what is allowed, but seldom meant.
	Warnings []Problem
	// Faults holds the problems by Place. It also has the problems of bases and of broken kustomizations without plans. Those are not
	// among Problems, because they matter only if a plan used to be there.
	Faults map[string][]Problem
	Unread []Unread
}

// Plan is a valid plan, and where it came from.
type Plan struct {
	// Source is the file or the directory, as the user would name it; "-" for standard input.
	Source string
	// Via names the Flux Kustomization or the Argo CD Application that applies the plan, if there is one.
	Via string
	// Cluster names the cluster to which Via applies the plan. Repository names the repository that Via reads, if it is known.
	Cluster, Repository string
	// Place tells the sources of a tree apart, and is the same in a copy of the tree.
	Place string
	// Base is true if the plan's kustomization seems to exist only for other kustomizations to include.
	Base bool
	// Twin is set if another loose file in the plan's directory names the same plan.
	Twin *Problem
	// Notes say what cannot be known offline.
	Notes []string
	// HeldBy names the suspended Flux object that keeps the plan from the cluster, if there is one.
	HeldBy string
	// Files lists the real paths of the files that were read to build the plan.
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
	// Key is a hash of whatever was not read. It is the same in a copy of the tree.
	Key string
	// quiet is true if only diff should name the source, and only when the source changes.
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
