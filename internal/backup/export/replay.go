package export

import (
	"cmp"
	"context"
	"fmt"

	"io"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// intact is what is remembered of a snapshot that has been read to its end.
type intact struct {
	history string
	at      backup.Position
}

// replay reads a chain of a history. After an unusable segment it reads on as far as it can, but writes no more, so
// that one pass finds all the faults.
func (s *search) replay(ctx context.Context, h backup.History, c *chain, how mode) (Result, error) {
	r := &replayer{goal: c.goal}
	var out *output
	if how.out != "" {
		var err error
		if out, err = createOutput(how.out); err != nil {
			return Result{}, err
		}
		defer func() {
			r.db.abandon()
			_ = out.close() // after a success it is closed already
		}()
	}
	base, err := s.readSnapshot(ctx, h, c, how, out)
	if backup.IsFault(err) {
		s.faults.add(c.snapshot, s.store.URL(c.snapshot.Name), err)
		return Result{}, errFaults
	} else if err != nil {
		return Result{}, err
	}
	if h.Name == "" {
		h, _ = backup.ParseHistory(base.history)
	}
	r.applied, r.line = base.at.Point, line{first: base.at.Revision, marks: []marks{{mark: base.at.Mark}}}
	if how.out != "" {
		if r.db, err = openDatabase(how.out); err != nil {
			return Result{}, err
		}
	}

	var failure error
	for o := range s.fetchAhead(ctx, c.segments) {
		if o.From.Revision > r.line.last() {
			break // a fault has left a gap
		}
		r.line.forgetBefore(o.From.Revision)
		known := len(r.line.marks)
		err := s.read(ctx, h, o, func(reader *backup.Reader) error { return r.segment(reader, s.options, how) })
		if backup.IsFault(err) {
			s.faults.add(o.Object, s.store.URL(o.Name), err)
			r.db.abandon()
			r.db, r.line.marks, failure = nil, r.line.marks[:known], errFaults
		} else if err != nil {
			return Result{}, err
		}
	}
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	if failure != nil {
		return Result{}, failure
	}

	result := Result{ClusterID: h.ClusterID, Revision: r.applied.Revision, Time: backup.Later(r.applied.Time, c.goal.Time), Snapshot: s.store.URL(c.snapshot.Name), Segments: len(c.segments)}
	result.Base = c.snapshot.To
	if since := c.silentSince(r.applied.Time); !since.IsZero() {
		result.Notes = append(result.Notes, fmt.Sprintf("the backup worker recorded nothing from %s until %s, so any write in between is not restored; "+
			"it may have been away, or its clock may have jumped", backup.FormatTime(since), backup.FormatTime(c.goal.Time)))
	}
	if how.digestsOnly {
		result.Revision = c.goal.Revision
	}
	if r.db == nil {
		return result, nil
	}
	result.Hash = newestHash(r.hashes, result.Revision, r.db.compaction)
	return result, cmp.Or(r.db.finish(ctx), out.close())
}

func (s *search) readSnapshot(ctx context.Context, h backup.History, c *chain, how mode, out *output) (base intact, err error) {
	if base, known := s.intact[c.snapshot.Name]; known && how.out == "" {
		return base, nil
	}
	err = s.read(ctx, h, fetched{Object: c.snapshot}, func(r *backup.Reader) (err error) {
		if base.history = r.History(); how.digestsOnly {
			base.at, err = r.Check()
			return err
		}
		base.at, err = r.Snapshot(s.options.Identities, func(plain io.Reader) error {
			if how.out == "" {
				_, err := io.Copy(io.Discard, plain)
				return err
			}
			// The changes take at least their stored size. The room is checked again as they are written.
			size := r.Bytes()
			for _, o := range c.segments {
				size += o.Size
			}
			if err := needRoom(filepath.Dir(how.out), size); err != nil {
				_, damage := r.Check() // the size itself may be damaged
				return cmp.Or(damage, err)
			}
			return out.fill(plain)
		})
		return err
	})
	if err == nil {
		s.intact[c.snapshot.Name] = base
	}
	return base, err
}

// newestHash returns the newest hash that a database can be compared with, given its compaction, or nil.
func newestHash(hashes []backup.Hash, revision, compaction int64) (newest *backup.Hash) {
	for _, hash := range hashes {
		isComparable := hash.Kind == backup.HashPages || (hash.Kind == backup.HashKV && max(hash.Compaction, 0) >= compaction)
		if isComparable && hash.Revision <= revision && hash.Revision >= compaction && (newest == nil || hash.Revision >= newest.Revision) {
			newest = &hash
		}
	}
	return newest
}

// replayer applies the segments of a chain.
type replayer struct {
	goal goal
	// db is nil if nothing is written.
	db      *database
	applied backup.Point
	line    line
	hashes  []backup.Hash
}

func (r *replayer) segment(reader *backup.Reader, options Options, how mode) error {
	if !r.line.take(reader.Start()) {
		_, err := reader.Check()
		return cmp.Or[error](err, backup.ErrDiverged)
	}
	if how.digestsOnly {
		end, err := reader.Check()
		if err == nil && !r.line.take(end) {
			err = backup.ErrDiverged
		}
		return err
	}

	// index counts the events of the revision, or is negative if the revision is not applied.
	index, leases, ttls := int64(-1), map[int64]bool{}, map[int64]int64{}
	_, err := reader.Segment(options.Identities, func(record *backup.Record) error {
		switch record.Kind {
		case backup.Begin:
			if index = -1; record.At.Revision == r.applied.Revision+1 && r.goal.wants(record.At.Point) {
				index, r.applied = 0, record.At.Point
			}
		case backup.Put, backup.Delete:
			if index < 0 || r.db == nil {
				return nil
			}
			if lease := leaseOf(record.Row); lease != 0 {
				leases[lease] = true
			}
			index++
			return r.db.addRow(record.At.Revision, index-1, record.Kind, record.Row)
		case backup.End:
			if !r.line.take(record.At) {
				return backup.ErrDiverged
			}
		case backup.Lease:
			ttls[record.LeaseID] = record.TTL
		case backup.SourceHash:
			r.hashes = append(r.hashes, record.Hash)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for id := range leases {
		r.db.addLease(id, ttls[id])
	}
	return nil
}

// leaseOf returns the lease of a marshalled KeyValue, without copying its value.
func leaseOf(row []byte) int64 {
	const leaseField = 6
	for len(row) > 0 {
		field, kind, size := protowire.ConsumeField(row)
		if size < 0 {
			break
		}
		if field == leaseField && kind == protowire.VarintType {
			lease, _ := protowire.ConsumeVarint(row[protowire.SizeTag(field):])
			return int64(lease)
		}
		row = row[size:]
	}
	return 0
}

// line has the marks of the revisions that later segments may overlap, to notice a segment of another cluster.
type line struct {
	first int64
	marks []marks
}

type marks struct{ mark, link backup.Mark }

func (l *line) last() int64 { return l.first + int64(len(l.marks)) - 1 }

func (l *line) forgetBefore(revision int64) {
	if revision > l.first {
		l.first, l.marks = revision, l.marks[revision-l.first:]
	}
}

// take adds a position, and reports whether it fits what is known of its revision.
func (l *line) take(at backup.Position) bool {
	if at.Revision < l.first {
		return true
	}
	if at.Revision > l.last() {
		l.marks = append(append(l.marks, make([]marks, at.Revision-l.last()-1)...), marks{at.Mark, at.Link})
		return true
	}
	known := l.marks[at.Revision-l.first]
	return !known.mark.Contradicts(at.Mark) && !known.link.Contradicts(at.Link)
}
