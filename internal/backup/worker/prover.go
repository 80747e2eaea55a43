package worker

import (
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// These are multiples of Limits.Hash.
const (
	// largePeriods is the time between two readings of a large database.
	largePeriods = 12
	// compactionPeriods is how long after a compaction the next one is still expected.
	compactionPeriods = 3
)

// proof is a hash of the source.
type proof struct {
	hash backup.Hash
	// began is when the worker asked for it.
	began time.Time
}

// prover decides when to hash the source, so that a restore test has something to compare with.
//
// The hash of a compaction costs nothing, so it is always taken. etcd's own hash stops a member's writes, so it is
// asked only of a small database. A large database is read in pages, and only if no compaction is expected.
type prover struct {
	*session

	// The session's lock protects these fields. owedAt is when a chain began that has no hash yet, or is zero.
	owedAt time.Time
	// floor is the revision of the latest snapshot. An earlier hash may not be comparable with that snapshot.
	floor int64
	// restarted is true until a worker that has resumed a history has recorded a hash.
	restarted bool
	last      proof
	// compactedAt is when a new compaction was last seen.
	compactedAt time.Time
}

// owe notes that the chain from a revision on needs a hash.
func (p *prover) owe(revision int64, restarted bool) {
	p.locked(func() { p.owedAt, p.floor, p.restarted = time.Now(), revision, restarted })
}

// recorded notes that a hash is on its way to the bucket.
func (p *prover) recorded(proved proof) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last = proved; proved.hash.Revision >= p.floor && !proved.began.Before(p.owedAt) {
		p.owedAt = time.Time{}
	}
}

// run hashes a member whenever that is due, until the link ends.
func (p *prover) run(link *etcd.Link, proofs chan<- proof) {
	var polledAt, triedAt time.Time
	var compaction int64
	pause := min(p.Limits.Hash, time.Second)
	for ; link.Err() == nil; sleep.For(link, pollInterval) {
		if began := time.Now(); began.Sub(polledAt) >= p.Limits.Probe {
			polledAt = began
			if cached, found := link.CachedHash(); found && cached.Revision > max(compaction, cached.Compaction) {
				if compaction = cached.Revision; p.noteCompaction(compaction) {
					hash := backup.Hash{Kind: backup.HashKV, Revision: cached.Revision, Compaction: max(cached.Compaction, 0), Sum: cached.Sum}
					p.hand(link, proofs, proof{hash, began})
				}
			}
		}
		if began := time.Now(); began.Sub(triedAt) >= pause && p.isDue() {
			hash, err := p.hashLatest(link)
			if triedAt = time.Now(); err == nil {
				p.hand(link, proofs, proof{hash, began})
			} else if link.Err() == nil {
				p.Log.Info("cannot hash the source", "member", link.URL, "because", err.Error())
				pause = min(2*pause, largePeriods*p.Limits.Hash)
			}
		}
	}
}

// hand hands a hash over, and waits until it is recorded. Until then, another hash would look due.
func (p *prover) hand(link *etcd.Link, proofs chan<- proof, proved proof) {
	if send(link, proofs, proved) {
		await(link, func() bool { return get(p.session, &p.last) == proved })
	}
}

// noteCompaction reports whether the hash of a compaction is worth recording. It must be for a later revision than
// the snapshot, which may otherwise have been through that compaction already.
func (p *prover) noteCompaction(revision int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.compactedAt = time.Now()
	return revision > max(p.floor, p.last.hash.Revision)
}

func (p *prover) isDue() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	period, owed := p.Limits.Hash, !p.owedAt.IsZero()
	changed := p.held.revision > p.last.hash.Revision
	switch {
	case p.source.DBSize <= p.Limits.SmallDatabase:
		return owed || (changed && time.Since(p.last.began) >= period)
	case !owed:
		return changed && time.Since(p.last.began) >= largePeriods*period
	case time.Since(p.compactedAt) < compactionPeriods*period:
		return time.Since(p.owedAt) >= compactionPeriods*period
	default:
		// A worker that dies again and again must not read the database each time.
		return !p.restarted || time.Since(p.owedAt) >= period
	}
}

func (p *prover) hashLatest(link *etcd.Link) (backup.Hash, error) {
	revision, err := link.Confirm()
	if err != nil {
		return backup.Hash{}, err
	}
	return hashAt(link, revision, p.Limits.SmallDatabase)
}

// hashAt hashes a member at a revision, in a way that its clients do not notice.
func hashAt(link *etcd.Link, revision, smallDatabase int64) (backup.Hash, error) {
	if size, err := link.DBSize(); err != nil {
		return backup.Hash{}, err
	} else if size <= smallDatabase {
		if hash, usable, err := hashKV(link, revision); usable || err != nil {
			return hash, err
		}
	}
	sum, err := link.Checksum(revision, true)
	return backup.Hash{Kind: backup.HashPages, Revision: revision, Sum: sum}, err
}

// hashKV returns etcd's own hash, and whether a restored etcd can give the same. That is not so at the revision of a
// compaction, for which etcd gives a cached hash of rows that are gone. Nor is it so with no keys, where the hash
// depends on how far a compaction has come.
func hashKV(link *etcd.Link, revision int64) (hash backup.Hash, usable bool, err error) {
	if hasKeys, err := link.HasKeys(revision); !hasKeys {
		return hash, false, err
	}
	own, err := link.HashKV(revision)
	if err != nil {
		return hash, false, err
	}
	compacted, err := link.IsCompactedAt(revision)
	return backup.Hash{Kind: backup.HashKV, Revision: revision, Compaction: max(own.Compaction, 0), Sum: own.Sum}, !compacted, err
}
