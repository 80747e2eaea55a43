package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// Point says what to restore. At most one field is set. The zero Point is the newest.
type Point struct {
	// Time means the latest revision that the worker had seen by then.
	Time     time.Time
	Revision int64
}

func (p Point) isNewest() bool { return p.Revision == 0 && p.Time.IsZero() }

func (p Point) String() string {
	switch {
	case p.isNewest():
		return "the newest point"
	case p.Revision != 0:
		return fmt.Sprintf("revision %d", p.Revision)
	default:
		return backup.FormatTime(p.Time)
	}
}

// Result says what has been restored or checked.
type Result struct {
	// ClusterID and Time are empty for a file that somebody else has named.
	ClusterID string    `json:"clusterID"`
	Revision  int64     `json:"revision"`
	Time      time.Time `json:"time,omitzero"`
	// Bytes is the size of the file that was written.
	Bytes int64 `json:"bytes"`
	// Snapshot is the URL or the path of the snapshot, and Segments counts the segments that were read after it.
	Snapshot string `json:"snapshot"`
	Segments int    `json:"segments"`
	// Base is the point of the snapshot, if the export has followed a history. Otherwise it is zero.
	Base backup.Point `json:"-"`
	// Hash is the newest recorded hash of the source that the file can be checked against, or nil.
	Hash *backup.Hash `json:"-"`
	// Damaged has a message for each object that could not be used, although the point was reached without it.
	Damaged []string `json:"damaged,omitempty"`
	// Notes are for a person. They include Damaged.
	Notes []string `json:"notes,omitempty"`
}

// InHistory reports whether the point is from a history, and not from a snapshot by itself.
func (r Result) InHistory() bool { return r.Base.Revision > 0 }

// Export writes a point as a snapshot file that only its owner can read, with no bump of the revision. The file
// appears only once it is whole. If the point cannot be restored, the error is an *Unreachable.
func (s *Source) Export(ctx context.Context, at Point, file string) (Result, error) {
	if at.Revision < 0 || (at.Revision > 0 && !at.Time.IsZero()) {
		return Result{}, errors.New("a point is either a time or a positive revision; give only one")
	}
	if err := s.mayWrite(file); err != nil {
		return Result{}, err
	}
	dir := WorkDir(file)
	unlock, err := fsutil.LockDir(dir)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	defer func() { _ = os.RemoveAll(dir) }()
	work := filepath.Join(dir, "work")
	if err := cmp.Or(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return Result{}, err
	}

	out := filepath.Join(work, "snapshot.db")
	result, err := s.restore(ctx, at, mode{out: out})
	if err != nil {
		return Result{}, err
	}
	info, err := os.Stat(out)
	if err := cmp.Or(err, s.mayWrite(file), ctx.Err()); err != nil {
		return Result{}, err
	}
	if err := os.Rename(out, file); err != nil {
		return Result{}, err
	}
	result.Bytes = info.Size()
	return result, fsutil.Sync(filepath.Dir(file))
}

// WorkDir returns the directory in which Export prepares a file. The name is fixed, so that an export clears what a
// killed one has left.
func WorkDir(file string) string {
	return filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+".partial")
}

func (s *Source) mayWrite(file string) error {
	if info, err := os.Stat(filepath.Dir(file)); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a directory that can be reached; create it, or give another file", filepath.Dir(file))
	}
	switch info, err := os.Lstat(file); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !s.options.Overwrite || !info.Mode().IsRegular():
		return fmt.Errorf("%s exists already, and is left as it is; remove it, or give another file", file)
	}
	return nil
}

// CheckDigests checks that every object of the newest point is whole, has its own name, and continues the one
// before. It needs no key, and writes nothing.
func (s *Source) CheckDigests(ctx context.Context) (Result, error) {
	return s.restore(ctx, Point{}, mode{digestsOnly: true})
}

// mode says what is done with a chain. With the zero mode, it is read in full, and nothing is written.
type mode struct {
	out         string
	digestsOnly bool
}

func (s *Source) restore(ctx context.Context, at Point, how mode) (result Result, err error) {
	if s.one != nil {
		return s.exportOne(ctx, at, how.out)
	}
	if several, err := s.severalClusters(ctx); err != nil {
		return result, err
	} else if several != "" {
		return result, errors.New(several)
	}
	s.preferCluster(at)
	if err := s.await(ctx, at.Time); err != nil {
		return result, err
	}
	search := &search{Source: s, at: at, how: how, intact: map[string]intact{}}
	result, err = search.run(ctx)
	result.Notes = slices.Concat(s.notes, result.Damaged, result.Notes)
	return result, err
}

func (s *Source) exportOne(ctx context.Context, at Point, out string) (Result, error) {
	result, err := s.exportPlain(ctx, backup.Object{Size: s.one.Size}, out)
	if backup.IsFault(err) {
		return Result{}, fmt.Errorf("%s %w", s.url(), err)
	} else if err != nil {
		return Result{}, err
	}
	if !at.isNewest() && at.Revision != result.Revision && (at.Time.IsZero() || !at.Time.Equal(result.Time)) {
		cause := fmt.Sprintf("%s is one snapshot, which holds only revision %d", s.url(), result.Revision)
		return Result{}, &Unreachable{
			Nearest: []backup.Point{{Revision: result.Revision, Time: result.Time}}, Cause: cause,
			message: fmt.Sprintf("cannot restore %s: %s; ask for no point, or give the folder of the backups", at, cause),
		}
	}
	return result, nil
}
