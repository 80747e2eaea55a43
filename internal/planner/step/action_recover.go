package step

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const (
	// silentMemberStops is how long a member that does not answer gets to stop, so that its log can be read. It is a
	// little above a pod's grace period.
	silentMemberStops = 75 * time.Second
	// readLogTimeout is how long a stopped member's log may take to be read.
	readLogTimeout = 5 * time.Minute
	// prepareTimeout is enough to download, replay and verify 8 GiB. The step blocks every repair, so it must end.
	prepareTimeout = 2 * time.Hour
)

// recoverCluster replaces the cluster with a new cluster of one member. Until a runner has carried out the task
// Recover, the step has changed no data, and ending it starts the old members again.
type recoverCluster struct{ source recoverySource }

// Recover returns the step that carries out spec.recovery.
func Recover(s *state.State) Step {
	source, _ := findSource(s, s.Plan.Order) // the Hosts gate reports a missing source
	st := Step{Intent: Recovery, Action: recoverCluster{source}, Phase: v1.PhaseRecovering, Host: source.host}
	st.Summary = fmt.Sprintf("replace the cluster %s with a new cluster, from %s", s.ClusterID, source.description)
	if st.Host != nil {
		st.Config = firstConfig(s, st.Host)
	}
	return st
}

func recoveryTask(name v1.Task) task {
	return task{name, func(s *state.State, _ *cluster.Host, in *v1.Instruction) {
		claim := s.Journal.Step
		in.Recovery = claim.Recovery.Task.DeepCopy()
		switch name {
		case v1.TaskPrepare:
			in.Config, in.Bucket = claim.Config, claim.Restore
		case v1.TaskRecover:
			in.Config, in.Timeout = claim.Config, runnerTimeout(s)
		}
	}}
}

func (recoverCluster) Name() v1.Action { return v1.ActionRecover }

func (recoverCluster) Disruption() Disruption { return AffectsAllMembers }

func (recoverCluster) Impact(_ *state.State, st Step, shown v1.Step) v1.Step {
	if shown.Member, shown.Voters, shown.Tolerates = st.HostName(), 1, -1; st.Config != nil {
		shown.Version = st.Config.Version
	}
	return shown
}

// Quorum requires that the cluster has lost its quorum, or that the order is to go back in time.
func (recoverCluster) Quorum(s *state.State, _ Step, _ Votes) gate.Result {
	return gate.MostSevere(noSuccessorAnswers(s), notServing(s, s.Plan.Order), LossIsLasting(s), lossIsNoFence(s))
}

// Endpoints is open, because a person has asked for the outage.
func (recoverCluster) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a recoverCluster) Start(w *journal.Writer, _ Step) gate.Result {
	claim, order := w.Journal.Step, w.Plan.Order
	claim.Restore, w.Journal.Probation = a.source.bucket, nil
	claim.Recovery = &v1.RecoveryProgress{
		Order: order.Digest, Source: a.source.description, Stage: v1.StageFence, Since: claim.StartedAt,
		Task: v1.RecoveryTask{
			ID: plan.Digest([]any{order.Digest, w.Journal.Sequence, w.Now.UnixMicro()}), Replaces: w.ClusterID, From: order.From, Snapshot: a.source.snapshot,
		},
	}
	if order.From == v1.FromSurvivor {
		return gate.Open()
	}
	enterStage(w, v1.StagePrepare)
	return instruct(w, recoveryTask(v1.TaskPrepare))
}

// enterStage also brings the highest revision up to date. That changes only here, so that clients' writes change no instruction.
func enterStage(w *journal.Writer, stage v1.RecoveryStage) {
	recovery := w.Recovery()
	recovery.Stage, recovery.Since = stage, *w.Timestamp()
	highest := &recovery.Task.HighestRevision
	if w.HighestRevision != nil {
		*highest = max(*highest, w.HighestRevision.Revision)
	}
	if w.Journal.Rewind != nil {
		*highest = max(*highest, w.Journal.Rewind.From)
	}
	for _, m := range w.Members.Where(state.IsFenced) {
		if log := m.Host.Status.Log; log != nil {
			*highest = max(*highest, log.Revision)
		}
	}
}

