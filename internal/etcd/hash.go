package etcd

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdplan/etcdplan/internal/planner"
)

// hashTimeout allows for reading a database of several GiB.
const hashTimeout = time.Minute

// Hashes asks the members for their hashes at one revision. A member that gives none is left out.
func (c *Client) Hashes(ctx context.Context, clientURLs []string) map[string]planner.Hash {
	hashes := c.hashesAtCommonRevision(ctx, clientURLs)
	if len(hashes) < len(clientURLs) || len(slices.Compact(slices.Collect(maps.Values(hashes)))) == 1 {
		return hashes
	}
	// Ask once more before calling it a difference. An idle cluster is asked for "now",
	// because for the revision of its last compaction, only some members answer from a cache.
	if now := c.hashesAt(ctx, clientURLs, 0); len(now) == len(clientURLs) && atOneRevision(now) {
		return now
	}
	return c.hashesAtCommonRevision(ctx, clientURLs)
}

func (c *Client) hashesAtCommonRevision(ctx context.Context, clientURLs []string) map[string]planner.Hash {
	revision := int64(math.MaxInt64)
	var answering []string
	for clientURL, answer := range each(clientURLs, func(clientURL string) (planner.Answer, bool) {
		answer := c.Ask(ctx, clientURL)
		return answer, answer.Quorate
	}) {
		revision, answering = min(revision, answer.Revision), append(answering, clientURL)
	}
	return c.hashesAt(ctx, answering, revision)
}

// hashesAt takes revision 0 for each member's latest.
func (c *Client) hashesAt(ctx context.Context, clientURLs []string, revision int64) map[string]planner.Hash {
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	defer cancel()
	return each(clientURLs, func(clientURL string) (planner.Hash, bool) {
		member, err := c.member(clientURL)
		if err != nil {
			return planner.Hash{}, false
		}
		ctx, stop := c.whileAnswering(ctx, clientURL)
		defer stop()
		hash, err := pb.NewMaintenanceClient(member.ActiveConnection()).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
		if err != nil {
			return planner.Hash{}, false
		}
		at := revision
		if at == 0 {
			at = hash.GetHeader().GetRevision()
		}
		return planner.Hash{Revision: at, Compaction: hash.CompactRevision, Sum: hash.Hash}, true
	})
}

func atOneRevision(hashes map[string]planner.Hash) bool {
	revisions := map[int64]bool{}
	for _, hash := range hashes {
		revisions[hash.Revision] = true
	}
	return len(revisions) == 1
}

// whileAnswering ends a long call early if its member hangs.
func (c *Client) whileAnswering(ctx context.Context, clientURL string) (context.Context, context.CancelFunc) {
	call, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for {
			select {
			case <-call.Done():
				return
			case <-time.After(probeTimeout):
			}
			// The plain context, so that a call that ends meanwhile does not pass for a hang.
			if c.Ask(context.WithoutCancel(ctx), clientURL).Silence != "" {
				return
			}
		}
	}()
	return call, cancel
}
