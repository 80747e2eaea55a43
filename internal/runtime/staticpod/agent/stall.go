package agent

import (
	"context"
	"time"

	"github.com/etcdplan/etcdplan/internal/runner"
)

// joinerStartsWithin ends the quick looks at a learner whose pod does not start.
const joinerStartsWithin = time.Minute

// joiner follows a new learner's first run, until the learner has answered or has been restarted.
type joiner struct {
	// writtenAt is when its manifest was written, and startedAt when its log was first seen.
	writtenAt, startedAt time.Time
	// stalledLog is the log of the run that is being ended.
	stalledLog string
}

func (j joiner) mayStall() bool { return time.Since(j.writtenAt) < joinerStartsWithin }

// endLearnerStall restarts a new learner that would otherwise stay silent for 7 s.
func (a *agent) endLearnerStall(ctx context.Context, seen *view) {
	j := &a.joiner
	switch {
	case !j.mayStall() || seen.etcd == nil || seen.etcdRun.log == "":
		return
	case j.startedAt.IsZero():
		j.startedAt = time.Now()
	}

	switch {
	case j.stalledLog != "":
		if !seen.dataInUse {
			*j = joiner{}
		}
	case seen.etcdAnswers() || !runner.RestartEndsStallSooner(time.Since(j.startedAt)):
		*j = joiner{}
	case runner.HasCaughtUp(seen.etcdRun.log, 0) && runner.Stalls(ctx, a.etcd, seen.clientURL):
		a.Log.Info("the learner has caught up, but serves nobody; restarting it")
		j.stalledLog = seen.etcdRun.log
		a.logFailure(rewriteAnew(a.manifestPath(seen.etcd.File), seen.etcd.Content))
	}
}
