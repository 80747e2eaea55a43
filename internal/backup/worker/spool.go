package worker

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/fsutil"
)

const (
	// eventOverhead is about the memory that an event takes beside its key and its value.
	eventOverhead = 256
	// spoolFileSize is the size at which the next file begins, so that the disk is freed as the bucket catches up.
	spoolFileSize = 16 << 20
	// mostBatches bounds the memory that the list of batches takes, where each batch is tiny.
	mostBatches = 100_000
)

// change is an event, with the time at which the worker saw it.
type change struct {
	Event *mvccpb.Event
	Seen  time.Time
}

func (c change) size() int64 { return int64(len(c.Event.Kv.Key)+len(c.Event.Kv.Value)) + eventOverhead }

// records are what goes into a segment.
type records struct {
	Changes []change
	// TTLs has the leases of the changes.
	TTLs   map[int64]int64
	Hashes []backup.Hash
}

// batch is the records of a moment. It is in memory or in a file.
type batch struct {
	// open is true if the next batch has more events of this one's last revision.
	open bool
	// size is the memory that the records take, and due is when they began to wait.
	size int64
	due  time.Time
	// confirmedAt is a time by which etcd had acknowledged nothing beyond this batch, or is zero.
	confirmedAt time.Time

	records        *records
	file           *spoolFile
	offset, length int64
}

func (b *batch) load() (*records, error) {
	if b.file == nil {
		return b.records, nil
	}
	var loaded records
	if err := gob.NewDecoder(io.NewSectionReader(b.file, b.offset, b.length)).Decode(&loaded); err != nil {
		return nil, fmt.Errorf("cannot read the changes that wait on disk: %w", err)
	}
	return &loaded, nil
}

// spoolFile holds batches. It is closed with the last of them.
type spoolFile struct {
	*os.File
	size    int64
	batches int
}

// spool is the queue of changes between a follower and an uploader. It uses the disk only once its memory is full.
// One goroutine may add batches while another takes them.
type spool struct {
	dir    string
	limits Limits
	// reserve returns how much of the disk must stay free for etcd.
	reserve func() int64

	mu           sync.Mutex
	batches      []*batch
	writing      *spoolFile
	memory, disk int64
	// settledAt is like the confirmedAt of a batch, for everything that has been dropped.
	settledAt time.Time
}

// add queues records. It always takes them, but the caller must add no more while the spool is full.
func (s *spool) add(r *records, open bool, due time.Time) {
	b := &batch{records: r, open: open, due: due, size: eventOverhead}
	for _, c := range r.Changes {
		b.size += c.size()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory+b.size <= s.limits.SpoolMemory || s.disk >= s.limits.SpoolDisk || s.spill(b) != nil {
		s.memory += b.size
	}
	s.batches = append(s.batches, b)
}

func (s *spool) spill(b *batch) error {
	var encoded bytes.Buffer
	encoded.Grow(int(b.size))
	if err := cmp.Or(gob.NewEncoder(&encoded).Encode(b.records), s.needRoom(b.size)); err != nil {
		return err
	}
	if s.writing != nil && s.writing.size >= spoolFileSize {
		// Dirty pages count against a container's memory limit.
		if err := s.writing.Sync(); err != nil {
			return err
		}
		s.writing = nil
	}
	file := s.writing
	if file == nil {
		created, err := scratchFile(s.dir)
		if err != nil {
			return err
		}
		file = &spoolFile{File: created}
	}
	length, err := file.WriteAt(encoded.Bytes(), file.size)
	if err != nil {
		if file.batches == 0 {
			err = errors.Join(err, file.Close())
		}
		return err
	}
	b.records, b.file, b.offset, b.length = nil, file, file.size, int64(length)
	s.writing, s.disk, file.size, file.batches = file, s.disk+b.length, file.size+b.length, file.batches+1
	return nil
}

// needRoom returns an error unless size bytes can be written without taking what etcd or the kubelet needs.
func (s *spool) needRoom(size int64) error {
	return cmp.Or(os.MkdirAll(s.dir, 0o700), fsutil.NeedRoomFor("changes", s.dir, size+s.reserve()), fsutil.NeedNoPressure(s.dir, size))
}

// scratchFile returns a file with no name, so that nothing is left when the process ends.
func scratchFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".changes-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// full reports whether a batch has found room neither in memory nor on disk.
func (s *spool) full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.memory > s.limits.SpoolMemory || len(s.batches) >= mostBatches
}

// crowded reports whether the spool is full, or half of its disk is used.
func (s *spool) crowded() bool {
	if s.full() {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.disk > s.limits.SpoolDisk/2
}

// confirm notes that etcd had acknowledged nothing by a time beyond the whole revisions that have been added.
func (s *spool) confirm(at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.whole() == 0 {
		s.settledAt = at
	} else {
		s.batches[s.whole()-1].confirmedAt = at
	}
}

// settled returns the latest time by which etcd had acknowledged nothing that is not in the bucket.
func (s *spool) settled() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settledAt
}

// whole returns the number of batches up to the end of the last whole revision. The caller holds the lock.
func (s *spool) whole() int {
	count := len(s.batches)
	for count > 0 && s.batches[count-1].open {
		count--
	}
	return count
}

// run is the first batches of a spool. It ends with a whole revision.
type run struct {
	batches []*batch
	size    int64
	// due is the earliest of the batches, and confirmedAt is the latest, also of those that have been dropped.
	due, confirmedAt time.Time
	// more is true if whole revisions follow.
	more bool
}

// peek returns the batches that fit a size, but at least one whole revision if there is one.
func (s *spool) peek(size int64) run {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, count := run{confirmedAt: s.settledAt}, 0
	for _, b := range s.batches[:s.whole()] {
		if r.more = count > 0 && !s.batches[count-1].open && r.size+b.size > size; r.more {
			break
		}
		if count == 0 || b.due.Before(r.due) {
			r.due = b.due
		}
		count, r.size, r.confirmedAt = count+1, r.size+b.size, backup.Later(r.confirmedAt, b.confirmedAt)
	}
	r.batches = s.batches[:count:count]
	return r
}

// drop removes a run that is in the bucket.
func (s *spool) drop(r run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range r.batches {
		s.settledAt = backup.Later(s.settledAt, b.confirmedAt)
		s.release(b)
	}
	s.batches = slices.Clone(s.batches[len(r.batches):])
}

// dropOpen removes the batches of a revision whose end has not come.
func (s *spool) dropOpen() {
	s.mu.Lock()
	defer s.mu.Unlock()
	whole := s.whole()
	for _, b := range s.batches[whole:] {
		s.release(b)
	}
	s.batches = s.batches[:whole]
}

func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.batches {
		s.release(b)
	}
	s.batches = nil
}

func (s *spool) release(b *batch) {
	if b.records = nil; b.file == nil {
		s.memory -= b.size
		return
	}
	if b.file.batches--; b.file.batches == 0 {
		if s.disk -= b.file.size; s.writing == b.file {
			s.writing = nil
		}
		_ = b.file.Close() // nothing in the file is needed
	}
}