// instructAnew begins a stage that has an instruction of its own. A runner answers each sequence number only once.
func instructAnew(w *journal.Writer, stage v1.RecoveryStage, name v1.Task) Progress {
	w.Journal.Sequence++
	w.NeedsCurrentPlan = true
	enterStage(w, stage)
	instruct(w, recoveryTask(name))
	return running()
}

func (recoverCluster) Poll(w *journal.Writer, in InProgress) Progress {
	recovery := in.Recovery
	if recovery == nil {
		return cancelled("the EtcdJournal does not say how far it has come")
	}
	if recovery.Stage == v1.StageServe {
		return awaitFirstMember(w, in)
	}
	order := w.OpenOrder()
	wanted := order != nil && order.Digest == recovery.Order
	if recovery.Stage == v1.StageStart {
		return awaitRecoverTask(w, in, wanted)
	}
	if !wanted {
		return cancelled("its order is withdrawn")
	}
	if objection := objectionTo(w.State, order); !objection.IsOpen() {
		return refuse(w, "%s", objection.Message)
	}
	if recovery.Stage == v1.StagePrepare {
		return awaitPrepared(w, in)
	}
	return awaitFenced(w, in)
}

// objectionTo repeats the checks that must hold until the new cluster starts. Who may still be running is judged
// once the members have stopped, because until then the step itself silences them.
func objectionTo(s *state.State, order *plan.Order) gate.Result {
	objection := gate.MostSevere(OrderMayAct(s), noSuccessorAnswers(s))
	if s.HasQuorum && !order.GoesBack() {
		return gate.MostSevere(objection, gate.Closed(v1.ReasonQuorumHeld, "the quorum returned before the recovery had replaced the cluster"))
	}
	return objection
}

// refuse ends the step, and keeps its order from being tried again.
func refuse(w *journal.Writer, format string, args ...any) Progress {
	w.RefuseOrder(format, args...)
	return failed()
}

func waitOrRefuse(w *journal.Writer, result gate.Result) Progress {
	if result.IsClosed() {
		return refuse(w, "%s", result.Message)
	}
	return waiting(result)
}

// awaitFenced waits for the members to stop. It then has a survivor's log prepared, or the prepared data started.
func awaitFenced(w *journal.Writer, in InProgress) Progress {
	if in.Recovery.Task.From == v1.FromBackup {
		return startPrepared(w, in)
	}
	if stopped := membersStopped(w.State, in.Recovery); !stopped.IsOpen() {
		return waitOrRefuse(w, stopped)
	}
	mayStop := func(m *state.Member) bool { return state.HasLog(m) && !m.Host.Status.Pod.Unreachable }
	if m := w.Unaccounted().First(mayStop); m != nil && !w.Elapsed(&in.Recovery.Since, silentMemberStops) {
		return waiting(gate.Pending("%s has until %s to stop, so that its log can be read", m, gate.Time(in.Recovery.Since.Add(silentMemberStops))))
	}
	if m := w.Members.First(awaitsLog); m != nil && !w.Elapsed(&in.Recovery.Since, silentMemberStops+readLogTimeout) {
		return waiting(gate.Pending("reading the log of %s, to find the most complete log", m))
	}
	best := bestSurvivor(w.State)
	if best == nil {
		return refuse(w, "no member's log can be read%s; bring a member's node back, or set from: Backup", gate.Aside(logErrors(w.State)))
	}
	return prepareSurvivor(w, in, best)
}

func awaitsLog(m *state.Member) bool {
	return state.IsFenced(m) && state.HasLog(m) && m.Host.Status.Log == nil
}

func logErrors(s *state.State) string {
	unreadable := s.Members.Where(func(m *state.Member) bool {
		return state.IsFenced(m) && m.Host.Status.Log != nil && m.Host.Status.Log.Error != ""
	})
	return unreadable.Join("; ", func(m *state.Member) string { return m.String() + ": " + m.Host.Status.Log.Error })
}

