package etcd

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// compactionCalls is how often each member is asked. bbolt counts a page as free only two commits after it was
// emptied, and during NOSPACE nothing but these calls makes a member commit.
const compactionCalls = 3

// compact compacts to the call's revision, and notes which members have finished in time. etcd goes on after the
// deadline, and answers a repeated call only once the first compaction is over.
func (c *Client) compact(ctx context.Context, call cluster.Call) error {
	failures := each(call.Await, func(clientURL string) (error, bool) {
		err := c.compactOn(ctx, clientURL, call.Revision)
		return err, err != nil && !isTimeout(err)
	})
	for _, clientURL := range call.Await {
		if err := failures[clientURL]; err != nil {
			return c.explain(clientURL, err)
		}
	}
	return nil
}

func (c *Client) compactOn(ctx context.Context, clientURL string, revision int64) error {
	member, err := c.member(clientURL)
	if err != nil {
		return err
	}
	for range compactionCalls {
		_, err := pb.NewKVClient(member.ActiveConnection()).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
		if err != nil && !isAny(err, rpctypes.ErrCompacted) {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.compacted[clientURL] = revision
	return nil
}

// finishedCompaction returns the latest compaction that the member is known to have finished during this NOSPACE.
func (c *Client) finishedCompaction(clientURL string, status cluster.EndpointStatus) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.ContainsFunc(status.Alarms, func(alarm cluster.Alarm) bool { return alarm.Kind == cluster.AlarmNoSpace }) {
		delete(c.compacted, clientURL)
	}
	return c.compacted[clientURL]
}

// oldestRevision returns the oldest revision that a member can still read, which is that of its latest compaction.
// etcd's status does not have it.
func (c *Client) oldestRevision(ctx context.Context, clientURL string, latest int64) (int64, error) {
	low, high := int64(1), latest
	for low < high {
		middle := low + (high-low)/2
		switch _, err := c.read(ctx, clientURL, &pb.RangeRequest{Key: []byte{0}, Revision: middle, CountOnly: true, Serializable: true}); {
		case isCompacted(err):
			low = middle + 1
		case err != nil:
			return 0, err
		default:
			high = middle
		}
	}
	return low, nil
}
