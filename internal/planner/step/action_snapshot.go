package step

import (
	"cmp"
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// snapshot has a runner save and verify a snapshot before a version change. If the plan names a
// bucket, the step ends only once the snapshot is there.
type snapshot struct{}

func snapshotBefore(s *state.State, st Step) Step {
	host, config := snapshotSource(s).Host, cmp.Or(st.Config, s.Path.Next())
	what := "save and verify a snapshot on"
	if s.Plan.Bucket != nil {
		what = "upload and verify a snapshot of"
	}
	return Step{Intent: st.Intent, Action: snapshot{}, Phase: st.Phase, Host: host, Config: config,
		Summary: fmt.Sprintf("%s %s, before moving to %s", what, host.Name, config.Version)}
}

var snapshotTask = task{v1.TaskSnapshot, func(s *state.State, host *cluster.Host, in *v1.Instruction) {
	in.MemberID, in.Keep = host.Status.MemberID, s.Plan.KeepSnapshots
	if s.Observed.RunnerUsesBuckets {
		in.Bucket = s.Plan.Bucket
	}
}}

func (snapshot) Name() v1.Action { return v1.ActionSnapshot }

func (snapshot) Disruption() Disruption { return OnlyPrepares }

func (snapshot) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum is open, because the step that this one prepares has passed the gate.
func (snapshot) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because the step that this one prepares has passed the gate.
func (snapshot) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (snapshot) Start(w *journal.Writer, _ Step) gate.Result { return instruct(w, snapshotTask) }

// Poll may cancel with no confirmation, because a snapshot changes nothing.
func (snapshot) Poll(w *journal.Writer, in InProgress) Progress {
	host := in.Host
	if host == nil || !host.Reporting {
		return cancelled(w.Observed.RunnerName(in.Claim.Host) + " is not reporting")
	}
	if !w.HeadingFor(in.Config.Version) {
		return cancelled("the plan has changed")
	}
	// After a failure no version change could follow, and a Job on a dead node would delay the repair.
	m := w.Voters.First(func(m *state.Member) bool { return (!m.Healthy() || w.HasBadData(m)) && w.HasFailed(m) })
	if m != nil && (m.Host == host || (!w.Plan.Unsafe() && !m.Healthy())) {
		return cancelled(m.String() + " has failed")
	}
	if !answered(w.State, host) {
		return awaitAnswer(w, host, snapshotTask, true, v1.ReasonSnapshotFailed)
	}
	if progress, ended := notCarriedOut(w, host, v1.ReasonSnapshotFailed); ended {
		return progress
	}

	location := host.Status.Detail
	switch upload := w.Observed.Upload; {
	case Upload(w.State) == nil:
		if !journal.InBucket(location) {
			location = host.Name + ":" + location
		}
	case upload.Sequence != w.Journal.Sequence || upload == (cluster.UploadProgress{Sequence: upload.Sequence}):
		return running()
	case upload.Waiting != "":
		return waiting(gate.Closed(v1.ReasonSnapshotFailed, "the upload from %s cannot start: %s", host.Name, upload.Waiting))
	case upload.Failure != "":
		w.BackOff(in.Action, host.Name, v1.ReasonSnapshotFailed, "could not "+in.Summary+": "+upload.Failure)
		return failed()
	default:
		location = upload.Location
	}
	w.Journal.Snapshot = &v1.SnapshotRecord{Location: location, MemberID: host.Status.MemberID, TakenAt: in.StartedAt, Before: in.Config.Version}
	return done()
}

// Upload returns the upload that the step in progress needs from the controller, or nil. An agent
// gets no credentials for the bucket.
func Upload(s *state.State) *cluster.Upload {
	claim := s.Journal.Step
	if claim == nil || claim.Action != v1.ActionSnapshot || s.Plan.Bucket == nil || !s.Observed.SnapshotsStayOnHosts {
		return nil
	}
	host := s.Host(claim.Host)
	if host == nil || host.Status.Sequence != s.Journal.Sequence || host.Status.Outcome != v1.OutcomeDone {
		return nil
	}
	return &cluster.Upload{
		Sequence: s.Journal.Sequence, Host: host.Name, File: host.Status.Detail, ClusterID: s.Journal.ClusterID,
		Bucket: *s.Plan.Bucket, Keep: s.Plan.KeepSnapshots,
	}
}
