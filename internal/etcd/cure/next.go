package cure

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// takeOverAfter is how long an agent waits for each agent before it that does not answer. A firewall may hide an
	// agent that is at work.
	takeOverAfter = 10 * time.Second
	// A member that does not serve is left out after downAfter. If it is frozen or restarting, it gets frozenAtMost,
	// by when kubeadm's liveness probe has ended a freeze.
	downAfter, frozenAtMost = 5 * time.Second, 3 * time.Minute

	// The history is halved leastHalvings times, and then for as long as all compactions have taken under halveFor.
	// Each compaction reads all the current keys, so after that the rest of the history goes at once.
	leastHalvings, halveFor = 3, 5 * time.Second
	// awaitUploadFor is how long the backup gets to upload the history that has to go.
	awaitUploadFor = 15 * time.Second
	// streamsEndIn is how long etcdplan's own snapshots take to give way to the alarm, even if no metric shows them.
	streamsEndIn = time.Second
	// recompactEvery is how often the cure looks for deleted keys, while the current keys do not fit.
	recompactEvery = 15 * time.Second
	// slowestDefragmentation is in bytes per second. It is a third of what a busy machine with two cores achieves.
	slowestDefragmentation = 20 * mebibyte

	// staysAwayFor is how long the alarm must stay away before the cure counts as done.
	staysAwayFor = 3 * time.Second
	// returnsWithin is the time after which another alarm no longer counts as the same alarm returning.
	returnsWithin = time.Minute
	// longestPause bounds the pause before another attempt.
	longestPause = 5 * time.Minute
)

// Action is what the driver does next.
type Action string

// The actions.
const (
	// Rest means that there is no alarm, or that the alarm is not this agent's to cure.
	Rest Action = "Rest"
	// Wait changes nothing.
	Wait       Action = "Wait"
	Compact    Action = "Compact"
	Defragment Action = "Defragment"
	// Restart has the member's agent defragment the member while it is stopped.
	Restart Action = "Restart"
	Disarm  Action = "Disarm"
	// Report ends a cure whose alarm has stayed away.
	Report Action = "Report"
)

// The reasons that say how a cure stands. All but ReasonCuring need a person.
const (
	ReasonCuring       = "Curing"
	ReasonDataTooLarge = "DataTooLarge"
	ReasonKeepsFilling = "KeepsFilling"
	ReasonBlocked      = "Blocked"
	ReasonTurnedOff    = "TurnedOff"
)

// Step is a decision.
type Step struct {
	Action Action
	// Member is the member to defragment, and Revision is the revision to compact to.
	Member   Member
	Revision int64
	// Reason and Message say how the cure stands. They are empty if this agent has nothing to say.
	Reason, Message string
}

func do(action Action, m Member, format string, args ...any) Step {
	return Step{Action: action, Member: m, Reason: ReasonCuring, Message: fmt.Sprintf(format, args...)}
}

