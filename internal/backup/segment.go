package backup

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"filippo.io/age"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Kind is the first byte of a record. Four bytes with the size of the record's data follow, and then the data.
type Kind byte

// These are the kinds of records. A revision is a Begin, its events, and an End.
const (
	// Begin has the revision, and the time at which the worker saw it, in milliseconds since 1970.
	Begin Kind = 'R'
	// Put and Delete have the value of the event's row in etcd's database.
	Put    Kind = 'P'
	Delete Kind = 'D'
	// End has the revision's mark.
	End Kind = 'E'
	// Lease has a lease's ID, and its TTL in seconds. A TTL of 0 is unknown.
	Lease Kind = 'L'
	// SourceHash has a Hash in JSON.
	SourceHash Kind = 'H'
)

const headSize = 5

var be = binary.BigEndian

func appendHead(to []byte, kind Kind, size int) []byte {
	return be.AppendUint32(append(to, byte(kind)), uint32(size))
}

// HashKind says how a Hash was computed. A reader ignores a kind that it does not know.
type HashKind string

// These are the kinds of hashes.
const (
	// HashKV is the result of etcd's call of that name.
	HashKV HashKind = "hashKV"
	// HashPages is a checksum of the keys at the revision, which were read a page at a time.
	HashPages HashKind = "pages"
)

// Hash is what the source cluster held at a revision. It proves that a restore has the same data.
type Hash struct {
	Kind     HashKind `json:"kind"`
	Revision int64    `json:"revision"`
	// Compaction is the compaction revision that HashKV has reported.
	Compaction int64  `json:"compaction,omitempty"`
	Sum        uint32 `json:"sum"`
}

// SegmentWriter streams one segment. Its memory grows only with the number of leases. After an error, the segment
// must be discarded. A segment with no events is a heartbeat, which moves the restorable time on.
type SegmentWriter struct {
	envelope *envelope
	marker   *Marker
	from     Point
	// at is the last revision that has ended. Its time is that of the open revision, if there is one.
	at   Position
	open bool
	// ttls has every lease that the segment uses.
	ttls  map[int64]int64
	bytes int64
	err   error
}

// Segment begins the segment that follows a position. The position is that of the history's first snapshot, of the
// previous segment, or of Resume. The segment's name is known only at its end, so to is a buffer or a spool file.
func (w Writer) Segment(to io.Writer, after Position) (*SegmentWriter, error) {
	e, err := w.begin(to, header{Mark: after.Mark, Link: after.Link})
	if err != nil {
		return nil, err
	}
	return &SegmentWriter{envelope: e, marker: NewMarker(w.Key), from: after.Point, at: after, ttls: map[int64]int64{}}, nil
}

// Event adds an event of the open revision, or the first event of the next revision. Any other revision is an
// error. seen is when the worker received the event. A time that is earlier than the history's last is raised.
func (s *SegmentWriter) Event(event *mvccpb.Event, seen time.Time) error {
	revision := event.GetKv().GetModRevision()
	if s.open && revision != s.at.Revision+1 {
		s.endRevision()
	}
	if s.err == nil && revision != s.at.Revision+1 {
		s.err = fmt.Errorf("revision %d cannot follow revision %d in a backup", revision, s.at.Revision)
	}
	if !s.open {
		// The previous segment has said that nothing else was seen by its last time.
		s.open, s.at.Time = true, Later(roundUp(seen), Later(s.at.Time, s.from.Time.Add(tick)))
		s.numbers(Begin, revision, s.at.Time.UnixMilli())
	}
	if s.err == nil {
		s.err = s.marker.Add(event)
	}
	s.write(s.marker.record)
	if id := event.GetKv().GetLease(); id != 0 && event.GetType() == mvccpb.PUT {
		s.Lease(id, 0)
	}
	return s.err
}

// Lease records the TTL with which a lease was granted, in seconds. A TTL that is not positive is unknown, as for a
// lease that had expired when the worker asked. It does not replace a known TTL.
func (s *SegmentWriter) Lease(id, ttl int64) {
	if ttl <= 0 {
		ttl = s.ttls[id]
	}
	s.ttls[id] = ttl
}

