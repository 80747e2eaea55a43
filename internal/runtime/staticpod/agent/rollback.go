package agent

import (
	"context"
	"errors"
	"os"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	// failedPodGoesWithin is several times what the kubelet needs to delete a pod that has ended.
	failedPodGoesWithin = 15 * time.Second
	// pinnedAtMost is how long the agent tries to unpin a manifest. It outlasts the longest back-off of an API
	// server that has been failing.
	pinnedAtMost = 10 * time.Minute
)

// canRollBack returns an error if the agent must not restore the old manifest.
func (a *agent) canRollBack(ctx context.Context, observed *observation, s *step) error {
	if !s.Instruction.FallBack {
		return errors.New("local rollback is not enabled for this restart")
	}
	if s.Program == manifest.Etcd && !observed.hasData {
		return errors.New("the member's data is gone, so the old manifest could bootstrap a new cluster")
	}
	if s.Program != manifest.Etcd || !observed.etcdAnswers() {
		return nil
	}
	if err := runner.CanRead(s.From.Config, observed.etcdStatus.ClusterVersion.Series()); err != nil || !observed.etcdStatus.HasQuorum {
		return err
	}
	return a.quorumHoldsWithout(ctx, observed, s)
}

// quorumHoldsWithout returns an error unless the other voters keep a quorum without this member. It guards a
// second stop within one step.
func (a *agent) quorumHoldsWithout(ctx context.Context, observed *observation, s *step) error {
	in := s.Instruction
	in.RequiredVoters = min(in.RequiredVoters, int32(len(in.Peers)+1)/2+1)
	return runner.OtherVotersAnswer(ctx, a.etcd, &in, observed.clientURL)
}

// rollBack reverses the step, so that it restores the old manifest. It continues even if the journal cannot be
// saved, since the cluster may have no other way back.
func (a *agent) rollBack(observed *observation, s *step, cause string) {
	a.Log.Error(errors.New(cause), "the program has not become healthy in time; restoring the old manifest", "program", s.Program)
	s.From, s.To, s.RollingBack, s.StopFirst, s.OldPod = s.To, s.From, true, true, ""
	if s.Trust != nil {
		s.Trust = &trustChange{From: s.Trust.To, To: s.Trust.From}
	}
	if s.Program == manifest.Etcd && s.From.File == s.To.File {
		s.FailedPod = observed.etcdRun.pod
	}
	a.recordOutcome(s, v1.OutcomeFellBack, cause)
	a.logFailure(a.journal.save())
	a.logFailure(os.Rename(a.reservePath(), fsutil.StagingPath(a.manifestPath(s.To.File))))
	a.logFailure(a.stopOld(observed, s))
}

// kubeletKeepsFailedPod reports whether the failed pod still blocks the old manifest. A kubelet that has not
// heard from its API server since it started deletes no pod, and so starts no new pod of the same name.
func (a *agent) kubeletKeepsFailedPod(observed *observation, s *step) bool {
	return s.FailedPod != "" && observed.etcdRun.pod == s.FailedPod && !observed.dataInUse && time.Since(a.progress.writtenAt) > failedPodGoesWithin
}

// pin gives the old manifest the failed pod's UID, so that the kubelet runs it as that pod's next container.
func (a *agent) pin(observed *observation, s *step) {
	pinned, err := manifest.Pin(s.To.Content, s.FailedPod)
	if s.FailedPod = ""; err != nil {
		a.logFailure(err)
		return
	}
	a.Log.Info("the kubelet has no API server, and keeps the failed pod; running the old manifest in that pod")
	s.Unpinned = s.To.Content
	a.rewrite(observed, s, pinned, "")
}

// unpin restores the exact old manifest once the kubelet has its API server back, at the cost of one more
// restart. With a fixed UID, the pod would no longer restart when someone changes its flags.
func (a *agent) unpin(ctx context.Context, observed *observation, s *step) bool {
	if a.quorumHoldsWithout(ctx, observed, s) != nil || a.otherAPIServersReady(ctx, &s.Instruction) != nil {
		return false
	}
	a.Log.Info("the API server is back; restoring the old manifest exactly")
	exact := s.Unpinned
	s.Unpinned = nil
	a.rewrite(observed, s, exact, observed.etcdRun.pod)
	return true
}

func (a *agent) rewrite(observed *observation, s *step, content []byte, oldPod string) {
	s.From, s.StopFirst, s.OldPod, s.BeganAt = s.To, false, oldPod, time.Now()
	s.To.Content = content
	a.logFailure(a.journal.save())
	a.logFailure(a.stopOld(observed, s))
}
