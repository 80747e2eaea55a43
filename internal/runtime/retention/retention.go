// Package retention deletes the copies of a cluster's data that its members leave behind: a removed
// member's data, and the snapshots on a host that no longer has a member.
//
// It asks etcd alone, so it needs no API server. It deletes a copy only while the cluster itself
// is a better one. It never touches what a restore has set aside, nor a copy of another cluster.
package retention

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// Age is how long a copy is kept.
	Age = 7 * 24 * time.Hour
	// Count is how many copies of removed members a host keeps.
	Count = 2
	// Settle is how long the cluster must have been whole before a copy goes for its age. So nothing
	// goes just after an outage.
	Settle = time.Hour
	// Interval is how often to sweep. It keeps up with a cluster whose members are all being replaced.
	Interval = time.Minute
)

// Whole returns a member's answer, if every voter serves and no alarm is raised.
func Whole(answers map[string]cluster.EndpointStatus) (answer cluster.EndpointStatus, whole bool) {
	for _, a := range answers {
		if a.HasQuorum && a.Revision >= answer.Revision {
			answer = a
		}
	}
	return answer, answer.HasQuorum && !slices.ContainsFunc(answer.Members, func(peer v1.Peer) bool {
		own := answers[peer.ClientURL]
		return !peer.Learner && (!own.HasQuorum || own.ClusterID != answer.ClusterID || own.MemberID != peer.ID || len(own.Alarms) > 0)
	})
}

// ClientURLs are those of the members that an answer lists.
func ClientURLs(answer cluster.EndpointStatus) (urls []string) {
	for _, peer := range answer.Members {
		if peer.ClientURL != "" {
			urls = append(urls, peer.ClientURL)
		}
	}
	slices.Sort(urls)
	return urls
}

// Clocks must outlast a restart. Their zero value is ready.
type Clocks struct {
	// Since is when retention began on the host. A copy from before then is kept for a whole Age, however many there are.
	Since time.Time `json:"since,omitzero"`
	// LeftAt is when the host was first seen to have no member. The age of its snapshots counts from then.
	LeftAt time.Time `json:"leftAt,omitzero"`
}

// Begin comes before the host sets any data aside. Only the first call counts.
func (c *Clocks) Begin(now time.Time) {
	if c.Since.IsZero() {
		c.Since = now.Truncate(time.Second)
	}
}

// Sweeper follows one host's cluster from sweep to sweep. The zero value is ready.
type Sweeper struct {
	// The cluster has been whole since wholeSince, and was last seen at seenAt.
	wholeSince, seenAt time.Time
}

// Swept is what a sweep has done and learnt.
type Swept struct {
	// Whole is false if the sweep has judged no copy.
	Whole   bool
	Deleted []string
	// Kept are the copies that only a person may delete: another cluster's, and those that cannot be read.
	Kept []string
	// ClientURLs are the members', if a quorum has confirmed them.
	ClientURLs []string
}

// Sweep deletes the host's copies that are due, given what every member has just answered.
func (s *Sweeper) Sweep(answers map[string]cluster.EndpointStatus, host Host, clocks *Clocks, now time.Time) (swept Swept, err error) {
	clocks.Begin(now)
	cluster, whole := Whole(answers)
	if swept.ClientURLs, swept.Whole = ClientURLs(cluster), whole; !whole {
		*s = Sweeper{}
		return swept, nil
	}
	if now.Sub(s.seenAt) > Settle {
		s.wholeSince = now
	}
	s.seenAt = now
	if slices.ContainsFunc(cluster.Members, host.runs) {
		clocks.LeftAt = time.Time{}
	} else if clocks.LeftAt.IsZero() {
		clocks.LeftAt = now
	}

	copies, err := host.Copies()
	var own []Copy
	for _, c := range copies {
		if c.Snapshot && clocks.LeftAt.IsZero() {
			// The plan's snapshots.keep covers it.
			continue
		}
		switch readErr := c.read(); {
		case readErr != nil:
			swept.Kept, err = append(swept.Kept, c.Path), errors.Join(err, fmt.Errorf("%s is kept, since it cannot be read: %w", c.Path, readErr))
		case c.clusterID != cluster.ClusterID && c.revision > 0:
			// It may be newer than the snapshot that this cluster was restored from.
			swept.Kept = append(swept.Kept, c.Path)
		case c.revision <= cluster.Revision:
			own = append(own, c)
		}
	}
	for _, c := range clocks.due(own, now.Sub(s.wholeSince) >= Settle, now) {
		if removeErr := os.RemoveAll(c.Path); removeErr != nil {
			err = errors.Join(err, removeErr)
		} else {
			swept.Deleted = append(swept.Deleted, c.Path)
		}
	}
	return swept, err
}

// due counts the most complete copies first, so that failed joins do not push out a voter's data.
func (c *Clocks) due(copies []Copy, settled bool, now time.Time) (expired []Copy) {
	slices.SortFunc(copies, func(a, b Copy) int {
		return cmp.Or(cmp.Compare(b.revision, a.revision), b.removedAt.Compare(a.removedAt))
	})
	counted := 0
	for _, one := range copies {
		since, surplus := c.Since, false
		if one.Snapshot {
			since = c.LeftAt
		} else if !one.removedAt.Before(c.Since) {
			counted++
			since, surplus = one.removedAt, counted > Count
		}
		if surplus || settled && now.Sub(since) > Age {
			expired = append(expired, one)
		}
	}
	return expired
}