// UnknownLeases returns the leases that the segment uses, and whose TTL it has not been told. A restore gives such
// a lease the TTL that it knows from earlier, or else a short one.
func (s *SegmentWriter) UnknownLeases() (ids []int64) {
	for id, ttl := range s.ttls {
		if ttl == 0 {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Hash records a hash of the source. Its revision may be in an earlier segment, or in a later one.
func (s *SegmentWriter) Hash(hash Hash) error {
	data, _ := json.Marshal(hash) // its fields cannot fail
	s.record(SourceHash, data)
	return s.err
}

// Bytes returns the size of the records so far, before compression.
func (s *SegmentWriter) Bytes() int64 { return s.bytes }

// Close ends the segment. The caller must have added every event of its last revision, and every revision that it
// had seen by until. Close returns the object, with the name to store it under, and the start of the next segment.
func (s *SegmentWriter) Close(until time.Time) (Object, Position, error) {
	if s.open {
		s.endRevision()
	}
	for _, id := range slices.Sorted(maps.Keys(s.ttls)) {
		s.numbers(Lease, id, s.ttls[id])
	}
	if s.err != nil {
		return Object{}, Position{}, s.err
	}
	s.err = errors.New("the segment is closed")
	s.at.Time = Later(until.Truncate(tick).UTC(), Later(s.at.Time, s.from.Time.Add(tick)))
	o, err := s.envelope.end(Object{From: s.from, To: s.at.Point}, s.at)
	return o, s.at, err
}

func (s *SegmentWriter) endRevision() {
	s.open, s.at = false, s.at.next(s.marker.Sum())
	s.record(End, s.at.Mark[:])
}

func (s *SegmentWriter) numbers(kind Kind, a, b int64) {
	s.record(kind, be.AppendUint64(be.AppendUint64(make([]byte, 0, 16), uint64(a)), uint64(b)))
}

func (s *SegmentWriter) record(kind Kind, data []byte) {
	s.write(append(appendHead(make([]byte, 0, headSize+len(data)), kind, len(data)), data...))
}

func (s *SegmentWriter) write(data []byte) {
	if s.bytes += int64(len(data)); s.err == nil {
		_, s.err = s.envelope.Write(data)
	}
}

// Record is one record of a segment.
type Record struct {
	Kind Kind
	// At is the revision that a Begin, an event or an End belongs to. Its Mark and Link are valid only in an End.
	At Position
	// Row is the data of a Put or a Delete. It is valid only until the next record.
	Row          []byte
	LeaseID, TTL int64
	Hash         Hash
}

// Segment calls visit for each record of a segment, and returns the position at which the segment ends. It checks
// that the revisions are whole, in order, and those of the object's name.
func (r *Reader) Segment(identities []age.Identity, visit func(*Record) error) (Position, error) {
	records := recordReader{ended: r.Start(), last: r.object.To}
	end, err := r.unpack(identities, func(plain io.Reader) error {
		for records.stream = bufio.NewReaderSize(plain, 16<<10); ; {
			if _, err := records.stream.Peek(1); errors.Is(err, io.EOF) {
				return nil
			}
			if !records.next() {
				return ErrMalformed
			}
			if err := visit(&records.Record); err != nil {
				return err
			}
		}
	})
	if got := records.ended; err == nil && (records.open || got.Revision != end.Revision || got.Mark != end.Mark || got.Link != end.Link) {
		err = ErrMalformed
	}
	return end, err
}

type recordReader struct {
	Record
	stream *bufio.Reader
	// ended is the last revision that has ended, and last is the end of the segment.
	ended Position
	last  Point
	open  bool
}

// next reads a record, and reports whether it is valid.
func (r *recordReader) next() bool {
	head, err := r.stream.Peek(headSize)
	if err != nil {
		return false
	}
	r.Kind = Kind(head[0])
	size := int(be.Uint32(head[1:]))
	_, _ = r.stream.Discard(headSize) // the bytes are in the buffer
	// The buffer grows as data arrives, since the size may be damaged.
	for r.Row = r.Row[:0]; len(r.Row) < size; {
		have, more := len(r.Row), min(size-len(r.Row), 1<<20)
		r.Row = slices.Grow(r.Row, more)[:have+more]
		if _, err := io.ReadFull(r.stream, r.Row[have:]); err != nil {
			return false
		}
	}

	switch data := r.Row; {
	case r.Kind == Begin && size == 16 && !r.open:
		r.open, r.At = true, Position{Point: Point{int64(be.Uint64(data)), time.UnixMilli(int64(be.Uint64(data[8:]))).UTC()}}
		return r.At.Revision == r.ended.Revision+1 && r.At.Revision <= r.last.Revision && !r.At.Time.Before(r.ended.Time) && !r.At.Time.After(r.last.Time)
	case r.Kind == End && size == len(Mark{}) && r.open:
		r.ended.Time = r.At.Time
		r.open, r.ended = false, r.ended.next(Mark(data))
		r.At = r.ended
		return true
	case r.Kind == Lease && size == 16:
		r.LeaseID, r.TTL = int64(be.Uint64(data)), int64(be.Uint64(data[8:]))
		return true
	case r.Kind == SourceHash:
		r.Hash = Hash{}
		return json.Unmarshal(data, &r.Hash) == nil
	default:
		return (r.Kind == Put || r.Kind == Delete) && r.open
	}
}
