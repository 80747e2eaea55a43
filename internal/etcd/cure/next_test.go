package cure

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const quota = 1000 * mebibyte

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// scene is three voters a, b and c with full files, led by a, a minute after a's agent has found NOSPACE.
type scene struct {
	Cluster
	memory Memory
	self   string
	now    time.Time
}

type change func(*scene)

func newScene(changes ...change) *scene {
	s := &scene{
		Cluster: Cluster{ID: "c1", Leader: "a", Oldest: 1000, Revision: 2000, Alarms: []cluster.Alarm{{Kind: cluster.AlarmNoSpace, MemberID: "a"}}},
		self:    "a", now: start.Add(time.Minute),
	}
	for _, id := range []string{"a", "b", "c"} {
		s.add(id)
	}
	s.memory.See(s.Cluster, start)
	s.memory.Settled = s.Oldest
	for _, change := range changes {
		change(s)
	}
	s.memory.See(s.Cluster, s.now)
	return s
}

func (s *scene) add(id string) {
	s.Members = append(s.Members, Member{
		Peer: v1.Peer{ID: id, ClientURL: id}, Serves: true, Size: quota, InUse: quota, Quota: quota,
		Agent: &Agent{MemberID: id, Managed: true, Room: 100 * quota, KilledAfter: 2 * time.Minute},
	})
}

// on changes the members whose IDs are the letters.
func on(ids string, edit func(*Member)) change {
	return func(s *scene) {
		for i := range s.Members {
			if strings.Contains(ids, s.Members[i].ID) {
				edit(&s.Members[i])
			}
		}
	}
}

func inUse(mib int64) change    { return on("abcl", func(m *Member) { m.InUse = mib * mebibyte }) }
func noAgent(ids string) change { return on(ids, func(m *Member) { m.Agent = nil }) }
func as(self string) change     { return func(s *scene) { s.self = self } }
func after(d time.Duration) change {
	return func(s *scene) { s.now = start.Add(d) }
}

func agent(ids string, edit func(*Agent)) change { return on(ids, func(m *Member) { edit(m.Agent) }) }
func uploaded(revision int64) change             { return agent("c", func(a *Agent) { a.Uploaded = revision }) }

func away(id string, frozen bool, since time.Duration) change {
	return func(s *scene) {
		on(id, func(m *Member) { m.Serves, m.Frozen = false, frozen })(s)
		s.memory.AwaySince[id] = s.now.Add(-since)
	}
}

func down(id string) change { return away(id, false, time.Minute) }

func defragmented(ids string) change {
	return func(s *scene) {
		on(ids, func(m *Member) {
			m.Size = m.InUse
			s.memory.setAttempt(m.ID, Attempt{Count: 1, At: s.now, Succeeded: true})
		})(s)
	}
}

func failed(id string, times int, ago time.Duration) change {
	return func(s *scene) {
		s.memory.setAttempt(id, Attempt{Count: times, At: s.now.Add(-ago), Failure: "connection closed"})
	}
}

func emptied(s *scene) {
	s.Oldest, s.memory.Settled, s.memory.EmptiedAt = s.Revision, s.Revision, s.now
}
func alone(s *scene) { s.Members = s.Members[:1] }

func learner(s *scene) {
	s.add("l")
	on("l", func(m *Member) { m.Learner = true })(s)
}

// large gives the members so much data that the kubelet may kill them during a defragmentation.
func large(s *scene) {
	on("abcl", func(m *Member) { m.Size, m.InUse, m.Quota = 8<<30, 4<<30, 8<<30 })(s)
}

func (s *scene) next() Step { return Next(s.Cluster, s.memory, s.self, s.now) }

func describe(step Step) string {
	what := step.Member.ID
	switch step.Action {
	case Compact:
		what = fmt.Sprint(step.Revision)
	case Wait:
		what = step.Reason
	}
	return strings.TrimSpace(string(step.Action) + " " + what)
}

