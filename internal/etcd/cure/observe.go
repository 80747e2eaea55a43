package cure

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

const (
	askTimeout  = 3 * time.Second
	dialTimeout = time.Second
)

// Access is the way to a cluster's members and to their agents.
type Access struct {
	Etcd *etcd.Client
	// ClientURLs are where to look first. The members' own list gives the rest.
	ClientURLs []string
	// Ask calls the agent on a member's node.
	Ask func(context.Context, v1.Peer, Request) (Agent, error)
}

// observe asks every member, and sends the request to every agent.
func (a *Access) observe(ctx context.Context, request Request) Cluster {
	statuses := a.Etcd.Observe(ctx, a.ClientURLs)
	// The first URL is the node's own member's. Another URL may by now belong to another cluster.
	own := statuses[a.ClientURLs[0]]
	var latest cluster.EndpointStatus
	for _, status := range statuses {
		if status.HasQuorum && status.ClusterID == cmp.Or(own.ClusterID, status.ClusterID) && status.Applied >= latest.Applied {
			latest = status
		}
	}

	c := Cluster{ID: latest.ClusterID, Leader: latest.Leader, Alarms: latest.Alarms, Revision: latest.Revision, Members: make([]Member, len(latest.Members))}
	var asking sync.WaitGroup
	for i, peer := range latest.Members {
		if peer.ClientURL != "" && !slices.Contains(a.ClientURLs, peer.ClientURL) {
			a.ClientURLs = append(a.ClientURLs, peer.ClientURL)
		}
		asking.Go(func() { c.Members[i] = a.member(ctx, peer, statuses[peer.ClientURL], request) })
	}
	asking.Wait()
	slices.SortFunc(c.Members, func(x, y Member) int { return strings.Compare(x.ID, y.ID) })

	// A member whose quota nobody states is taken to have the smallest of the others' quotas.
	usual := etcdflags.QuotaBytes(nil)
	if known := c.where(func(m Member) bool { return m.Quota > 0 }); len(known) > 0 {
		usual = slices.MinFunc(known, func(x, y Member) int { return cmp.Compare(x.Quota, y.Quota) }).Quota
	}
	for i := range c.Members {
		c.Members[i].Quota = cmp.Or(c.Members[i].Quota, usual)
	}
	return c
}

func (a *Access) member(ctx context.Context, peer v1.Peer, status cluster.EndpointStatus, request Request) Member {
	m := Member{Peer: peer, Size: status.DBSize, InUse: status.DBSizeInUse}
	m.Serves = status.MemberID == peer.ID && (status.HasQuorum || (status.Learner && status.Leader != "" && status.Leader != "0"))
	m.Frozen = status.Error != "" && !status.Rejected() && listens(ctx, peer.ClientURL)

	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if agent, err := a.Ask(asking, peer, request); err == nil && agent.MemberID == peer.ID {
		m.Agent, m.Quota = &agent, agent.Quota
	}
	// A member with --listen-client-http-urls has no metrics here.
	if m.Serves {
		if storage, err := a.Etcd.Storage(ctx, peer.ClientURL+"/metrics"); err == nil {
			m.Quota, m.Streaming = cmp.Or(storage.Quota, m.Quota), storage.Streams > 0
		}
	}
	return m
}

func listens(ctx context.Context, clientURL string) bool {
	parsed, err := url.Parse(clientURL)
	if err != nil || parsed.Host == "" {
		return false
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", parsed.Host)
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return err == nil
}

// via returns the client URL of a voter that serves, and prefers a follower.
func (c Cluster) via() string {
	for _, m := range c.serving() {
		if !m.Learner {
			return m.ClientURL
		}
	}
	return ""
}

func (a *Access) disarm(ctx context.Context, c Cluster) error {
	return a.Etcd.Do(ctx, cluster.Call{Action: v1.ActionDisarmAlarm, Via: c.via(), Alarms: c.alarms(cluster.AlarmNoSpace)})
}
