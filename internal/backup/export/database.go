package export

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

const (
	// A transaction has batchBytes of rows, or batchRows rows, since bbolt holds it in memory several times over.
	batchBytes, batchRows = 4 << 20, 20_000
	// The file is closed after mappedBytes of rows. Each transaction reads the last page back, which is large if the
	// values are, and what bbolt has read stays in memory for as long as the file is mapped.
	mappedBytes = 64 << 20
	// shortTTL is for a lease whose TTL was never seen, in seconds. With no row, its keys would never expire.
	shortTTL = 60
)

// database appends rows to a snapshot file. One batch is written while the next is filled.
type database struct {
	path string
	// size is the size of the database when it was last closed, and compaction is its compaction revision.
	size, compaction int64
	// bolt is nil until there is a row, so a snapshot with no changes stays as etcd sent it.
	bolt *bbolt.DB
	// added is the size of the rows since bolt was opened.
	added          int
	filling, spare *batch
	// written has the result of the batch that is being written, or is nil.
	written chan error
}

type batch struct {
	// data has each row's name and then its value. ends has the offset at which each of those ends.
	data []byte
	ends []int
	ttls map[int64]int64
}

func openDatabase(path string) (*database, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	d := &database{path: path, size: info.Size() - sha256.Size, filling: &batch{ttls: map[int64]int64{}}, spare: &batch{ttls: map[int64]int64{}}}
	_, d.compaction, err = source.Revisions(file, d.size)
	return d, err
}

func (d *database) addRow(revision, index int64, kind backup.Kind, row []byte) error {
	b := d.filling
	b.data = backup.RowName(b.data, revision, index, kind)
	b.ends = append(b.ends, len(b.data), len(b.data)+len(row))
	if b.data = append(b.data, row...); len(b.data) < batchBytes && len(b.ends) < 2*batchRows {
		return nil
	}
	return d.flush()
}

// addLease adds a lease's row. A TTL of 0 is unknown.
func (d *database) addLease(id, ttl int64) { d.filling.ttls[id] = cmp.Or(ttl, d.filling.ttls[id]) }

// flush waits for the previous batch, and begins to write the next.
func (d *database) flush() (err error) {
	b := d.filling
	if err := d.wait(); err != nil || len(b.ends)+len(b.ttls) == 0 {
		return err
	}
	if err := needRoom(filepath.Dir(d.path), 2*int64(len(b.data))); err != nil {
		return err
	}
	if d.added >= mappedBytes {
		if err := d.close(); err != nil {
			return err
		}
	}
	if d.added += len(b.data); d.bolt == nil {
		if err := hideFreePages(d.path, d.size); err != nil {
			return err
		}
		// A file that is not finished is thrown away, so no transaction needs to be durable.
		if d.bolt, err = bbolt.Open(d.path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true}); err != nil {
			return err
		}
	}
	written := make(chan error, 1)
	d.filling, d.spare, d.written = d.spare, b, written
	go func() { written <- d.write(b) }()
	return nil
}

func (d *database) wait() (err error) {
	if d.written != nil {
		err, d.written = <-d.written, nil
	}
	return err
}

func (d *database) write(b *batch) (err error) {
	debug.SetPanicOnFault(true)
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("cannot add to the snapshot's database (%v); restore a point before that snapshot", failure)
		}
		b.data, b.ends = b.data[:0], b.ends[:0]
		clear(b.ttls)
	}()
	return d.bolt.Update(func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte("key"))
		keys.FillPercent = 1 // rows are only ever appended
		for i, start := 0, 0; i < len(b.ends); i, start = i+2, b.ends[i+1] {
			if err := keys.Put(b.data[start:b.ends[i]], b.data[b.ends[i]:b.ends[i+1]]); err != nil {
				return err
			}
		}
		for _, id := range slices.Sorted(maps.Keys(b.ttls)) {
			if err := putLease(tx, id, b.ttls[id]); err != nil {
				return err
			}
		}
		return nil
	})
}

func putLease(tx *bbolt.Tx, id, ttl int64) error {
	leases, err := tx.CreateBucketIfNotExists([]byte("lease"))
	name := binary.BigEndian.AppendUint64(nil, uint64(id))
	if err != nil || (ttl <= 0 && leases.Get(name) != nil) {
		return err
	}
	row, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: cmp.Or(max(ttl, 0), shortTTL)})
	if err != nil {
		return err
	}
	return leases.Put(name, row)
}

// finish writes the last rows, seals the file and syncs it.
func (d *database) finish(ctx context.Context) error {
	if err := cmp.Or(d.flush(), d.wait()); err != nil {
		return err
	}
	if d.bolt == nil {
		return fsutil.Sync(d.path)
	}
	if err := d.close(); err != nil {
		return err
	}
	return seal(ctx, d.path, d.size)
}

// close notes the database's size, and closes it. No batch may be in writing.
func (d *database) close() error {
	err := d.bolt.View(func(tx *bbolt.Tx) error {
		d.size = tx.Size()
		return nil
	})
	err = cmp.Or(err, d.bolt.Close())
	d.bolt, d.added = nil, 0
	return err
}

// abandon closes a database that may be unfinished, or nil.
func (d *database) abandon() {
	if d != nil && d.bolt != nil {
		_, _ = d.wait(), d.bolt.Close() // the file is thrown away
	}
}

// hideFreePages strips a snapshot's digest, and gives its database an empty list of free pages. etcd stores no
// such list, so bbolt would build one by reading every page into memory. The first transaction drops the list
// again, and etcd then finds the free pages as it always does.
func hideFreePages(path string, size int64) error {
	// These are offsets in a page, of a page's flags and of the fields of a meta page.
	const flags, meta, pageSize, freelist, pages, checksum = 8, 16, 24, 48, 56, 72
	const freelistFlag = 0x10
	native := binary.NativeEndian
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	page := make([]byte, checksum+8)
	for i, at := 0, int64(0); i < 2 && err == nil; i, at = i+1, int64(native.Uint32(page[pageSize:])) {
		if _, err = file.ReadAt(page, at); err != nil {
			break
		}
		empty := make([]byte, native.Uint32(page[pageSize:]))
		id := uint64(size) / uint64(len(empty))
		native.PutUint64(empty, id)
		native.PutUint16(empty[flags:], freelistFlag)
		native.PutUint64(page[freelist:], id)
		native.PutUint64(page[pages:], id+1)
		sum := fnv.New64a()
		_, _ = sum.Write(page[meta:checksum])
		native.PutUint64(page[checksum:], sum.Sum64())
		if _, err = file.WriteAt(empty, size); err == nil {
			_, err = file.WriteAt(page, at)
		}
	}
	return cmp.Or(err, file.Close())
}
