package export

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	"filippo.io/age/armor"
	"golang.org/x/sync/errgroup"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// A plain snapshot is a file as etcd sends it, and not an object of a history. Those from before a version change
// and those on members' disks are plain. It may be encrypted as a whole.

const ageMagic = "age-encryption.org/"

// parsePlain parses a name that snapshot.Name has produced.
func parsePlain(name string) (clusterID string, at time.Time, ok bool) {
	return snapshot.ParseName(snapshot.PlainName(name))
}

func (s *Source) addPlain(entry store.Entry) {
	clusterID, at, ok := parsePlain(entry.Name)
	if !ok {
		return
	}
	if !slices.ContainsFunc(s.plain, func(l *backup.Listing) bool { return l.ClusterID == clusterID }) {
		s.plain = append(s.plain, &backup.Listing{History: backup.History{ClusterID: clusterID}})
	}
	// The names of one cluster ID are listed together, and in the order of their times.
	l, point := s.plain[len(s.plain)-1], backup.Point{Time: at}
	l.Snapshots = append(l.Snapshots, backup.Object{Name: entry.Name, Size: entry.Size, IsSnapshot: true, From: point, To: point})
}

func (s *Source) isPlain(l *backup.Listing) bool { return slices.Contains(s.plain, l) }

// readRevisions gives the plain snapshots their revisions, which their names lack. A snapshot that cannot be read
// keeps revision 0, and gets an entry in faults.
func (s *Source) readRevisions(ctx context.Context, faults *faults) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fetchers)
	for _, l := range s.plain {
		for i, o := range l.Snapshots {
			if o.To.Revision > 0 || faults.has(o) {
				continue
			}
			group.Go(func() error {
				revision, err := s.revisionOf(ctx, o)
				l.Snapshots[i].From.Revision, l.Snapshots[i].To.Revision = revision, revision
				if backup.IsFault(err) {
					faults.add(o, s.store.URL(o.Name), err)
					return nil
				}
				return err
			})
		}
	}
	return group.Wait()
}

// revisionOf reads a plain snapshot's revision from a few of its pages.
func (s *Source) revisionOf(ctx context.Context, o backup.Object) (revision int64, err error) {
	remote := &ranged{ctx: ctx, store: s.store, name: o.Name}
	database, size := io.ReaderAt(remote), o.Size
	if strings.HasSuffix(o.Name, snapshot.EncryptedSuffix) {
		if len(s.options.Identities) == 0 {
			return 0, backup.ErrNoIdentity
		}
		if database, size, err = age.DecryptReaderAt(remote, o.Size, s.options.Identities...); errors.As(err, new(*age.NoIdentityMatchError)) {
			return 0, backup.ErrWrongKey
		}
	}
	if err == nil && size%512 != sha256.Size {
		err = snapshot.ErrCutShort
	}
	if err == nil {
		revision, _, err = source.Revisions(database, size)
	}
	if err != nil {
		return 0, cmp.Or(remote.err, damaged(err))
	}
	return revision, nil
}

func damaged(cause error) error { return fmt.Errorf("%w: %w", backup.Fault("is damaged"), cause) }

// ranged reads parts of an object. It remembers a failure of the store, which says nothing about the object.
type ranged struct {
	ctx   context.Context
	store store.Store
	name  string
	err   error
}

func (r *ranged) ReadAt(buffer []byte, offset int64) (int, error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	stream, err := r.store.Get(r.ctx, r.name, offset)
	if err != nil {
		r.err = err
		return 0, err
	}
	defer func() { _ = stream.Close() }()
	part := &watched{Reader: stream}
	n, err := io.ReadFull(part, buffer)
	if r.err = cmp.Or(r.err, part.err); errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

// watched is a reader that remembers its failure, to tell it from a failure of its consumer.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	if !errors.Is(err, io.EOF) {
		w.err = cmp.Or(w.err, err)
	}
	return n, err
}

