package cure

import (
	"fmt"
	"maps"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Memory is what an agent stores about cures. Every later release must be able to read it. A driver that has lost
// it only repeats a harmless step, since etcd shows how far a cure has come.
type Memory struct {
	ClusterID string `json:"clusterID,omitempty"`
	Episode   `json:"episode,omitzero"`

	// DisarmedAt is when the agent last disarmed the alarm, and DisarmedUnder is the quota at that time.
	DisarmedAt    time.Time `json:"disarmedAt,omitzero"`
	DisarmedUnder int64     `json:"disarmedUnder,omitempty"`
	// Returns is how many times in a row the alarm has returned soon after that.
	Returns int `json:"returns,omitempty"`

	// Report describes the latest cure that the agent has finished.
	Report *v1.CureReport `json:"report,omitempty"`
}

// Episode is the part of the memory that lasts for one alarm.
type Episode struct {
	// BeganAt is when the agent found the alarm, and SizeBefore is the largest file at that time.
	BeganAt    time.Time `json:"beganAt,omitzero"`
	SizeBefore int64     `json:"sizeBefore,omitempty"`
	// AwaySince has the members that do not serve.
	AwaySince map[string]time.Time `json:"awaySince,omitempty"`
	// StreamingSince is zero unless some member is sending or receiving a snapshot.
	StreamingSince time.Time `json:"streamingSince,omitzero"`

	// Settled is the compaction that the members' sizes are known to show.
	Settled        int64         `json:"settled,omitempty"`
	Compactions    int           `json:"compactions,omitempty"`
	CompactingTook time.Duration `json:"compactingTook,omitempty"`
	// EmptiedAt is when the whole history was last compacted.
	EmptiedAt time.Time `json:"emptiedAt,omitzero"`
	// OvertookBackup means that revisions were compacted before they were in the bucket.
	OvertookBackup bool `json:"overtookBackup,omitempty"`

	// Attempts has the latest defragmentation of each member.
	Attempts map[string]Attempt `json:"attempts,omitempty"`
	// Refusals counts the calls to compact or to disarm that have failed in a row.
	Refusals Attempt `json:"refusals,omitzero"`
	// Disarmed means that the alarm may have been disarmed. Summary then says what was done.
	Disarmed bool   `json:"disarmed,omitempty"`
	Summary  string `json:"summary,omitempty"`
}

// Attempt is a member's latest defragmentation. If it has neither succeeded nor failed, its result is unknown.
type Attempt struct {
	Count     int       `json:"count"`
	At        time.Time `json:"at"`
	Succeeded bool      `json:"succeeded,omitempty"`
	Failure   string    `json:"failure,omitempty"`
}

// See brings the memory up to date with an observation.
func (m *Memory) See(c Cluster, now time.Time) {
	if c.ID == "" {
		return
	}
	if c.ID != m.ClusterID {
		*m = Memory{ClusterID: c.ID}
	}
	if len(c.alarms(cluster.AlarmNoSpace)) == 0 {
		if !m.Disarmed {
			m.Episode = Episode{}
		}
		return
	}

	size, _, quota := c.sizes()
	if m.Refusals.Count > 0 {
		m.Disarmed = false
	}
	if m.BeganAt.IsZero() || m.Disarmed {
		m.Episode = Episode{BeganAt: now, SizeBefore: size}
		if m.Returns++; now.Sub(m.DisarmedAt) > returnsWithin {
			m.Returns = 0
		}
	}
	if quota != m.DisarmedUnder || now.Before(m.DisarmedAt) {
		m.Returns = 0
	}
	switch _, streams := c.find(func(member Member) bool { return member.Streaming }); {
	case streams && m.StreamingSince.IsZero():
		m.StreamingSince = now
	case !streams && !m.StreamingSince.IsZero():
		// The pages that the stream has held count as free only after further commits.
		m.StreamingSince, m.Settled = time.Time{}, 0
	}
	away := map[string]time.Time{}
	for _, member := range c.where(func(member Member) bool { return !member.Serves }) {
		if away[member.ID] = m.AwaySince[member.ID]; away[member.ID].IsZero() {
			away[member.ID] = now
		}
	}
	m.AwaySince = away
}

// Begin notes a step before it is taken, so that an agent that is killed meanwhile knows of it.
func (m *Memory) Begin(c Cluster, step Step, now time.Time) {
	switch step.Action {
	case Defragment, Restart:
		m.setAttempt(step.Member.ID, Attempt{Count: m.Attempts[step.Member.ID].Count + 1, At: now})
	case Disarm:
		m.Disarmed, m.DisarmedAt, m.Summary = true, now, m.summarise(c)
		_, _, m.DisarmedUnder = c.sizes()
	case Report:
		second := func(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }
		m.Report, m.Episode = &v1.CureReport{BeganAt: second(m.BeganAt), EndedAt: second(m.DisarmedAt), Summary: m.Summary}, Episode{}
	}
}

// End notes the result of a step that has taken from began until now.
func (m *Memory) End(c Cluster, step Step, began, now time.Time, err error) {
	switch {
	case step.Action == Defragment || step.Action == Restart:
		attempt := m.Attempts[step.Member.ID]
		if attempt.At, attempt.Succeeded = now, err == nil; err != nil {
			attempt.Failure = err.Error()
		}
		m.setAttempt(step.Member.ID, attempt)
	case err != nil:
		m.Refusals = Attempt{Count: m.Refusals.Count + 1, At: now, Failure: err.Error()}
	case step.Action == Disarm:
		m.Refusals = Attempt{}
	case step.Action == Compact:
		m.Refusals = Attempt{}
		if m.Settled = step.Revision; step.Revision > c.Oldest {
			m.Compactions, m.CompactingTook = m.Compactions+1, m.CompactingTook+now.Sub(began)
			m.OvertookBackup = m.OvertookBackup || (c.uploaded() > 0 && step.Revision >= c.uploaded())
		}
		if step.Revision == c.Revision {
			m.EmptiedAt = now
		}
	}
}

func (m *Memory) setAttempt(id string, attempt Attempt) {
	attempts := map[string]Attempt{}
	maps.Copy(attempts, m.Attempts)
	attempts[id] = attempt
	m.Attempts = attempts
}

func (m *Memory) summarise(c Cluster) string {
	var done []string
	if m.Compactions > 0 {
		done = append(done, fmt.Sprintf("compacted to revision %d of %d", c.Oldest, c.Revision))
	}
	if members := c.where(func(member Member) bool { return m.Attempts[member.ID].Count > 0 }); len(members) > 0 {
		done = append(done, "defragmented "+names(members))
	}
	size, _, quota := c.sizes()
	text := fmt.Sprintf("it disarmed the alarm, because the database takes only %s of its quota of %s", Size(size), Size(quota))
	if len(done) > 0 {
		text = fmt.Sprintf("it %s, and disarmed the alarm. The database took %s, and now takes %s of its quota of %s",
			strings.Join(done, ", "), Size(m.SizeBefore), Size(size), Size(quota))
	}
	if away := c.where(func(member Member) bool { return !member.Serves }); len(away) > 0 {
		text += ". The cure left out " + names(away) + ", which did not answer"
	}
	if m.OvertookBackup {
		text += ". The backup had not uploaded all the compacted revisions, so it may have a gap"
	}
	return text
}
