// Package retention deletes the copies of a cluster's data that its members leave behind: a removed
// member's data, and the snapshots on a host that no longer has a member.
//
// It asks etcd alone, so it needs no API server. It deletes a copy only while the cluster itself
// is a better one. It never touches what a restore has set aside.
package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/runner"
)

const (
	// Age is how long a copy is kept.
	Age = 7 * 24 * time.Hour
	// Count is how many copies of removed members a host keeps.
	Count = 2
	// Settle is how long the cluster must have been whole before a copy goes for its age. So nothing
	// goes just after an outage, nor from a host whose member is being replaced in place.
	Settle = time.Hour
	// Interval is how often to sweep. It keeps up with a cluster whose members are all being replaced.
	Interval = time.Minute
)

// Observer asks each client URL, and every member that they list.
type Observer interface {
	Observe(ctx context.Context, clientURLs []string) map[string]planner.Answer
}

// Whole returns a member's answer, if every voter serves and no alarm is raised.
func Whole(answers map[string]planner.Answer) (answer planner.Answer, whole bool) {
	for _, a := range answers {
		if a.Quorate && a.Revision >= answer.Revision {
			answer = a
		}
	}
	return answer, answer.Quorate && !slices.ContainsFunc(answer.Members, func(peer v1.Peer) bool {
		own := answers[peer.ClientURL]
		return !peer.Learner && (!own.Quorate || own.ClusterID != answer.ClusterID || own.MemberID != peer.ID || len(own.Alarms) > 0)
	})
}

// ClientURLs are those of the members that an answer lists.
func ClientURLs(answer planner.Answer) (urls []string) {
	for _, peer := range answer.Members {
		if peer.ClientURL != "" {
			urls = append(urls, peer.ClientURL)
		}
	}
	slices.Sort(urls)
	return urls
}

// Sweeper follows one host's cluster from sweep to sweep. The zero value is ready.
type Sweeper struct {
	// state has lasted since wholeSince, and was last seen at seenAt.
	state              state
	wholeSince, seenAt time.Time
}

type state struct {
	clusterID string
	hasMember bool
}

// Swept is what a sweep has done and learnt.
type Swept struct {
	Deleted []string
	// ClientURLs are the members', if a quorum has confirmed them.
	ClientURLs []string
}

// Sweep asks the cluster at clientURLs, and deletes the host's copies that are due.
func (s *Sweeper) Sweep(ctx context.Context, etcd Observer, clientURLs []string, host Host, now time.Time) (swept Swept, err error) {
	cluster, whole := Whole(etcd.Observe(ctx, clientURLs))
	swept.ClientURLs = ClientURLs(cluster)
	if !whole {
		*s = Sweeper{}
		return swept, nil
	}
	current := state{cluster.ClusterID, slices.ContainsFunc(cluster.Members, host.runs)}
	if current != s.state || now.Sub(s.seenAt) > Settle {
		s.state, s.wholeSince = current, now
	}
	s.seenAt = now

	copies, err := host.Copies()
	for _, c := range due(copies, cluster.Revision, current.hasMember, now.Sub(s.wholeSince) >= Settle, now) {
		if removeErr := os.RemoveAll(c.Path); removeErr != nil {
			err = errors.Join(err, fmt.Errorf("deleting an expired copy of etcd's data: %w", removeErr))
		} else {
			swept.Deleted = append(swept.Deleted, c.Path)
		}
	}
	return swept, err
}

// due counts the most complete copies first, so that failed joins do not push out a voter's data.
func due(copies []Copy, revision int64, hasMember, settled bool, now time.Time) (expired []Copy) {
	revisions := map[string]int64{}
	for _, c := range copies {
		revisions[c.Path], _ = runner.Revision(c.database) // a damaged or missing database comes last
	}
	slices.SortFunc(copies, func(a, b Copy) int {
		return cmp.Or(cmp.Compare(revisions[b.Path], revisions[a.Path]), b.MadeAt.Compare(a.MadeAt))
	})

	removed := 0
	for _, c := range copies {
		if !c.Snapshot {
			removed++
		}
		switch {
		case revisions[c.Path] > revision:
			// It holds writes that the cluster lacks.
		case c.Snapshot && hasMember:
			// The plan's snapshots.keep covers it.
		case settled && now.Sub(c.MadeAt) > Age, !c.Snapshot && removed > Count:
			expired = append(expired, c)
		}
	}
	return expired
}