// readPlain checks one snapshot in any form, and returns its database. It unpacks into dir if it must. If the
// snapshot is an object of a history, the result has its cluster ID and time.
func (s *Source) readPlain(ctx context.Context, o backup.Object, dir string) (*source.Database, Result, error) {
	result := Result{Snapshot: s.store.URL(o.Name)}
	result.ClusterID, result.Time, _ = parsePlain(cmp.Or(o.Name, s.baseName()))
	file := result.Snapshot
	if o.Size > 0 || store.IsURL(file) {
		var err error
		if file, err = s.download(ctx, o, filepath.Join(dir, "downloaded"), &result); err != nil {
			return nil, result, err
		}
	}
	db, err := source.Open(file, dir)
	if snapshot.IsDamage(err) || (err != nil && o.Name != "" && !errors.As(err, new(*os.PathError))) {
		return nil, result, damaged(err)
	} else if err != nil {
		return nil, result, fmt.Errorf("%s: %w", result.Snapshot, err)
	}
	if file != result.Snapshot && file != db.Path {
		_ = os.Remove(file) // only to make room
	}
	if o.Name != "" && !db.Sealed {
		return nil, result, damaged(snapshot.ErrCutShort) // etcdplan stores every snapshot with its digest
	}
	if db.OneMeta {
		result.Notes = append(result.Notes, "one of the database's two meta pages is damaged, so it may lack its last transaction")
	}
	if db.LogFault != "" {
		result.Notes = append(result.Notes, "the member's latest writes may be missing, because "+db.LogFault)
	}
	result.Revision = max(db.Revision, 1)
	return db, result, nil
}

// download returns the path of a file with the snapshot, decrypted. That is the snapshot itself if it is a local
// file that needs no decryption.
func (s *Source) download(ctx context.Context, o backup.Object, file string, result *Result) (string, error) {
	stream, err := backup.Get(ctx, s.store, o)
	if err != nil {
		return "", err
	}
	defer func() { _ = stream.Close() }()
	remote := &watched{Reader: stream}
	content := bufio.NewReader(remote)
	begins := func(magic string) bool {
		head, _ := content.Peek(len(magic))
		return string(head) == magic
	}
	save := func(plain io.Reader, size int64) error {
		if err := needRoom(filepath.Dir(file), size); err != nil {
			return err
		}
		return fsutil.WriteFile(file, plain)
	}

	switch {
	case begins(backup.Magic):
		r, err := backup.NewReader(content, backup.History{}, backup.Object{Size: o.Size})
		if err != nil {
			return "", err
		}
		at, err := r.Snapshot(s.options.Identities, func(plain io.Reader) error { return save(plain, r.Bytes()) })
		h, _ := backup.ParseHistory(r.History())
		result.ClusterID, result.Time = h.ClusterID, at.Time
		if named, ok := h.ParseObject(s.baseName()); err == nil && ok && named.To != at.Point {
			err = backup.Fault("is renamed, since it holds " + at.String())
		}
		return file, err
	case begins(armor.Header):
		content = bufio.NewReader(armor.NewReader(content))
		fallthrough
	case begins(ageMagic):
		decrypted, err := backup.Decrypt(content, s.options.Identities)
		if err != nil && !backup.IsFault(err) {
			err = cmp.Or(remote.err, damaged(err))
		}
		if err != nil {
			return "", err
		}
		plain := &watched{Reader: decrypted}
		if err = save(plain, o.Size); plain.err != nil {
			err = cmp.Or(remote.err, damaged(plain.err))
		}
		return file, err
	case store.IsURL(result.Snapshot):
		return file, save(content, o.Size)
	default:
		return result.Snapshot, remote.err
	}
}

// exportPlain writes one snapshot as the file out. With an empty out, it only checks the snapshot.
func (s *Source) exportPlain(ctx context.Context, o backup.Object, out string) (Result, error) {
	parent := s.options.ScratchDir
	if out != "" {
		parent = filepath.Dir(out)
	}
	dir, err := os.MkdirTemp(parent, "etcdplan-snapshot-")
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	db, result, err := s.readPlain(ctx, o, dir)
	if err != nil {
		return result, err
	}
	if result.Bytes = db.Size; out == "" {
		return result, nil
	}
	if filepath.Dir(db.Path) == dir {
		err = os.Rename(db.Path, out)
	} else {
		err = copyDatabase(db, out)
	}
	if err == nil && !db.Sealed {
		err = seal(ctx, out, db.Size)
	}
	return result, err
}

func copyDatabase(db *source.Database, out string) error {
	if err := needRoom(filepath.Dir(out), db.Size); err != nil {
		return err
	}
	file, err := os.Open(db.Path)
	if err != nil {
		return err
	}
	return cmp.Or(fsutil.WriteFile(out, file), file.Close(), db.Unchanged())
}
