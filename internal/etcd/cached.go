package etcd

import (
	"context"
	"time"

	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// lookForCompactionEvery spares etcd the work of writing its metrics at each observation.
const lookForCompactionEvery = 5 * time.Second

// compactions is what a member's metrics say of those since its start.
type compactions struct {
	// revision is that of the latest, which may be from before the start.
	revision        int64
	begun, finished float64
}

// cacheWatch follows one member's compactions, each of which leaves a hash in the member's cache.
type cacheWatch struct {
	lookedAt time.Time
	// settled is the last look at which no compaction was running, if there has been one.
	settled *compactions
	hash    cluster.Hash
	// fault is the last one that was logged.
	fault string
}

// CachedHashes are those that the members computed during their latest compaction. They cost the
// members nothing. A member that may lack one is left out, since it would read its whole database instead.
func (c *Client) CachedHashes(ctx context.Context, clientURLs []string) map[string]cluster.Hash {
	return each(clientURLs, func(clientURL string) (cluster.Hash, bool) {
		c.mu.Lock()
		watch := c.caches[clientURL]
		c.mu.Unlock()
		if time.Since(watch.lookedAt) >= lookForCompactionEvery {
			if err := c.lookAtCache(ctx, clientURL, &watch); err != nil && Cause(err) != watch.fault {
				watch.fault = Cause(err)
				logr.FromContextOrDiscard(ctx).Error(err, "cannot read the hash of a member's latest compaction", "member", clientURL)
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.caches[clientURL] = watch
		return watch.hash, watch.hash.Revision != 0
	})
}

func (c *Client) lookAtCache(ctx context.Context, clientURL string, watch *cacheWatch) error {
	watch.lookedAt = time.Now()
	page, err := c.metrics(ctx, clientURL+"/metrics")
	if err != nil {
		return err
	}
	now := compactions{
		revision: int64(page.value("etcd_debugging_mvcc_compact_revision")),
		begun:    page.value("etcd_debugging_mvcc_index_compaction_pause_duration_milliseconds"),
		finished: page.value("etcd_debugging_mvcc_db_compaction_total_duration_milliseconds"),
	}
	earlier := watch.settled
	if now.begun != now.finished || earlier != nil && now.finished == earlier.finished {
		return nil
	}

	// A compaction that etcd resumes after a restart leaves no hash, and neither does one that
	// was ordered while another ran.
	sawItRun := earlier != nil && now.finished == earlier.finished+1 && now.revision > earlier.revision
	watch.settled, watch.hash = &now, cluster.Hash{}
	if now.finished > 0 && (sawItRun || page.value("etcd_mvcc_db_total_size_in_bytes") <= cluster.SmallDatabase) {
		hash, err := c.hashKV(ctx, clientURL, now.revision, probeTimeout)
		if err != nil {
			return err
		}
		watch.hash = hash
	}
	return nil
}
