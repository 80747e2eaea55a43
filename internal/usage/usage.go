// Package usage adds up what fills an etcd database, by the prefixes of its keys. It has no I/O, and it keeps no
// value and no whole key.
package usage

import (
	"cmp"
	"slices"
	"strings"
)

// MostPrefixes is how many prefixes a Report lists. A Tally holds twice as many.
const MostPrefixes = 10_000

// Report says what fills one database.
type Report struct {
	// Bytes is the size of the file, which the quota limits. BytesInUse leaves out its free pages.
	Bytes      int64 `json:"bytes"`
	BytesInUse int64 `json:"bytesInUse"`
	// Quota is zero if it is unknown, or if there is none.
	Quota    int64 `json:"quota,omitempty"`
	Revision int64 `json:"revision"`
	// NoSpace is true if etcd has raised NOSPACE.
	NoSpace bool `json:"noSpace"`
	// CountsOld is true if old revisions were counted, which takes the database's file.
	CountsOld bool `json:"countsOld"`

	Total Amount `json:"total"`
	// Prefixes has the largest first. Each key counts for one prefix, or for Other.
	Prefixes []Prefix `json:"prefixes"`
	// Other is what did not fit in Prefixes. If it is not zero, some of it may belong to a listed prefix.
	Other Amount `json:"other,omitzero"`

	// StoredBytes estimates the size of a defragmented file that holds only the current keys.
	StoredBytes int64 `json:"-"`
	// Compacted is the oldest revision that can be read. It is zero unless it was asked for.
	Compacted int64 `json:"-"`
}

// Amount is a number of keys and of old revisions, each with the size of their keys and values.
type Amount struct {
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
	// Old revisions are overwritten values, deleted values, and the records of the deletions.
	OldRevisions int64 `json:"oldRevisions,omitempty"`
	OldBytes     int64 `json:"oldBytes,omitempty"`
}

// Add adds another amount to a.
func (a *Amount) Add(other Amount) {
	a.Keys += other.Keys
	a.Bytes += other.Bytes
	a.OldRevisions += other.OldRevisions
	a.OldBytes += other.OldBytes
}

// Prefix is the amount under one prefix.
type Prefix struct {
	// Prefix is printable: other bytes are escaped as in Go. It is empty for the keys that have no prefix.
	Prefix string `json:"prefix"`
	// Resource is the Kubernetes resource that is stored under the prefix, if any.
	Resource string `json:"resource,omitempty"`
	Amount
}

// Tally adds up keys in bounded memory.
type Tally struct {
	depth        int
	byPrefix     map[string]*Amount
	total, other Amount
	stored       int64
}

// NewTally returns a Tally whose prefixes have at most depth parts.
func NewTally(depth int) *Tally { return &Tally{depth: depth, byPrefix: map[string]*Amount{}} }

// AddKey counts a key with its current value.
func (t *Tally) AddKey(key []byte, valueBytes int) {
	t.stored += storedBytes(int64(len(key) + valueBytes))
	t.add(key, Amount{Keys: 1, Bytes: int64(len(key) + valueBytes)})
}

// AddOld counts an old revision of a key.
func (t *Tally) AddOld(key []byte, valueBytes int) {
	t.add(key, Amount{OldRevisions: 1, OldBytes: int64(len(key) + valueBytes)})
}

// Total returns all that has been counted.
func (t *Tally) Total() Amount { return t.total }

func (t *Tally) add(key []byte, amount Amount) {
	prefix := prefixOf(key, t.depth)
	sum := t.byPrefix[string(prefix)]
	if sum == nil {
		if len(t.byPrefix) == 2*MostPrefixes {
			t.keepLargest()
		}
		sum = &Amount{}
		t.byPrefix[string(prefix)] = sum
	}
	sum.Add(amount)
	t.total.Add(amount)
}

// keepLargest moves all but the largest prefixes to other. It returns those that stay, the largest first.
func (t *Tally) keepLargest() []string {
	type sized struct {
		prefix string
		size   int64
	}
	var all []sized
	for prefix, amount := range t.byPrefix {
		all = append(all, sized{prefix, amount.Bytes + amount.OldBytes})
	}
	slices.SortFunc(all, func(a, b sized) int { return cmp.Or(cmp.Compare(b.size, a.size), strings.Compare(a.prefix, b.prefix)) })

	var kept []string
	for i, one := range all {
		if i < MostPrefixes {
			kept = append(kept, one.prefix)
			continue
		}
		t.other.Add(*t.byPrefix[one.prefix])
		delete(t.byPrefix, one.prefix)
	}
	return kept
}

// Report returns a Report with the prefixes and the totals. The caller adds the facts of the database.
func (t *Tally) Report() Report {
	prefixes := []Prefix{}
	for _, prefix := range t.keepLargest() {
		prefixes = append(prefixes, Prefix{Prefix: escape(prefix), Resource: escape(resourceOf(prefix)), Amount: *t.byPrefix[prefix]})
	}
	return Report{Total: t.total, Prefixes: prefixes, Other: t.other, StoredBytes: t.stored}
}
