package agent

import (
	"context"
	"errors"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	// joinerStartsWithin ends the frequent ticks for a learner whose pod does not start.
	joinerStartsWithin = time.Minute
	// kubeletStopsWithin is several times what the kubelet takes to stop a container.
	kubeletStopsWithin = 3 * time.Second
	// joinerFile holds the learner's manifest while its container is being stopped. Each tick
	// begins by putting it back, in case the agent has died in between.
	joinerFile = ".etcdplan-joiner-" + etcdFile
)

// joiner follows a new learner's first run, until the learner has answered or has been restarted.
type joiner struct {
	// writtenAt is when its manifest was written, and startedAt when its log was first seen.
	writtenAt, startedAt time.Time
	// stopping is true while the kubelet has yet to act on the order to stop it.
	stopping bool
}

func (j joiner) mayStall() bool { return time.Since(j.writtenAt) < joinerStartsWithin }

// endLearnerStall restarts a new learner that would otherwise stay silent for 7 s.
func (a *agent) endLearnerStall(ctx context.Context, observed *observation) {
	j := &a.joiner
	switch {
	case !j.mayStall() || observed.etcd == nil || (!observed.dataInUse && !j.stopping):
		return
	case j.startedAt.IsZero():
		j.startedAt = time.Now()
	}

	// A kubelet whose API server hangs would take far longer than the stall.
	kubeletIsQuick := observed.apiServer == nil || observed.apiServerReady
	switch {
	case j.stopping:
		if !observed.dataInUse {
			*j = joiner{}
		}
	case observed.etcdAnswers() || !kubeletIsQuick || time.Since(j.startedAt) > runner.RestartHelpsFor:
		*j = joiner{}
	case logs.HasCaughtUp(observed.etcdRun.log, 0) && runner.Stalls(ctx, a.etcd, observed.clientURL):
		a.Log.Info("the learner has caught up, but serves nobody; restarting it")
		stopped, err := a.stopContainer(observed)
		observed.addFault(errors.Join(err, a.putBack(joinerFile, etcdFile)))
		if j.stopping = true; stopped || err != nil {
			*j = joiner{}
		}
	}
}

// stopContainer has the kubelet stop etcd's container, by changing the running pod's image in place. A new pod
// would take as long as the stall.
func (a *agent) stopContainer(observed *observation) (stopped bool, err error) {
	content, err := manifest.Edit(observed.etcd.Content, manifest.Etcd, manifest.NoImage, observed.etcd.Flags)
	if err != nil {
		return false, err
	}
	if content, err = manifest.WithUID(content, observed.etcdRun.pod); err != nil {
		return false, err
	}
	if err := fsutil.WriteAtomically(a.manifestPath(joinerFile), observed.etcd.Content, private); err != nil {
		return false, err
	}
	if err := fsutil.WriteAtomically(a.manifestPath(etcdFile), content, private); err != nil {
		return false, err
	}
	for began := time.Now(); time.Since(began) < kubeletStopsWithin; time.Sleep(busyInterval / 5) {
		if inUse, err := a.dataInUse(); !inUse || err != nil {
			return true, err
		}
	}
	return false, nil
}
