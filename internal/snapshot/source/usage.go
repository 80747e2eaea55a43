package source

import (
	"errors"
	"hash/maphash"
	"os"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/usage"
)

// keysAtOnce is how many keys one pass over a database remembers, which takes about 70 MB. More keys take more passes.
const keysAtOnce = 1_500_000

var errTooManyKeys = errors.New("too many keys for one pass")

// Usage adds up the database's current keys and old revisions, by prefixes of depth parts.
func (d *Database) Usage(depth int) (usage.Report, error) { return d.usage(depth, keysAtOnce) }

func (d *Database) usage(depth, atOnce int) (usage.Report, error) {
	latest, err := d.latestRows(1, atOnce)
	for passes := uint64(4); errors.Is(err, errTooManyKeys); passes *= 4 {
		latest, err = d.latestRows(passes, atOnce)
	}
	if err != nil {
		return usage.Report{}, err
	}

	tally := usage.NewTally(depth)
	p, err := d.eachRow(func(row int, pair *mvccpb.KeyValue) error {
		// The record of a deletion has no revision in its value.
		if latest.has(row) && pair.ModRevision != 0 {
			tally.AddKey(pair.Key, len(pair.Value))
		} else {
			tally.AddOld(pair.Key, len(pair.Value))
		}
		return nil
	})
	if err != nil {
		return usage.Report{}, err
	}
	report := tally.Report()
	report.Bytes, report.BytesInUse = p.sizes()
	report.Revision, report.NoSpace, report.CountsOld = max(d.Revision, 1), d.NoSpace, true
	return report, d.Unchanged()
}

// latestRows finds the last row of each key. Each pass looks at a share of the keys, which their hashes choose.
func (d *Database) latestRows(passes uint64, atOnce int) (latest rowSet, err error) {
	seed, lastRow := maphash.MakeSeed(), map[uint64]int{}
	for pass := range passes {
		_, err := d.eachRow(func(row int, pair *mvccpb.KeyValue) error {
			if hash := maphash.Bytes(seed, pair.Key); hash%passes == pass {
				lastRow[hash] = row
			}
			if len(lastRow) > atOnce {
				return errTooManyKeys
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		for _, row := range lastRow {
			latest.add(row)
		}
		clear(lastRow)
	}
	return latest, nil
}

// eachRow visits every revision of every key, the oldest first. It returns the pages, of which it has reached all
// that are in use.
func (d *Database) eachRow(visit func(row int, pair *mvccpb.KeyValue) error) (*pages, error) {
	file, err := os.Open(d.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	p, err := openPages(file, d.Size)
	if err != nil {
		return nil, err
	}
	var pair mvccpb.KeyValue
	count := 0
	buckets := &walk{pages: p, visit: func(bucket entry) error {
		return (&walk{pages: p, visit: func(row entry) error {
			if string(bucket.key) != "key" {
				return nil
			}
			if proto.Unmarshal(row.value, &pair) != nil {
				return errRows
			}
			// The mark that a restore leaves has no key.
			if count++; len(pair.Key) == 0 {
				return nil
			}
			return visit(count, &pair)
		}}).bucket(bucket.value)
	}}
	return p, buckets.from(p.root)
}

// sizes returns the size of the database, and the size of its two meta pages with the pages that have been reached.
func (p *pages) sizes() (all, reached int64) {
	count := int64(2)
	for _, taken := range p.taken {
		if taken {
			count++
		}
	}
	return int64(len(p.taken)) * int64(p.pageSize), count * int64(p.pageSize)
}

// rowSet is a set of row numbers, with one bit for each row.
type rowSet []byte

func (s *rowSet) add(row int) {
	*s = append(*s, make([]byte, max(0, row/8+1-len(*s)))...)
	(*s)[row/8] |= 1 << (row % 8)
}

func (s *rowSet) has(row int) bool { return row/8 < len(*s) && (*s)[row/8]&(1<<(row%8)) != 0 }