func wait(reason, format string, args ...any) Step {
	return Step{Action: Wait, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Next returns the next step of the agent whose member has the ID self. The memory must have seen the observation.
func Next(c Cluster, memory Memory, self string, now time.Time) Step {
	t := turn{Cluster: c, Memory: memory, now: now}
	t.size, t.inUse, t.quota = c.sizes()
	switch {
	case c.ID == "":
		return Step{Action: Wait}
	case len(c.alarms(cluster.AlarmNoSpace)) > 0:
	case !memory.Disarmed:
		return Step{Action: Rest}
	case now.Sub(memory.DisarmedAt) < staysAwayFor:
		return Step{Action: Wait}
	default:
		return Step{Action: Report}
	}

	for _, rule := range []func() *Step{
		func() *Step { return t.standBack(self) }, t.awaitMembers, t.backOff, t.disarm, t.awaitRestarts, t.compact,
	} {
		if step := rule(); step != nil {
			return *step
		}
	}
	return t.defragment()
}

// turn is one decision's view of an alarm. Its sizes are those of Cluster.sizes.
type turn struct {
	Cluster
	Memory
	now                time.Time
	size, inUse, quota int64
}

func (t turn) raiseQuota() string {
	return "run `" + Command(t.size, t.quota) + "` as root on a control-plane node"
}

// standBack leaves the cure to the first agent that manages its node: the leader's, and then the others by ID.
func (t turn) standBack(self string) *Step {
	var unheard time.Duration
	for _, m := range slices.Concat(t.where(func(m Member) bool { return m.ID == t.Leader }), t.where(func(m Member) bool { return m.ID != t.Leader })) {
		switch {
		case m.Agent == nil:
			unheard += takeOverAfter
		// An agent learns of the alarm from its own member.
		case !m.Agent.Managed || (!m.Serves && !t.isAwaited(m)):
		case m.ID != self:
			return &Step{Action: Rest}
		case m.Agent.NoCure:
			return new(wait(ReasonTurnedOff, "the plan turns the cure of NOSPACE off; compact, defragment and disarm with etcdctl, or %s", t.raiseQuota()))
		case len(t.alarms(cluster.AlarmCorrupt)) > 0:
			return new(wait(ReasonBlocked, "etcd has also raised CORRUPT; remove the corrupt member, and disarm that alarm"))
		case t.now.Sub(t.BeganAt) < unheard:
			return &Step{Action: Wait}
		default:
			return nil
		}
	}
	return &Step{Action: Rest}
}

// awaitMembers waits for a member that may soon serve. Above all, that is a member which an earlier driver is still
// defragmenting. A member that stays away is left out: if its file is full, it raises the alarm again on its return.
func (t turn) awaitMembers() *Step {
	if m, found := t.find(t.isAwaited); found {
		return new(wait(ReasonCuring, "waiting for %s to answer", m))
	}
	return nil
}

func (t turn) isAwaited(m Member) bool {
	patience := downAfter
	if m.Frozen || (m.Agent != nil && m.Agent.Restarting) {
		patience = frozenAtMost
	}
	return !m.Serves && t.now.Sub(t.AwaySince[m.ID]) < patience
}

// pause returns how long to wait after a number of attempts that did not help.
func pause(attempts int) time.Duration {
	if attempts <= 0 {
		return 0
	}
	return min(15*time.Second<<min(attempts-1, 8), longestPause)
}

// backOff slows down a cure whose calls keep failing, or that keeps buying under a minute. One return is free,
// because a member that was down causes it.
func (t turn) backOff() *Step {
	if refusals := t.Refusals; t.now.Sub(refusals.At) < pause(refusals.Count-2) {
		return new(wait(ReasonBlocked, "etcd keeps failing the calls that cure NOSPACE (%s). The agent tries again; see etcd's log", refusals.Failure))
	}
	if t.now.Sub(t.DisarmedAt) >= pause(t.Returns-1) {
		return nil
	}
	return new(wait(ReasonKeepsFilling, "the alarm has returned %d times, each within a minute of its cure, so the next cure waits until %s. "+
		"Stop the client that fills the database, which `etcdplan usage` helps to find, or %s",
		t.Returns, t.DisarmedAt.Add(pause(t.Returns-1)).UTC().Format(time.RFC3339), t.raiseQuota()))
}

// due returns the members to defragment, with the leader last. Once one member has needed it, so does any other
// whose file would soon raise the alarm again.
func (t turn) due() []Member {
	return slices.DeleteFunc(t.serving(), func(m Member) bool {
		_, tried := t.Attempts[m.ID]
		worthwhile := len(t.Attempts) > 0 && !tried && !isRoomy(m.Size, m.Quota) && m.Size-m.InUse >= m.Size/5
		return Fits(m.Size, m.Quota) && (!worthwhile || t.defragmentation(m).Action != Defragment)
	})
}

func (t turn) disarm() *Step {
	if len(t.due()) > 0 {
		return nil
	}
	return new(do(Disarm, Member{}, "disarming the alarm"))
}

func (t turn) awaitRestarts() *Step {
	if m, found := t.find(func(m Member) bool { return m.Serves && m.Agent != nil && m.Agent.Restarting }); found {
		return new(wait(ReasonCuring, "waiting for the restart of %s", m))
	}
	if t.anyAgent(func(a *Agent) bool { return a.HeldBy != "" }) {
		return new(wait(ReasonCuring, "waiting for `etcdplan quota`, or for another agent, to finish its restarts"))
	}
	return nil
}

func (t turn) keepsHistory() bool { return t.anyAgent(func(a *Agent) bool { return a.KeepsHistory }) }

// uploaded returns the last revision in the bucket, if the backup still needs later revisions and can get them.
func (c Cluster) uploaded() (revision int64) {
	for _, m := range c.where(func(m Member) bool { return m.Agent != nil }) {
		revision = max(revision, m.Agent.Uploaded)
	}
	if revision <= c.Oldest || revision >= c.Revision {
		return 0
	}
	return revision
}

// compact gives up the older half of the history, until a third of the quota is free.
func (t turn) compact() *Step {
	to := func(revision int64) *Step {
		step := do(Compact, Member{}, "compacting to revision %d of %d", revision, t.Revision)
		step.Revision = revision
		return &step
	}
	fits := Fits(t.inUse, t.quota)
	switch {
	case len(t.where(func(m Member) bool { return m.Serves && !m.Learner && !m.Streaming })) == 0:
		// A stream keeps every page in use, so no member would show what a compaction frees.
		return new(t.awaitStream(t.serving()[0]))
	case t.Oldest > 1 && t.Settled != t.Oldest:
		// Someone else's compaction may still be running, and the members' sizes may not show it yet.
		return to(t.Oldest)
	case t.keepsHistory() || t.Oldest >= t.Revision || (isRoomy(t.inUse, t.quota) && t.Returns < 2):
		return nil
	case !t.EmptiedAt.IsZero() && (fits || t.now.Sub(t.EmptiedAt) < recompactEvery):
		return nil
	}

	revision := t.Revision
	if t.EmptiedAt.IsZero() && t.Returns < 2 && (t.Compactions < leastHalvings || t.CompactingTook < halveFor) {
		revision -= (t.Revision - t.Oldest) / 2
	}
	// A backup worker that starts again reads its last uploaded revision once more, with any deletion in it.
	switch uploaded := t.uploaded(); {
	case uploaded == 0 || revision < uploaded:
	case uploaded-1 > t.Oldest:
		revision = uploaded - 1
	case t.now.Sub(t.BeganAt) < awaitUploadFor && !isRoomy(t.inUse, t.quota):
		return new(wait(ReasonCuring, "waiting for the backup to upload the revisions after %d", uploaded))
	case fits:
		return nil
	}
	return to(revision)
}

func (t turn) awaitStream(m Member) Step {
	if t.now.Sub(t.StreamingSince) > frozenAtMost && m.Streaming {
		return wait(ReasonBlocked, "a snapshot stream of %s does not end, and a defragmentation would freeze the member until it does; stop the client that takes the snapshot", m)
	}
	return wait(ReasonCuring, "waiting for any snapshot stream of %s to end, because a defragmentation would freeze the member until then", m)
}

// defragment takes the first member that is due. A defragmentation also packs half-empty pages, so only its result
// proves that the current keys do not fit.
func (t turn) defragment() Step {
	m := t.due()[0]
	_, proven := t.find(func(packed Member) bool {
		attempt := t.Attempts[packed.ID]
		return packed.Serves && attempt.Succeeded && packed.Size-packed.InUse < m.Quota/50 && !Fits(packed.Size, m.Quota)
	})
	step := t.defragmentation(m)
	if !proven && (step.Reason != ReasonBlocked || Fits(t.inUse, t.quota)) {
		return step
	}
	if t.keepsHistory() {
		return wait(ReasonDataTooLarge, "the keys and their history fill the quota of %s, and auto-compaction-retention is 0, so etcdplan compacts nothing. "+
			"Compact with etcdctl, or %s", Size(t.quota), t.raiseQuota())
	}
	return wait(ReasonDataTooLarge, "the current keys fill the quota of %s, and etcdplan deletes none of them. "+
		"Delete what you no longer need, or %s", Size(t.quota), t.raiseQuota())
}

// defragmentation says how a member can be defragmented. A member that is defragmented while it runs goes on voting,
// unless its disk fills or the kubelet kills it. Either risk is taken only if the others keep the quorum.
func (t turn) defragmentation(m Member) Step {
	attempt, spare := t.Attempts[m.ID], t.canSpare(m)
	blocked := func(format string, args ...any) Step { return wait(ReasonBlocked, format, args...) }
	switch {
	case m.Streaming || t.now.Sub(t.BeganAt) < streamsEndIn:
		return t.awaitStream(m)
	case attempt.Failure != "" && t.now.Sub(attempt.At) < pause(attempt.Count):
		return blocked("%s could not be defragmented (%s). The agent tries again; see etcd's log there, or %s", m, attempt.Failure, t.raiseQuota())
	case attempt.Count > 2 && t.now.Sub(attempt.At) < pause(attempt.Count-1):
		return blocked("the file of %s stays full although it was defragmented; see the logs of etcd and of the agent there, or %s", m, t.raiseQuota())
	case t.now.Sub(attempt.At) < pause(attempt.Count-1):
		return wait(ReasonCuring, "waiting before %s is defragmented again", m)
	case m.Agent == nil && m.Learner:
		return blocked("the learner %s is full, and only an agent can defragment a learner; start the agent on its node, or run `etcdctl member remove %s`", m, m.ID)
	case m.Agent == nil && !spare:
		return blocked("no agent answers for %s, so its disk may lack the room to defragment, and the quorum needs that member; start the agent on its node", m)
	case m.Agent == nil:
		return do(Defragment, m, "defragmenting %s", m)
	case m.Agent.Room < m.InUse:
		return blocked("the disk of %s lacks the room to defragment, which takes a second copy of %s; free some space there, or enlarge the disk", m, Size(m.InUse))
	}

	mayBeKilled := m.Agent.KilledAfter > 0 && time.Duration(m.InUse/slowestDefragmentation)*time.Second > m.Agent.KilledAfter
	canRestart := spare && m.Agent.Managed && m.Agent.Fault == ""
	switch {
	case canRestart && (m.Learner || mayBeKilled || (attempt.Failure != "" && attempt.Count%2 == 1)):
		return do(Restart, m, "restarting %s, to defragment it while it is stopped", m)
	case m.Learner:
		return blocked("the learner %s is full, and its agent cannot restart it; run `etcdctl member remove %s`", m, m.ID)
	case !spare && mayBeKilled:
		return blocked("the kubelet may kill %s before %s are defragmented, and the quorum needs that member; bring back any member that is down, or %s",
			m, Size(m.InUse), t.raiseQuota())
	case !spare && attempt.Failure != "" && attempt.Count > 1:
		return blocked("%s could not be defragmented (%s), and the quorum needs that member; see etcd's log there, or %s", m, attempt.Failure, t.raiseQuota())
	default:
		return do(Defragment, m, "defragmenting %s", m)
	}
}
