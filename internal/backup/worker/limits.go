package worker

import (
	"cmp"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

// Limits are a worker's periods and sizes. A field that is zero has its default, and only tests set others.
type Limits struct {
	// Check is the time between two checks of the bucket, and the longest time for which credentials are reused.
	Check time.Duration
	// Probe is the time between two probes of the member that the worker reads from.
	Probe time.Duration
	// Expire is the longest time between two runs of retention.
	Expire time.Duration
	// Grace is how long a failure must last before it is reported.
	Grace time.Duration
	// Hash is the time between two hashes of a small database that changes. A large one waits 12 times as long.
	Hash time.Duration
	// Cure is how long a snapshot waits for the alarm NOSPACE to be cured.
	Cure time.Duration
	// SmallDatabase is the size up to which a database is small.
	SmallDatabase int64

	// SpoolMemory and SpoolDisk are how many bytes of changes may wait for the bucket.
	SpoolMemory, SpoolDisk int64
	// Backlog is the most revisions that a worker catches up on. For each thousand revisions that a member sends,
	// it reads the whole rest into memory, and applies no writes meanwhile.
	Backlog int64
	// A chain that has reached ChainRevisions, ChainSegments or ChainBytes gets a new snapshot. ChainBytes is raised
	// to the size of the database.
	ChainRevisions, ChainSegments, ChainBytes int64
	// FreeSnapshots is how many snapshots the last hour may have had before the worker spaces the next ones out.
	FreeSnapshots int
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Check:          cmp.Or(l.Check, 15*time.Second),
		Probe:          cmp.Or(l.Probe, 10*time.Second),
		Expire:         cmp.Or(l.Expire, 5*time.Minute),
		Grace:          cmp.Or(l.Grace, 10*time.Second),
		Hash:           cmp.Or(l.Hash, 5*time.Minute),
		Cure:           cmp.Or(l.Cure, etcd.CurePatience),
		SmallDatabase:  cmp.Or(l.SmallDatabase, cluster.SmallDatabase),
		SpoolMemory:    cmp.Or(l.SpoolMemory, 8<<20),
		SpoolDisk:      cmp.Or(l.SpoolDisk, 512<<20),
		Backlog:        cmp.Or(l.Backlog, 250_000),
		ChainRevisions: cmp.Or(l.ChainRevisions, 1_000_000),
		ChainSegments:  cmp.Or(l.ChainSegments, 10_000),
		ChainBytes:     cmp.Or(l.ChainBytes, 1<<30),
		FreeSnapshots:  cmp.Or(l.FreeSnapshots, 6),
	}
}

// retry is the pause after a failure of the bucket.
func (l Limits) retry() time.Duration { return min(l.Check, 2*time.Second) }
