package model

import (
	"errors"
	"slices"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// overwritesPerChurn is how many revisions one call to Churn writes.
const overwritesPerChurn = 30

// oldValue is a value that a later revision has overwritten or deleted.
type oldValue struct{ replacedAt, bytes int64 }

// BytesInUse returns the size of the current keys and of their history.
func (c *Cluster) BytesInUse() int64 {
	bytes := c.DBSize
	for _, old := range c.history {
		bytes += old.bytes
	}
	return bytes
}

// FileSize returns the size of the file on a host.
func (c *Cluster) FileSize(host *Host) int64 { return c.BytesInUse() + host.FreePages }

// Quota returns the quota that the host's etcd runs with. The host must have a configuration.
func (h *Host) Quota() int64 {
	if manifest := h.Actual.Manifest; manifest != nil {
		return etcdflags.QuotaBytes(manifest.Flags)
	}
	return etcdflags.QuotaBytes(h.Actual.Config.Flags)
}

// AcceptsWrites reports whether a client's write would succeed now.
func (c *Cluster) AcceptsWrites() bool {
	return c.HasQuorum() && len(c.Alarms) == 0 && c.fullHost() == nil
}

func (c *Cluster) fullHost() *Host {
	return c.firstHost(func(h *Host) bool { return c.Voting(h) && c.FileSize(h) >= h.Quota() })
}

// CheckQuota raises NOSPACE if a voter's file has reached its quota, as the next write would.
func (c *Cluster) CheckQuota() {
	if full := c.fullHost(); full != nil && c.HasQuorum() && len(c.Alarms) == 0 {
		c.Alarms = []cluster.Alarm{{Kind: cluster.AlarmNoSpace, MemberID: full.Actual.MemberID}}
	}
}

// Churn has clients overwrite keys, which adds this many bytes of history, or stops at NOSPACE.
func (c *Cluster) Churn(bytes int64) {
	c.write(bytes, func(part int64) { c.history = append(c.history, oldValue{c.Revision, part}) })
}

// Fill has clients add this many bytes of new keys, or stops at NOSPACE.
func (c *Cluster) Fill(bytes int64) { c.write(bytes, func(part int64) { c.DBSize += part }) }

func (c *Cluster) write(bytes int64, add func(part int64)) {
	part := (bytes + overwritesPerChurn - 1) / overwritesPerChurn
	for i := 0; i < overwritesPerChurn && c.AcceptsWrites(); i++ {
		c.Revision++
		add(part)
		for _, host := range c.Hosts {
			host.FreePages = max(host.FreePages-part, 0)
		}
	}
	c.CheckQuota()
}

// DeleteKeys turns this many bytes of current keys into history. etcd allows that during NOSPACE.
func (c *Cluster) DeleteKeys(bytes int64) {
	if c.HasQuorum() {
		c.Revision++
		c.DBSize, c.history = c.DBSize-bytes, append(c.history, oldValue{c.Revision, bytes})
	}
}

// CompactTo frees the pages of the values that no later revision needs. No file shrinks.
func (c *Cluster) CompactTo(revision int64) {
	before := c.BytesInUse()
	c.CompactedTo = max(c.CompactedTo, revision)
	c.history = slices.DeleteFunc(c.history, func(old oldValue) bool { return old.replacedAt <= revision })
	for _, host := range c.Hosts {
		host.FreePages += before - c.BytesInUse()
	}
}

// rewindHistory keeps the history's size, but dates none of it after the current revision.
func (c *Cluster) rewindHistory() {
	c.CompactedTo = 0
	for i := range c.history {
		c.history[i].replacedAt = min(c.history[i].replacedAt, c.Revision)
	}
	for _, host := range c.Hosts {
		host.compacted = 0
	}
}

// compact carries out the controller's call. A member with a slow disk does not finish in time.
func (c *Cluster) compact(call cluster.Call) error {
	if call.Revision > c.Revision {
		return errors.New("the revision is in the future")
	}
	c.CompactTo(call.Revision)
	for _, host := range c.Hosts {
		if slices.Contains(call.Await, host.ClientURL) && c.Voting(host) && !host.SlowDisk {
			host.compacted = call.Revision
		}
	}
	return nil
}

// defragment is the part of a defragmenting restart that another restart does not have.
func (h *Host) defragment() error {
	if h.DiskFull {
		return errors.New("its disk has no room for a second copy of the data")
	}
	if h.Defragmentations++; !h.KeepsFreePages {
		h.FreePages = 0
	}
	return nil
}

// UsageAfter returns the measurement that the controller has once it has carried a decision out.
func (c *Cluster) UsageAfter(decision cluster.Decision) *cluster.Usage {
	if decision.Measure == "" {
		return decision.Usage
	}
	return &cluster.Usage{
		At: c.Now, Revision: c.Revision, Compacted: max(c.CompactedTo, min(firstRevision, c.Revision-1)),
		Bytes:        c.FileSize(c.firstHost(func(h *Host) bool { return h.ClientURL == decision.Measure })),
		CurrentBytes: c.DBSize, StoredBytes: c.DBSize, Largest: []cluster.PrefixUsage{{Prefix: "/app/", Bytes: c.DBSize}},
	}
}
