package cluster

import "time"

// Vitals are what a member's own metrics say about its disk and its database.
type Vitals struct {
	// Error says why the metrics could not be read. The other fields are then empty.
	Error string
	// LogSync and Commit cover the time since etcd started.
	LogSync, Commit      Latency
	DatabaseBytes, Quota int64
	// LogSyncs and Commits are the histograms that LogSync and Commit summarize.
	LogSyncs, Commits Histogram `json:"-"`
}

// Latency summarizes how long one kind of write to the disk takes.
type Latency struct {
	Count uint64
	P99   time.Duration
}

// Clock says how far a member's clock is ahead of the clock that measured it.
type Clock struct {
	// Error says why the clock could not be read.
	Error string
	// The offset lies between Least and Most.
	Least, Most time.Duration
}