// membersStopped is open once no member answers, and those that have not confirmed their stop are too few for a quorum.
func membersStopped(s *state.State, recovery *v1.RecoveryProgress) gate.Result {
	needed := s.Members.Answering()
	if unnamed := s.Unaccounted().Without(state.NamedAsStopped(s.Plan.Order)); s.CouldBeQuorum(unnamed) {
		needed = append(needed, unnamed...)
	}
	// A member that is down now must find its fence when it comes back.
	lacksFence := func(m *state.Member) bool { return m.Config != nil && m.Host.Spec.Fence == nil }
	needed = s.Members.Where(func(m *state.Member) bool { return slices.Contains(needed, m) || lacksFence(m) })
	if len(needed) > 0 {
		names := needed.Join(", ", func(m *state.Member) string {
			if m.Config == nil {
				return m.String()
			}
			return m.String() + gate.Aside(m.Host.Status.Waiting)
		})
		if s.Elapsed(&recovery.Since, max(s.Plan.MemberTimeout, silentMemberStops)) {
			return gate.Closed(v1.ReasonHostError, "etcdplan could not stop %s. Stop those members by other means, and name them in stopped", names)
		}
		return gate.Pending("stopping %s, for the recovery", names)
	}
	return gate.Open()
}

func prepareSurvivor(w *journal.Writer, in InProgress, m *state.Member) Progress {
	config := firstConfig(w.State, m.Host)
	if progress, ready := awaitHost(w, in, m.Host, config); !ready {
		return progress
	}
	in.Claim.Host, in.Claim.Member, in.Config, in.Version = m.Host.Name, m.Host.Name, config, config.Version
	in.Recovery.Source = "the log of " + m.String()
	return instructAnew(w, v1.StagePrepare, v1.TaskPrepare)
}

// awaitHost repeats the Hosts and Image gates, for a host or a configuration that was not known when the step began.
func awaitHost(w *journal.Writer, in InProgress, host *cluster.Host, config *v1.MemberConfig) (progress Progress, ready bool) {
	switch result := gate.MostSevere(w.HostReady(host), preflightStep(w.State, Step{Host: host, Config: config})); {
	case result.IsOpen():
		return running(), true
	case result.IsClosed():
		return refuse(w, "%s", result.Message), false
	case w.Elapsed(&in.Recovery.Since, prepareTimeout):
		return refuse(w, "%s was not ready within %s (%s)", host.Name, prepareTimeout, result.Message), false
	default:
		return waiting(result), false
	}
}

// awaitPrepared may end the step with no confirmation, because the task Prepare changes nothing.
func awaitPrepared(w *journal.Writer, in InProgress) Progress {
	recovery, host := in.Recovery, in.Host
	if host == nil || host.Removed() {
		return refuse(w, "%s is gone", in.Claim.Host)
	}
	overdue := w.Elapsed(&recovery.Since, prepareTimeout)
	if !answered(w.State, host) {
		instruct(w, recoveryTask(v1.TaskPrepare))
		return awaitData(w, in, overdue)
	}
	prepared := host.Status.Prepared
	switch {
	case host.Status.Outcome != v1.OutcomeDone:
		return refuse(w, "%s could not restore %s: %s", host.Name, recovery.Source, host.Status.Detail)
	case prepared == nil || prepared.ID != recovery.Task.ID || overdue:
		return refuse(w, "the data that was prepared on %s is gone, or is more than %s old", host.Name, prepareTimeout)
	}

	if recovery.Task.From == v1.FromSurvivor {
		// A member that was out of reach may have stopped meanwhile.
		if m := w.Members.First(awaitsLog); m != nil && !w.Elapsed(&recovery.Since, readLogTimeout) {
			return waiting(gate.Pending("reading the log of %s, to find the most complete log", m))
		}
		if best := bestSurvivor(w.State); best != nil && best.Host != host && !sameLog(best.Host, host) {
			return prepareSurvivor(w, in, best)
		}
	}
	config := in.Config
	if minor := version.Of(prepared.Version).Minor; minor != 0 && minor != state.MinorOf(config) && !w.Observed.HasAgents {
		// The data is from before a change of version. From there, the plan passes every gate again.
		config = configOnMinor(w.State, minor)
	}
	if progress, ready := awaitHost(w, in, host, config); !ready {
		return progress
	}
	recovery.Prepared, in.Config, in.Version = prepared.DeepCopy(), config, config.Version
	if w.Observed.HasAgents || recovery.Task.From == v1.FromSurvivor {
		return startPrepared(w, in)
	}
	w.NeedsCurrentPlan = true
	enterStage(w, v1.StageFence)
	return running()
}

func sameLog(a, b *cluster.Host) bool {
	one, other := a.Status.Log, b.Status.Log
	return one != nil && other != nil && one.Term == other.Term && one.Index == other.Index
}

