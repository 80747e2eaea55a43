package step

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const (
	// unwantedGrace lets a member finish starting on a configuration that the plan no longer asks for.
	unwantedGrace = 10 * time.Second
	// staysUp is how long a repaired member must run, to show that it only lacks a quorum.
	staysUp = 3 * time.Second
)

// restart has a runner restart one member on a configuration.
type restart struct {
	// secures means that the configuration stays, and the member can no longer start from an empty data directory afterwards.
	secures bool
	// repairs means that the member's old configuration caused its failure.
	repairs bool
}

// Restart returns the step that restarts a member on config.
func Restart(intent *Intent, phase v1.Phase, m *state.Member, config *v1.MemberConfig, format string, args ...any) Step {
	return Step{
		Intent: intent, Action: restart{secures: intent == Secure, repairs: intent == RepairConfig},
		Phase: phase, Member: m, Host: m.Host, Config: config, Summary: fmt.Sprintf(format, args...),
	}
}

// WhenEmpty says what an unsecured member could do if its data directory were empty.
func WhenEmpty(m *state.Member) string {
	if state.CanBootstrap(m) {
		return "bootstrap a new cluster"
	}
	return "return under its old ID"
}

var restartTask = task{v1.TaskRestart, func(s *state.State, host *cluster.Host, in *v1.Instruction) {
	claim, m := s.Journal.Step, s.Members.On(host)
	in.FromRevision, in.Config = claim.FromRevision, claim.Config
	in.OtherAPIServers = apiServerURLs(s, s.CutOffBy(m))
	if host.Status.APIServer != nil {
		if others := s.Voters.Except(m).Healthy(); len(others) >= state.Quorum(len(s.Voters)) {
			in.RelayTo = relayTargets(s, others)
		} else {
			in.StopAPIServer = s.HasOneAPIServer()
		}
	}
	in.Timeout = runnerTimeout(s)
	// At the point of no return, only a lone member can tell from its own data whether a rollback is still safe.
	in.FallBack = s.Plan.OnFailure == v1.FailureRollback && isForward(s, claim) && (!claim.Irreversible || len(s.Members) == 1)
	if s.Journal.Snapshot != nil {
		in.Snapshot = s.Journal.Snapshot.Location
	}
}}

// isForward is false for a rollback.
func isForward(s *state.State, claim *v1.Claim) bool {
	return claim.Secures || !s.IsBaseline(claim.Config)
}

// relayTargets returns the voters that can serve the host's API server during the restart. The leader
// comes first, because it commits a write soonest, and is restarted last.
func relayTargets(s *state.State, others state.Members) []string {
	others = others.Without(s.HasBadData).Without(s.Lags)
	var clientURLs []string
	for _, m := range slices.Concat(others.Without(s.IsFollower), others.Where(s.IsFollower)) {
		clientURLs = append(clientURLs, m.ClientURL)
	}
	return clientURLs
}

func (restart) Name() v1.Action { return v1.ActionRestart }

func (restart) Disruption() Disruption { return PausesMember }

func (restart) Impact(s *state.State, st Step, shown v1.Step) v1.Step {
	shown.Version = st.Config.Version
	shown.Tolerates = int32(state.SpareVotes(len(s.Voters.Except(st.Member).Healthy()), len(s.Voters)))
	shown.Irreversible = s.IsLastOnOldMinor(st.Member) && state.MinorOf(st.Config) != state.MinorOf(s.Journal.Baseline)
	return shown
}

func (restart) Quorum(s *state.State, st Step, votes Votes) gate.Result {
	if !votes.Counts(st.Member) {
		return s.QuorumAtRisk("etcdplan restarts only a healthy member")
	}
	return toleratesARestart(s, votes)
}

func toleratesARestart(s *state.State, votes Votes) gate.Result {
	if !s.Plan.Unsafe() && votes.Spare() < 1 {
		return s.QuorumAtRisk("a restart would leave %s, and a quorum needs %d", gate.Count(votes.Healthy-1, "healthy voting member"), state.Quorum(votes.Voters))
	}
	return gate.Open()
}

func (restart) Endpoints(s *state.State, st Step, balancerPause time.Duration) gate.Result {
	return canTakeDown(s, s.CutOffBy(st.Member), balancerPause)
}

func (a restart) Start(w *journal.Writer, st Step) gate.Result {
	w.Journal.Step.FromRevision, w.Journal.Step.Secures = st.Member.ConfigHash(), a.secures
	w.Journal.Probation = nil
	switch m := st.Member; {
	case !a.repairs:
	case w.IsRecent(m.Lapse) && m.Host.Status.State == v1.StateRunning && m.Exits == 0 && !m.CrashLooping():
		// The member has gone silent without exiting, so its disk or its node may be the cause. It must
		// stay healthy for a while after the restart, as after one failure.
		m.Lapse = &v1.Lapse{Failures: 1, FailedAt: *w.Timestamp()}
	default:
		// The member need not prove itself after a failure that was not its own.
		m.Lapse = nil
	}
	return instruct(w, restartTask)
}

