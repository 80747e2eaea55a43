package sim

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
)

// rewinds is what the simulator remembers of disks that were restored from old images.
type rewinds struct {
	rewound bool
	// writesGivenUp is true once a reconcile has been requested after the rewind.
	writesGivenUp bool
	// lossNoticed is true once a controller has written its journal on an observation that showed the loss.
	lossNoticed bool
}

// rewind puts every voter but one back to an old disk image, while no step is under way.
func (w *world) rewind(survivor *model.Host) {
	serving, voters := w.Votes()
	if w.rewound || !w.Voting(survivor) || serving < 3 || serving < voters || w.Journal.Step != nil || w.Journal.ClusterID == "" {
		return
	}
	w.rewound = true
	w.Rewind(w.Revision/2, w.hostsWhere(func(h *model.Host) bool { return h != survivor })...)
}

// showsLoss reports whether an observation has both a quorum, and proof that a member once had a higher revision.
func (w *world) showsLoss(observed cluster.Observation) bool {
	hadMore := func(h cluster.Host) bool { return h.Status.DataRevision > w.Revision && !w.Host(h.Name).Rebootstrapped }
	proven := slices.ContainsFunc(observed.Hosts, hadMore) || (observed.HighestRevision != nil && observed.HighestRevision.Revision > w.Revision)
	return w.rewound && proven && w.anyHost(w.isHealthy) && !w.anyHost(func(h *model.Host) bool { return h.Rebootstrapped })
}

func (w *world) checkRewind(observed cluster.Observation, d cluster.Decision) {
	require(d.Reason != v1.ReasonRevisionWentBack || w.rewound, "a revision was said to have gone back, and had not")
	if w.writesGivenUp || (!w.showsLoss(observed) && (!w.lossNoticed || w.journalLost)) {
		return
	}
	require(!d.Ready() || w.plan.Stopped, "Ready without acknowledged writes")
	require(d.Call == nil || d.Call.Action != v1.ActionRemoveMember, "a member was removed after the revision went back")
}
