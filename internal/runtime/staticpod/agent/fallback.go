package agent

import (
	"context"
	"errors"
	"os"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	// clingsAfter is several times what the kubelet needs to delete a pod that has ended.
	clingsAfter = 15 * time.Second
	// pinnedAtMost outlasts the longest back-off of an API server that has been failing.
	pinnedAtMost = 10 * time.Minute
)

func (a *agent) cannotUndo(ctx context.Context, seen *view, s *step) error {
	if !s.Instruction.FallBack {
		return errors.New("no fallback is armed")
	}
	if s.Program == manifest.Etcd && !seen.hasData {
		return errors.New("its data is gone, so the old manifest could found a cluster")
	}
	if s.Program != manifest.Etcd || !seen.etcdAnswers() {
		return nil
	}
	if err := runner.CanRead(s.From.Config, seen.answer.ClusterVersion.Series()); err != nil || !seen.answer.HasQuorum {
		return err
	}
	return a.quorumHoldsWithout(ctx, seen, s)
}

// quorumHoldsWithout is for a further stop within a step, of an etcd that votes.
func (a *agent) quorumHoldsWithout(ctx context.Context, seen *view, s *step) error {
	in := s.Instruction
	in.RequiredVoters = min(in.RequiredVoters, int32(len(in.Peers)+1)/2+1)
	return runner.OtherVotersAnswer(ctx, a.etcd, &in, seen.clientURL)
}

// undo turns the step around. It goes on with a journal that cannot be saved, since the
// cluster may have no other way back.
func (a *agent) undo(seen *view, s *step, lack string) {
	a.Log.Error(errors.New(lack), "it has not returned in time; restoring the old manifest", "program", s.Program)
	s.From, s.To, s.Undoing, s.StopFirst, s.OldPod = s.To, s.From, true, true, ""
	if s.Program == manifest.Etcd && s.From.File == s.To.File {
		s.FailedPod = seen.etcdRun.pod
	}
	a.judge(s, v1.OutcomeFellBack, lack)
	a.logFailure(a.journal.save())
	a.logFailure(os.Rename(a.reservePath(), stagingPath(a.manifestPath(s.To.File))))
	a.logFailure(a.stopOld(seen, s))
}

// kubeletClings reports whether the failed pod is still in the way. A kubelet that has not
// heard from its API server since it started deletes no pod, and so starts none of that name.
func (a *agent) kubeletClings(seen *view, s *step) bool {
	return s.FailedPod != "" && seen.etcdRun.pod == s.FailedPod && !seen.dataInUse && time.Since(a.progress.writtenAt) > clingsAfter
}

// pin gives the old manifest the failed pod's UID, which makes it that pod's next container.
func (a *agent) pin(seen *view, s *step) {
	pinned, err := manifest.Pin(s.To.Content, s.FailedPod)
	if s.FailedPod = ""; err != nil {
		a.logFailure(err)
		return
	}
	a.Log.Info("the kubelet has no API server, and keeps the failed pod; running the old manifest in that pod")
	s.Unpinned = s.To.Content
	a.rewrite(seen, s, pinned, "")
}

// unpin costs one more restart, now that the kubelet has its API server back. With its UID
// fixed, a pod would no longer restart when someone changes its flags.
func (a *agent) unpin(ctx context.Context, seen *view, s *step) bool {
	if a.quorumHoldsWithout(ctx, seen, s) != nil || a.otherAPIServersReady(ctx, &s.Instruction) != nil {
		return false
	}
	a.Log.Info("the API server is back; restoring the old manifest exactly")
	exact := s.Unpinned
	s.Unpinned = nil
	a.rewrite(seen, s, exact, seen.etcdRun.pod)
	return true
}

func (a *agent) rewrite(seen *view, s *step, content []byte, oldPod string) {
	s.From, s.StopFirst, s.OldPod, s.BeganAt = s.To, false, oldPod, time.Now()
	s.To.Content = content
	a.logFailure(a.journal.save())
	a.logFailure(a.stopOld(seen, s))
}