func (restart) Poll(w *journal.Writer, in InProgress) Progress {
	m := in.Member
	if m == nil || m.Host == nil {
		return cancelled("its member is gone")
	}
	wanted := !isForward(w.State, in.Claim) || w.IsWanted(in.Config) || (in.Secures && !w.Plan.Released)
	if !answered(w.State, m.Host) {
		wanted = wanted && !w.StepOverdue() && !skipsSnapshot(w.State, in)
		return awaitAnswer(w, m.Host, restartTask, wanted, v1.ReasonHostError).orRemoveFailed(w.State, m)
	}
	if progress, ended := notCarriedOut(w, m.Host, v1.ReasonHostError); ended {
		return progress
	}

	// Only the runner can tell the new process from the old one, and can see the host's API server.
	serves := (m.Healthy() || (m.Learner && m.Status != nil)) && m.Runs(in.Config) && !m.Host.RestartTimedOut()
	if serves && !m.Host.Status.Restarting {
		return finishRestart(w, in)
	}
	w.MarkTaken()
	return awaitRestarted(w, in, wanted, serves)
}

// skipsSnapshot reports whether the step would move a healthy member to a new version with no
// snapshot for that change. That happens if a member recovers before its repair begins.
func skipsSnapshot(s *state.State, in InProgress) bool {
	m, to, taken := in.Member, in.Config.Version, s.Journal.Snapshot
	changesVersion := m.Config != nil && m.Config.Version != to && m.Version() != state.VersionOf(in.Config)
	return m.Healthy() && changesVersion && isForward(s, in.Claim) && (taken == nil || taken.Before != to)
}

func finishRestart(w *journal.Writer, in InProgress) Progress {
	if in.Secures && w.StartsEmpty(in.Member) {
		w.BackOff(in.Action, in.Member.Host.Name, v1.ReasonHostError,
			fmt.Sprintf("%s can still %s after its restart; check that its agent is up to date, and that no other tool writes its manifest", in.Member, WhenEmpty(in.Member)))
		return failed()
	}
	if isForward(w.State, in.Claim) && w.Plan.Soak > 0 {
		w.StartSoak(in.Member)
	}
	return done()
}

// awaitRestarted follows a member that its runner has restarted. The step may end at any time now,
// because all that the runner can still do is its local rollback.
func awaitRestarted(w *journal.Writer, in InProgress, wanted, serves bool) Progress {
	m, host := in.Member, in.Member.Host
	overdue := w.StepOverdue() || host.RestartTimedOut()
	switch {
	case m.DataLost:
		return cancelled(m.String() + " has lost its data")
	case !wanted && (host.Status.Exits > 0 || overdue || w.Elapsed(in.TakenAt, unwantedGrace)):
		return cancelled("the plan has changed")
	case !w.HasQuorum && host.Status.Exits == 0 && w.Elapsed(in.TakenAt, staysUp) && len(w.ConfigRepairs()) > 0:
		// The member cannot answer until more members are repaired.
		return done()
	case serves && !host.Reporting && overdue:
		// The Revision gate keeps waiting for this runner, but repairs need not.
		return cancelled(w.Observed.RunnerName(host.Name) + " is not reporting")
	case serves:
		// The runner has its own deadline, which starts again after a reboot.
		return waiting(w.HostReports(host))
	case !overdue:
		return awaitStart(w.State, host)
	case isForward(w.State, in.Claim) && (host.Reporting || host.RestartTimedOut()):
		w.FailRollout(m, fmt.Sprintf("%s did not become healthy on %s within %s%s", m, w.DescribeConfig(in.Config), w.Plan.MemberTimeout, gate.Aside(whyNotBack(m))))
		w.Journal.Failure.Secures = in.Secures
		return failed()
	default:
		// A dead host, or a member that fails on the baseline, needs a replacement and no rollback.
		return cancelled(m.String() + " " + m.Problem())
	}
}

func whyNotBack(m *state.Member) string {
	switch report := m.Host.Status; {
	case report.Waiting != "":
		return report.Waiting
	case m.Host.RestartTimedOut() && report.Detail != "":
		return report.Detail
	case m.Status != nil && m.Config != nil && !m.Runs(m.Config):
		return "it reports version " + m.Version().String()
	default:
		return report.LastExit
	}
}
