package backup

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"runtime/debug"
	"time"

	"filippo.io/age"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// Snapshot is a snapshot on disk that is ready to be uploaded.
type Snapshot struct {
	// Object has its Size once the snapshot has been written.
	Object Object
	// Position is where the first segment begins, if this is the history's first snapshot. The stream of segments
	// takes no notice of later snapshots.
	Position Position
	// Origin may be set before the snapshot is written.
	Origin Origin

	writer Writer
	file   *io.SectionReader
}

// Snapshot reads the revision of a snapshot that etcd has sent. The file may be unlinked, and must stay open until
// the upload has ended. taken is a time at which etcd had begun to send. In a history with segments, it must not be
// before the time that the last Position had then.
func (w Writer) Snapshot(file *os.File, taken time.Time) (*Snapshot, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	revision, compaction, err := source.Revisions(file, info.Size())
	if err != nil {
		return nil, err
	}
	at := Position{Point: Point{revision, Later(roundUp(taken), w.History.Began)}}
	// A compaction may have removed some of the rows of its own revision.
	if revision > max(compaction, 1) {
		if at.Mark, err = markOf(file, revision, w.Key); err != nil {
			return nil, err
		}
	}
	o := Object{IsSnapshot: true, From: at.Point, To: at.Point}
	o.Name = path.Join(w.History.Folder, o.inHistory())
	return &Snapshot{Object: o, Position: at, writer: w, file: io.NewSectionReader(file, 0, info.Size())}, nil
}

// markOf returns the mark of a database's last revision.
func markOf(file *os.File, revision int64, key []byte) (mark Mark, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = snapshot.ErrCorrupt
		}
	}()
	// bbolt closes the file that it is given.
	db, err := bbolt.Open(file.Name(), 0, &bbolt.Options{ReadOnly: true, OpenFile: func(name string, _ int, _ os.FileMode) (*os.File, error) {
		copied, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		return os.NewFile(uintptr(copied), name), err
	}})
	if err != nil {
		return mark, fmt.Errorf("cannot open the snapshot: %w", err)
	}
	defer func() { _ = db.Close() }()
	marker := NewMarker(key)
	err = db.View(func(tx *bbolt.Tx) error {
		rows, prefix := tx.Bucket([]byte("key")).Cursor(), be.AppendUint64(nil, uint64(revision))
		for name, row := rows.Seek(prefix); bytes.HasPrefix(name, prefix); name, row = rows.Next() {
			if len(name) > len(RowName(nil, 0, 0, Put)) {
				marker.addRow(Delete, row)
			} else {
				marker.addRow(Put, row)
			}
		}
		return nil
	})
	return marker.Sum(), err
}

// RowName appends the name under which etcd's database holds an event. index counts the events of the revision.
func RowName(to []byte, revision, index int64, kind Kind) []byte {
	to = be.AppendUint64(append(be.AppendUint64(to, uint64(revision)), '_'), uint64(index))
	if kind == Delete {
		to = append(to, 't')
	}
	return to
}

// Write streams the object. It fails before the object's end if the snapshot does not match etcd's digest.
func (s *Snapshot) Write(to io.Writer) error {
	e, err := s.writer.begin(to, header{Bytes: s.file.Size(), Origin: s.Origin, Mark: s.Position.Mark})
	if err != nil {
		return err
	}
	if _, err := io.Copy(writerFunc(e.Write), snapshot.NewVerifier(io.NewSectionReader(s.file, 0, s.file.Size()))); err != nil {
		return err
	}
	o, err := e.end(s.Object, s.Position)
	s.Object.Size = o.Size
	return err
}

// Put writes the object into a store, with no second copy on disk. It may be called again after a failure. The
// function Check reads the object back.
func (s *Snapshot) Put(ctx context.Context, to store.Store) error {
	reader, writer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		writer.CloseWithError(s.Write(writer))
	}()
	err := to.Put(ctx, s.Object.Name, reader)
	_ = reader.Close() // it ends the writer, and never fails
	<-done
	return err
}

// Snapshot calls read with the snapshot as etcd sent it, and returns the snapshot's position.
func (r *Reader) Snapshot(identities []age.Identity, read func(plain io.Reader) error) (Position, error) {
	return r.unpack(identities, func(plain io.Reader) error {
		if r.head.Bytes == 0 {
			return Fault("holds only changes; give the folder of its history")
		}
		return read(plain)
	})
}