func TestNext(t *testing.T) {
	for _, test := range []struct {
		name, want, says string
		changes          []change
	}{
		{"no alarm", "Rest", "", []change{func(s *scene) { s.Alarms = nil }}},
		{"no quorum", "Wait", "", []change{func(s *scene) { s.Cluster = Cluster{} }}},
		{"a follower's agent", "Rest", "", []change{as("b")}},
		{"a released cluster", "Rest", "", []change{agent("abc", func(a *Agent) { a.Managed = false })}},
		{"the policy Never", "Wait TurnedOff", "etcdplan quota 2000MiB", []change{agent("a", func(a *Agent) { a.NoCure = true })}},
		{"CORRUPT too", "Wait Blocked", "CORRUPT", []change{func(s *scene) { s.Alarms = append(s.Alarms, cluster.Alarm{Kind: cluster.AlarmCorrupt}) }}},
		{"a leader with no agent", "Compact 1500", "", []change{noAgent("a"), as("b")}},
		{"a leader with no agent, at first", "Wait", "", []change{noAgent("a"), as("b"), after(9 * time.Second)}},
		{"a leader with no agent, for the third", "Rest", "", []change{noAgent("a"), as("c")}},
		{"a leader with no agent, and the second is down", "Compact 1500", "", []change{noAgent("a"), down("b"), as("c")}},
		{"a frozen leader keeps the cure", "Rest", "", []change{away("a", true, time.Minute), as("b")}},

		{"another's compaction is awaited", "Compact 1000", "", []change{func(s *scene) { s.memory.Settled = 0 }}},
		{"half the history goes", "Compact 1500", "", nil},
		{"history stays once a third is free", "Defragment b", "", []change{inUse(666)}},
		{"slow compactions end the halving", "Compact 2000", "", []change{func(s *scene) { s.memory.Compactions, s.memory.CompactingTook = 3, time.Minute }}},
		{"a retention of 0", "Defragment b", "", []change{agent("c", func(a *Agent) { a.KeepsHistory = true })}},
		{"a retention of 0, and no room", "Wait DataTooLarge", "auto-compaction-retention is 0", []change{agent("c", func(a *Agent) { a.KeepsHistory = true }), defragmented("b")}},
		{"the backup is behind", "Compact 1199", "", []change{uploaded(1200)}},
		{"the backup is current", "Compact 1500", "", []change{uploaded(2000)}},
		{"the backup has a gap anyway", "Compact 1500", "", []change{uploaded(900)}},
		{"the backup gets a moment", "Wait Curing", "upload", []change{uploaded(1001), after(5 * time.Second)}},
		{"the backup's revisions stay if they fit", "Defragment b", "", []change{uploaded(1001), inUse(900)}},
		{"the backup's revisions go if they must", "Compact 1500", "", []change{uploaded(1001)}},

		{"the leader comes last", "Defragment c", "", []change{inUse(100), defragmented("b")}},
		{"the leader", "Defragment a", "", []change{inUse(100), defragmented("bc")}},
		{"a leader with no agent is defragmented", "Defragment a", "", []change{inUse(100), defragmented("bc"), noAgent("a"), as("b")}},
		{"a member that is nearly full too", "Defragment a", "", []change{inUse(100), defragmented("bc"), on("a", func(m *Member) { m.Size = 900 * mebibyte })}},
		{"every file has room", "Disarm", "", []change{inUse(100), defragmented("abc")}},
		{"a raised quota needs only the disarm", "Disarm", "", []change{on("abc", func(m *Member) { m.Quota *= 2 }), agent("a", func(a *Agent) { a.Restarting, a.HeldBy = true, "x" })}},
		{"our own snapshots get a second", "Wait Curing", "snapshot stream", []change{inUse(100), after(0)}},
		{"a snapshot stream", "Wait Curing", "snapshot stream of b", []change{inUse(100), on("b", func(m *Member) { m.Streaming = true })}},
		{"a stream's pages cost no history", "Defragment b", "", []change{inUse(100), on("a", func(m *Member) { m.Streaming, m.InUse = true, quota })}},
		{"a single member's stream is awaited first", "Wait Curing", "snapshot stream of a", []change{alone, on("a", func(m *Member) { m.Streaming = true })}},
		{"a stream has just ended", "Compact 1000", "", []change{func(s *scene) { s.memory.StreamingSince = start }}},
		{"a stream that never ends", "Wait Blocked", "stop the client", []change{
			inUse(100), on("b", func(m *Member) { m.Streaming = true }), after(time.Hour), func(s *scene) { s.memory.StreamingSince = start },
		}},
		{"a full disk", "Wait Blocked", "disk of b", []change{inUse(100), agent("b", func(a *Agent) { a.Room = 99 * mebibyte })}},
		{"a restart is about to stop a member", "Wait Curing", "restart of c", []change{inUse(100), agent("c", func(a *Agent) { a.Restarting = true })}},
		{"a restart has stopped a member", "Wait Curing", "c to answer", []change{inUse(100), down("c"), agent("c", func(a *Agent) { a.Restarting = true })}},
		{"the quota is being raised", "Wait Curing", "etcdplan quota", []change{inUse(100), agent("c", func(a *Agent) { a.HeldBy = "x" })}},
		{"an earlier driver's defragmentation", "Wait Curing", "c to answer", []change{inUse(100), away("c", true, time.Minute)}},
		{"a member that stays frozen", "Defragment b", "", []change{inUse(100), away("c", true, 4*time.Minute)}},
		{"a member that has just gone", "Wait Curing", "c to answer", []change{inUse(100), away("c", false, time.Second)}},
		{"a member that is down is left out", "Disarm", "", []change{inUse(100), down("c"), defragmented("ab")}},
		{"no spare vote, and an unknown disk", "Wait Blocked", "no agent answers for b", []change{inUse(100), down("c"), noAgent("b")}},
		{"a single member", "Defragment a", "", []change{inUse(100), alone}},
		{"too long for the liveness probe", "Restart b", "", []change{large}},
		{"too long, with no probe", "Defragment b", "", []change{large, agent("b", func(a *Agent) { a.KilledAfter = 0 })}},
		{"too long, with no spare vote", "Wait Blocked", "etcdplan quota 16GiB", []change{large, down("c")}},
		{"too long, for a single member", "Wait Blocked", "the kubelet may kill a", []change{large, alone}},
		{"a failure", "Wait Blocked", "connection closed", []change{inUse(100), failed("b", 1, time.Second)}},
		{"a failure is followed by a restart", "Restart b", "", []change{inUse(100), failed("b", 1, time.Minute)}},
		{"failures end with no spare vote", "Wait Blocked", "the quorum needs", []change{inUse(100), down("c"), failed("b", 2, time.Hour)}},
		{"a full learner", "Restart l", "", []change{learner, inUse(100), defragmented("bc")}},
		{"a full learner with no agent", "Wait Blocked", "member remove l", []change{learner, inUse(100), defragmented("bc"), noAgent("l")}},
		{"a learner that has not started", "Disarm", "", []change{learner, inUse(100), defragmented("abc"), down("l")}},
		{"a learner is no spare vote", "Wait Blocked", "may kill b", []change{learner, large, down("c")}},

		{"one defragmentation tries the current keys", "Defragment b", "", []change{emptied}},
		{"the current keys do not fit", "Wait DataTooLarge", "deletes none of them. Delete what you no longer need, or run `etcdplan quota 2000MiB`", []change{emptied, defragmented("b")}},
		{"the current keys only just fit", "Defragment c", "", []change{emptied, inUse(950), defragmented("b")}},
		{"deletions wait for the next look", "Wait DataTooLarge", "", []change{emptied, defragmented("b"), func(s *scene) { s.Revision++ }}},
		{"deletions are compacted", "Compact 2001", "", []change{emptied, defragmented("b"), func(s *scene) { s.Revision++ }, after(2 * time.Minute)}},
		{"deletions have made room", "Defragment b", "", []change{emptied, defragmented("b"), inUse(500)}},
	} {
		if step := newScene(test.changes...).next(); describe(step) != test.want || !strings.Contains(step.Message, test.says) {
			t.Errorf("%s: got %s (%s), want %s (%s)", test.name, describe(step), step.Message, test.want, test.says)
		}
	}
}

