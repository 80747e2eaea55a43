package etcd

import (
	"context"
	"time"

	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// compactionPollInterval limits how often the metrics are read, so that etcd need not render them for every
// observation.
const compactionPollInterval = 5 * time.Second

// These are the metrics that show a member's compactions.
const (
	compactRevision     = "etcd_debugging_mvcc_compact_revision"
	compactionsBegun    = "etcd_debugging_mvcc_index_compaction_pause_duration_milliseconds"
	compactionsFinished = "etcd_debugging_mvcc_db_compaction_total_duration_milliseconds"
	databaseSize        = "etcd_mvcc_db_total_size_in_bytes"
)

// compactions is what a member's metrics say about its compactions since the member started.
type compactions struct {
	// revision is the revision of the latest compaction, which may be from before the member started.
	revision        int64
	begun, finished float64
}

// cacheWatch follows one member's compactions, each of which leaves a hash in the member's cache.
type cacheWatch struct {
	polledAt time.Time
	// settled is the latest reading at which no compaction was running, or nil.
	settled *compactions
	hash    cluster.Hash
	// lastError is the latest error that was logged.
	lastError string
}

// CachedHashes returns the hashes that the members computed during their latest compaction, which cost the
// members nothing. A member that may have no cached hash is left out, because it would read its whole
// database instead.
func (c *Client) CachedHashes(ctx context.Context, clientURLs []string) map[string]cluster.Hash {
	return each(clientURLs, func(clientURL string) (cluster.Hash, bool) {
		c.mu.Lock()
		watch := c.caches[clientURL]
		c.mu.Unlock()
		if time.Since(watch.polledAt) >= compactionPollInterval {
			if err := c.pollCache(ctx, clientURL, &watch); err != nil && Cause(err) != watch.lastError {
				watch.lastError = Cause(err)
				logr.FromContextOrDiscard(ctx).Error(err, "cannot read the hash of a member's latest compaction", "member", clientURL)
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.caches[clientURL] = watch
		return watch.hash, watch.hash.Revision != 0
	})
}

func (c *Client) pollCache(ctx context.Context, clientURL string, watch *cacheWatch) error {
	watch.polledAt = time.Now()
	page, err := c.metrics(ctx, clientURL+"/metrics", compactRevision, compactionsBegun, compactionsFinished, databaseSize)
	if err != nil {
		return err
	}
	now := compactions{
		revision: int64(page.value(compactRevision)),
		begun:    page.value(compactionsBegun),
		finished: page.value(compactionsFinished),
	}
	earlier := watch.settled
	if now.begun != now.finished || (earlier != nil && now.finished == earlier.finished) {
		return nil
	}

	// A compaction leaves no hash if etcd resumed it after a restart, or if it was requested while another
	// compaction was running.
	sawItRun := earlier != nil && now.finished == earlier.finished+1 && now.revision > earlier.revision
	watch.settled, watch.hash = &now, cluster.Hash{}
	if now.finished > 0 && (sawItRun || page.value(databaseSize) <= cluster.SmallDatabase) {
		hash, err := c.hashKV(ctx, clientURL, now.revision, probeTimeout)
		if err != nil {
			return err
		}
		watch.hash = hash
	}
	return nil
}
