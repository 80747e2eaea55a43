// Package retention deletes the copies of a cluster's data that its members leave behind: a removed
// member's data, and the snapshots on a host that no longer has a member.
//
// The package asks only etcd, so it needs no API server. It deletes a copy only while the cluster is healthy and
// at least as recent as the copy. It never touches the backup directory of a restore, or a copy of another
// cluster.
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
	// Settle is how long the cluster must have been healthy before a copy is deleted for its age, so that nothing
	// is deleted just after an outage.
	Settle = time.Hour
	// Interval is the time between two sweeps. It is short enough to keep up with a cluster whose members are all
	// being replaced.
	Interval = time.Minute
)

// Healthy returns the status with the highest revision, and reports whether every voter serves and has no alarm.
func Healthy(statuses map[string]cluster.EndpointStatus) (status cluster.EndpointStatus, healthy bool) {
	for _, a := range statuses {
		if a.HasQuorum && a.Revision >= status.Revision {
			status = a
		}
	}
	return status, status.HasQuorum && !slices.ContainsFunc(status.Members, func(peer v1.Peer) bool {
		own := statuses[peer.ClientURL]
		return !peer.Learner && (!own.HasQuorum || own.ClusterID != status.ClusterID || own.MemberID != peer.ID || len(own.Alarms) > 0)
	})
}

// ClientURLs returns the client URLs of the members that a status lists.
func ClientURLs(status cluster.EndpointStatus) (urls []string) {
	for _, peer := range status.Members {
		if peer.ClientURL != "" {
			urls = append(urls, peer.ClientURL)
		}
	}
	slices.Sort(urls)
	return urls
}

// Clocks are the times from which the ages of copies count. The caller must store them across restarts. The zero
// value is ready for use.
type Clocks struct {
	// Since is when retention began on the host. Older copies are kept for a whole Age from then, however many
	// there are.
	Since time.Time `json:"since,omitzero"`
	// LeftAt is when the host was first seen to have no member. The age of its snapshots counts from then.
	LeftAt time.Time `json:"leftAt,omitzero"`
}

// Begin starts retention, and must be called before the host moves any data to a backup directory. Only the first
// call counts.
func (c *Clocks) Begin(now time.Time) {
	if c.Since.IsZero() {
		c.Since = now.Truncate(time.Second)
	}
}

// Sweeper follows one host's cluster from sweep to sweep. The zero value is ready.
type Sweeper struct {
	// The cluster has been healthy since healthySince, and was last observed at observedAt.
	healthySince, observedAt time.Time
}

// Swept is what a sweep has done and learnt.
type Swept struct {
	// Healthy is false if the cluster was unhealthy, in which case the sweep examined no copy.
	Healthy bool
	Deleted []string
	// Kept are the copies that only a person may delete: another cluster's, and those that cannot be read.
	Kept []string
	// ClientURLs are the members' client URLs, if a quorum has confirmed them.
	ClientURLs []string
}

// Sweep deletes the host's expired copies, given the current status of every member.
func (s *Sweeper) Sweep(statuses map[string]cluster.EndpointStatus, host Host, clocks *Clocks, now time.Time) (swept Swept, err error) {
	clocks.Begin(now)
	cluster, healthy := Healthy(statuses)
	if swept.ClientURLs, swept.Healthy = ClientURLs(cluster), healthy; !healthy {
		*s = Sweeper{}
		return swept, nil
	}
	if now.Sub(s.observedAt) > Settle {
		s.healthySince = now
	}
	s.observedAt = now
	if slices.ContainsFunc(cluster.Members, host.runs) {
		clocks.LeftAt = time.Time{}
	} else if clocks.LeftAt.IsZero() {
		clocks.LeftAt = now
	}

	copies, err := host.Copies()
	var own []Copy
	for _, c := range copies {
		if c.Snapshot && clocks.LeftAt.IsZero() {
			// While the host has a member, spec.snapshots.keep limits its snapshots.
			continue
		}
		switch readErr := c.read(); {
		case readErr != nil:
			swept.Kept, err = append(swept.Kept, c.Path), errors.Join(err, fmt.Errorf("%s is kept, since it cannot be read: %w", c.Path, readErr))
		case c.clusterID != cluster.ClusterID && c.revision > 0:
			// Another cluster's copy may be newer than the snapshot that this cluster was restored from.
			swept.Kept = append(swept.Kept, c.Path)
		case c.revision <= cluster.Revision:
			own = append(own, c)
		}
	}
	for _, c := range clocks.due(own, now.Sub(s.healthySince) >= Settle, now) {
		if removeErr := os.RemoveAll(c.Path); removeErr != nil {
			err = errors.Join(err, removeErr)
		} else {
			swept.Deleted = append(swept.Deleted, c.Path)
		}
	}
	return swept, err
}

// due returns the expired copies. It counts the most complete copies first, so that failed joins do not push out a
// voter's data.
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
		if surplus || (settled && now.Sub(since) > Age) {
			expired = append(expired, one)
		}
	}
	return expired
}