// pass lets a second pass, and takes the next step on an etcd whose history is all that fills it.
func (s *scene) pass() Step {
	s.now = s.now.Add(time.Second)
	s.memory.See(s.Cluster, s.now)
	step, before := s.next(), s.Cluster
	s.memory.Begin(before, step, s.now)
	s.memory.End(before, step, s.now, s.now, nil)
	switch step.Action {
	case Compact:
		s.Oldest = step.Revision
		inUse(s.Revision - s.Oldest)(s)
	case Defragment:
		on(step.Member.ID, func(m *Member) { m.Size = m.InUse })(s)
	case Disarm:
		s.Alarms = nil
	}
	return step
}

func (s *scene) refill() {
	s.Revision, s.Alarms = s.Oldest+1000, []cluster.Alarm{{Kind: cluster.AlarmNoSpace}}
	on("abc", func(m *Member) { m.Size, m.InUse = quota, quota })(s)
}

func TestACureIsReportedOnceTheAlarmHasStayedAway(t *testing.T) {
	s := newScene()
	var steps []string
	for range 9 {
		steps = append(steps, describe(s.pass()))
	}
	if got := strings.Join(steps, ", "); got != "Compact 1500, Defragment b, Defragment c, Defragment a, Disarm, Wait, Wait, Report, Rest" {
		t.Errorf("the steps are %s", got)
	}
	const want = "it compacted to revision 1500 of 2000, defragmented a, b, c, and disarmed the alarm. The database took 1000 MiB, and now takes 500 MiB of its quota of 1000 MiB"
	if report := s.memory.Report; report.Summary != want || !report.BeganAt.Time.Equal(start) || report.EndedAt.Sub(start) != 65*time.Second {
		t.Errorf("the report is %+v", report)
	}
}