// awaitData says what the task Prepare waits for.
func awaitData(w *journal.Writer, in InProgress, overdue bool) Progress {
	host, source := in.Host, in.Recovery.Source
	wait := gate.Pending("%s is restoring and verifying %s", host.Name, source)
	export := w.Observed.Export
	switch exports := export.Sequence == w.Journal.Sequence; {
	case exports && export.Failure != "":
		return refuse(w, "%s could not restore %s: %s", host.Name, source, export.Failure)
	case !host.Reporting:
		wait = w.HostReports(host)
	case exports && export.Waiting != "":
		wait = gate.Closed(v1.ReasonSnapshotFailed, "%s cannot begin to restore %s: %s", host.Name, source, export.Waiting)
	case host.Status.Waiting != "":
		wait = gate.Closed(v1.ReasonHostError, "%s cannot begin to restore %s: %s", host.Name, source, host.Status.Waiting)
	}
	if overdue || (!host.Reporting && w.Elapsed(&in.Recovery.Since, w.Plan.MemberTimeout)) {
		return refuse(w, "the new cluster's data was not ready in time (%s)", wait.Message)
	}
	return waiting(wait)
}

// startPrepared passes the point from which only the runner can end the step. On a control plane, the agent stops the other members.
func startPrepared(w *journal.Writer, in InProgress) Progress {
	if in.Host == nil || in.Host.Leaving {
		return refuse(w, "%s is gone, or is being deleted", in.Claim.Host)
	}
	if stopped := membersStopped(w.State, in.Recovery); !stopped.IsOpen() && !w.Observed.HasAgents {
		return waitOrRefuse(w, stopped)
	}
	if at := in.Recovery.Prepared.Time; at != nil && in.Restore != nil {
		in.Recovery.Source = fmt.Sprintf("the backups in %s, as of %s", in.Restore.URL, gate.Time(at.Time))
	}
	return instructAnew(w, v1.StageStart, v1.TaskRecover)
}

// awaitRecoverTask ends the step only on the runner's word, because the old members start again once it has ended.
// If the runner has started the new cluster, the journal has noticed that already.
func awaitRecoverTask(w *journal.Writer, in InProgress, wanted bool) Progress {
	host := in.Host
	if host != nil && agentIsGone(w.State, host) {
		host = nil
	}
	if host != nil && !answered(w.State, host) {
		if wanted {
			if objection := objectionTo(w.State, w.Plan.Order); !objection.IsOpen() {
				w.RefuseOrder("%s", objection.Message)
				wanted = false
			}
		}
		name := v1.TaskRecover
		if !wanted {
			name = v1.TaskNone
		}
		return awaitAnswer(w, host, recoveryTask(name), true, v1.ReasonHostError)
	}
	switch {
	case !wanted:
		return cancelled("its order is withdrawn")
	case host == nil:
		return refuse(w, "%s is gone", in.Claim.Host)
	case host.Status.Outcome == v1.OutcomeWithdrawn:
		return refuse(w, "it was withdrawn before the new cluster had started")
	case host.Status.Outcome == v1.OutcomeDone && !w.Elapsed(&in.Recovery.Since, prepareTimeout):
		// An agent has accepted the task, and is about to stop the API servers.
		return running()
	default:
		return refuse(w, "%s could not start the new cluster%s", host.Name, gate.Aside(host.Status.Detail))
	}
}

// agentIsGone reports whether a silent agent's node is being deleted, or its member is to be replaced. The step would
// otherwise block that replacement for ever. On a control plane, the end of the step starts no old member.
func agentIsGone(s *state.State, host *cluster.Host) bool {
	m := s.Members.On(host)
	return s.Observed.HasAgents && !host.Reporting && (host.Leaving || (m != nil && !s.IsStaying(m) && s.HasFailed(m)))
}

// awaitFirstMember also ends the step after rollout.memberTimeout, so that the member can be repaired.
func awaitFirstMember(w *journal.Writer, in InProgress) Progress {
	m := w.Members.On(in.Host)
	if in.Host == nil || (m != nil && m.Healthy() && m.Config != nil) || w.Elapsed(&in.Recovery.Since, w.Plan.MemberTimeout) || w.OpenOrder() != nil {
		return done()
	}
	in.TakenAt = in.Recovery.Since.DeepCopy()
	return awaitStart(w.State, in.Host)
}
