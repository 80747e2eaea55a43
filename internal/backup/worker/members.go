package worker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

// followerWait is how long a better member has to answer, once any member would do.
const followerWait = 250 * time.Millisecond

var errUnreached = errors.New("check that it runs, and that the network lets the worker reach it")

// members finds a member to read from.
type members struct {
	clusterID string
	tls       func() (*tls.Config, error)
	// configured returns the client URLs in the current configuration.
	configured func() []string
	// observe is told the status of each member that is fit to be a source.
	observe func(cluster.EndpointStatus)

	mu sync.Mutex
	// listed are the voters' client URLs, from the latest member list that a quorum has confirmed.
	listed []string
}

// choose connects to a member that is fit to be a source. It prefers a follower, because a busy leader slows every
// client. Above all it prefers any member to shunned, which is the one that has just failed.
func (m *members) choose(ctx context.Context, shunned string) (best *etcd.Link, err error) {
	credentials, err := m.tls()
	if err != nil {
		return nil, fmt.Errorf("cannot load etcd's client certificate: %w", err)
	}
	rank := func(link *etcd.Link) int {
		switch {
		case link.URL == shunned:
			return 2
		case isLeader(link.Status) && voters(link.Status) > 1:
			return 1
		default:
			return 0
		}
	}

	answers, chosen := make(chan *etcd.Link), make(chan struct{})
	defer close(chosen)
	faults := map[string]error{}
	var enough <-chan time.Time
	for waiting := 0; best == nil || rank(best) > 0; waiting-- {
		for _, url := range m.candidates() {
			if _, asked := faults[url]; !asked {
				faults[url] = nil
				waiting++
				go dial(ctx, credentials, url, answers, chosen)
			}
		}
		if waiting == 0 {
			break
		}
		select {
		case <-enough:
			return best, nil
		case link := <-answers:
			if faults[link.URL] = m.check(link.Status); faults[link.URL] == nil && (best == nil || rank(link) < rank(best)) {
				best, link, enough = link, best, time.After(followerWait)
			}
			if link != nil {
				link.Close()
			}
		}
	}
	if best == nil {
		return nil, noSource(faults)
	}
	return best, nil
}

func dial(ctx context.Context, credentials *tls.Config, url string, answers chan<- *etcd.Link, chosen <-chan struct{}) {
	link := etcd.Dial(ctx, credentials, url)
	select {
	case answers <- link:
	case <-chosen:
		link.Close()
	}
}

// probe probes a member on a new connection, so that a failure ends no link.
func (m *members) probe(ctx context.Context, url string) cluster.EndpointStatus {
	credentials, err := m.tls()
	if err != nil {
		return cluster.EndpointStatus{Error: err.Error()}
	}
	link := etcd.Dial(ctx, credentials, url)
	link.Close()
	return link.Status
}

func (m *members) candidates() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Concat(m.configured(), m.listed)
}

// check says why a member is no source, or returns nil. It also takes note of the member's list of members.
func (m *members) check(status cluster.EndpointStatus) error {
	switch {
	case status.AuthError != "":
		return errors.New("refuses the worker, since " + status.AuthError)
	case status.TLSFailure:
		return errors.New(status.Error + "; check that its certificate and the worker's are from one CA, and in date")
	case status.Error != "":
		return fmt.Errorf("%s; %w", status.Error, errUnreached)
	case status.ClusterID != m.clusterID:
		return fmt.Errorf("is a member of cluster %s, not %s; check what answers at that address", status.ClusterID, m.clusterID)
	case !status.HasQuorum:
		return errors.New("cannot confirm that its data is current; backups go on once it is a voter in a quorum")
	}

	var listed []string
	for _, peer := range status.Members {
		if !peer.Learner && peer.ClientURL != "" {
			listed = append(listed, peer.ClientURL)
		}
	}
	m.mu.Lock()
	m.listed = listed
	m.mu.Unlock()
	for _, alarm := range status.Alarms {
		// etcd gives the ID 0 if it cannot tell which member is corrupt.
		if alarm.Kind == cluster.AlarmCorrupt && (alarm.MemberID == status.MemberID || alarm.MemberID == "0") {
			return errors.New("has a CORRUPT alarm; backups go on once the alarm is dealt with")
		}
	}
	m.observe(status)
	return nil
}

// noSource names the fault of only one member, so that the message stays short. A member that answers says more
// than one that may have been removed.
func noSource(faults map[string]error) error {
	if len(faults) == 0 {
		return errors.New("the worker knows no member of the cluster; backups begin once a member serves")
	}
	urls := slices.Sorted(maps.Keys(faults))
	url := urls[max(slices.IndexFunc(urls, func(url string) bool { return !errors.Is(faults[url], errUnreached) }), 0)]
	return fmt.Errorf("no member can be backed up: %s %w", url, faults[url])
}

func isLeader(status cluster.EndpointStatus) bool { return status.Leader == status.MemberID }

func voters(status cluster.EndpointStatus) (count int) {
	for _, peer := range status.Members {
		if !peer.Learner {
			count++
		}
	}
	return count
}
