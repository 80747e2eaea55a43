package etcd

import (
	"context"
	"math"
)

const quotaMetric = "etcd_server_quota_backend_bytes"

// Storage is what a member's metrics say about its database.
type Storage struct {
	// Quota is the quota that the member runs with, which its manifest may no longer show.
	Quota int64
	// Streams is how many snapshots the member is sending or receiving, for clients or for its peers.
	Streams int
}

// Storage reads a member's metrics.
func (c *Client) Storage(ctx context.Context, metricsURL string) (Storage, error) {
	page, err := c.metrics(ctx, metricsURL)
	return page.storage(), err
}

func (m metrics) storage() Storage {
	sum := func(name, method string) (total float64) {
		for _, metric := range m[name].GetMetric() {
			matches := method == ""
			for _, label := range metric.GetLabel() {
				matches = matches || (label.GetName() == "grpc_method" && label.GetValue() == method)
			}
			if matches {
				total += metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
			}
		}
		return total
	}
	storage := Storage{Quota: int64(m.value(quotaMetric))}
	if storage.Quota < 0 {
		storage.Quota = math.MaxInt64
	}
	storage.Streams = int(sum("grpc_server_started_total", "Snapshot") - sum("grpc_server_handled_total", "Snapshot") +
		sum("etcd_network_snapshot_send_inflights_total", "") + sum("etcd_network_snapshot_receive_inflights_total", ""))
	return storage
}

// OldestRevision returns the oldest revision that a member still has, given the member's current revision.
func (c *Client) OldestRevision(ctx context.Context, clientURL string, current int64) (int64, error) {
	oldest, err := c.oldestRevision(ctx, clientURL, current)
	if err != nil {
		return 0, c.explain(clientURL, err)
	}
	return max(oldest, 1), nil
}

// CompactAndSettle compacts the cluster's history, and waits until one member has freed the space and shows that in
// its status. The revision may already be compacted.
func (c *Client) CompactAndSettle(ctx context.Context, clientURL string, revision int64) error {
	if err := c.compactOn(ctx, clientURL, revision); err != nil {
		return c.explain(clientURL, err)
	}
	return nil
}