func TestAnAlarmThatKeepsReturningIsCuredLessOften(t *testing.T) {
	s, cures := newScene(), 0
	for range 3600 {
		if s.pass().Action == Disarm {
			cures++
			s.refill()
		}
	}
	if step := s.next(); cures < 12 || cures > 20 || step.Reason != ReasonKeepsFilling || s.memory.Report != nil {
		t.Fatalf("%d cures in an hour, and then %+v with the report %v", cures, step, s.memory.Report)
	}
	on("abc", func(m *Member) { m.Quota *= 2 })(s)
	if step := s.pass(); step.Action != Disarm {
		t.Errorf("a raised quota must end the pause, but the step is %+v", step)
	}
}

func TestNextRaise(t *testing.T) {
	raised := func(ids string) change { return on(ids, func(m *Member) { m.Quota = 2 * quota }) }
	for _, test := range []struct {
		name, want string
		quota      int64
		changes    []change
	}{
		{"a follower comes first", "restart b", 2 * quota, nil},
		{"the leader comes last", "restart a", 2 * quota, []change{raised("bc")}},
		{"all are raised", "done", 2 * quota, []change{raised("abc")}},
		{"a larger quota stays", "restart c", 2 * quota, []change{on("b", func(m *Member) { m.Quota = 3 * quota })}},
		{"a lower quota", "refuse the quota is already 1000 MiB, and this command never lowers it", quota - 1, nil},
		{"too little more", "refuse the database already takes 1000 MiB", quota + mebibyte, nil},
		{"the last member's disk is checked first", "refuse the disk of a has room for a database of only 1500 MiB", 2 * quota, []change{agent("a", func(a *Agent) { a.Room = quota / 2 })}},
		{"a faulty node", "refuse the agent of a cannot restart it: a fault", 2 * quota, []change{agent("a", func(a *Agent) { a.Fault = "a fault" })}},
		{"a released cluster", "refuse no plan manages b", 2 * quota, []change{agent("abc", func(a *Agent) { a.Managed = false })}},
		{"no agent", "obstacle no agent answers for c", 2 * quota, []change{noAgent("c")}},
		{"no agent, but raised by hand", "restart b", 2 * quota, []change{noAgent("c"), raised("c")}},
		{"no quorum", "obstacle no member confirms a quorum", 2 * quota, []change{func(s *scene) { s.Cluster = Cluster{} }}},
		{"no spare vote", "obstacle a restart of b would cost the quorum, because c", 2 * quota, []change{down("c")}},
		{"a spare vote among five", "restart b", 2 * quota, []change{func(s *scene) { s.add("d"); s.add("e") }, down("c")}},
		{"a single member", "restart a", 2 * quota, []change{alone}},
		{"a step in progress", "wait the agent of c", 2 * quota, []change{agent("c", func(a *Agent) { a.Busy = true })}},
		{"a defragmentation", "wait c, which accepts", 2 * quota, []change{away("c", true, time.Second)}},
	} {
		got := "done"
		switch step := NextRaise(newScene(test.changes...).Cluster, test.quota); {
		case step.Member != nil:
			got = "restart " + step.Member.ID
		case step.Wait != "":
			got = "wait " + step.Wait
		case step.Obstacle != nil:
			got = "obstacle " + step.Obstacle.Error()
		case step.Refusal != nil:
			got = "refuse " + step.Refusal.Error()
		}
		if !strings.HasPrefix(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestADisarmThatKeepsFailingIsNoReturnOfTheAlarm(t *testing.T) {
	s := newScene(inUse(100), defragmented("abc"))
	for range 3 {
		step := s.next()
		s.memory.Begin(s.Cluster, step, s.now)
		s.memory.End(s.Cluster, step, s.now, s.now, errors.New("permission denied"))
		s.memory.See(s.Cluster, s.now)
	}
	if step := s.next(); step.Reason != ReasonBlocked || !strings.Contains(step.Message, "permission denied") || len(s.memory.Attempts) != 3 {
		t.Errorf("got %+v, with the memory %+v", step, s.memory)
	}
}

func TestAFailedCompactionIsNotTakenForDone(t *testing.T) {
	s := newScene()
	step := s.next()
	s.memory.End(s.Cluster, step, s.now, s.now, errors.New("timed out"))
	s.Oldest = step.Revision
	if got := describe(s.next()); got != "Compact 1500" {
		t.Errorf("got %s, want the same compaction again", got)
	}
}
