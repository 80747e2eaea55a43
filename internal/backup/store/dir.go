package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// partialPrefix begins the name of a file that is still being written. A number, a hyphen and the final name follow.
const partialPrefix = ".partial-"

// Dir returns a Store that keeps each object as a file under a directory. Only the owner can read the files. The
// first Put creates the directory.
func Dir(path string) Store { return dir(filepath.Clean(path)) }

type dir string

func (d dir) URL(name string) string { return filepath.Join(string(d), filepath.FromSlash(name)) }

func (dir) Close() {}

func (d dir) Put(ctx context.Context, name string, content io.Reader) error {
	if err := cmp.Or(checkObjectName(name), ctx.Err()); err != nil {
		return err
	}
	final := d.URL(name)
	partial, err := createPartial(final)
	if err != nil {
		return withoutPath("write", final, err)
	}
	err = cmp.Or(fsutil.Fill(partial, untilDone{ctx, content}), partial.Close())
	if err == nil {
		err = publish(partial.Name(), final)
	}
	_ = os.Remove(partial.Name()) // if this fails, Purge removes the file
	if errors.Is(err, fs.ErrExist) {
		return fail(ErrExists, "%s exists already, and is left as it is", final)
	} else if err != nil {
		d.removeEmptyFolders(name)
		if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == partial.Name() {
			return withoutPath("write", final, err)
		}
		return err
	}
	return fsutil.Sync(filepath.Dir(final))
}

// withoutPath names the final file in an error, because a partial file's name differs on each attempt.
func withoutPath(verb, final string, err error) error {
	return &fs.PathError{Op: verb, Path: final, Err: cmp.Or(errors.Unwrap(err), err)}
}

// createPartial creates the file that will become final. It tries again if a Delete removes an empty folder at the
// same moment.
func createPartial(final string) (file *os.File, err error) {
	for range 10 {
		if err = makeFolder(filepath.Dir(final)); err == nil {
			file, err = os.CreateTemp(filepath.Dir(final), partialPrefix+"*-"+filepath.Base(final))
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, err
}

// makeFolder is os.MkdirAll, but each new directory survives a power loss.
func makeFolder(folder string) error {
	parent := filepath.Dir(folder)
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) || parent == folder {
		return err
	}
	if err := makeFolder(parent); err != nil {
		return err
	}
	if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsutil.Sync(parent)
}

// publish gives a file its final name, unless that name is taken. Only a hard link can do that atomically.
func publish(partial, final string) error {
	err := os.Link(partial, final)
	if !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EPERM) {
		return err
	}
	// The file system has no hard links.
	if _, err := os.Lstat(final); err == nil {
		return fs.ErrExist
	}
	return os.Rename(partial, final)
}

func (d dir) Stat(ctx context.Context, name string) (Entry, error) {
	if err := cmp.Or(checkName(name), ctx.Err()); err != nil {
		return Entry{}, err
	}
	info, err := os.Stat(d.URL(name))
	switch {
	case name != "" && errors.Is(err, syscall.ENOTDIR) && d.isFile():
		// The directory is out of reach, which does not show that its objects are gone.
		return Entry{}, &fs.PathError{Op: "open", Path: string(d), Err: syscall.ENOTDIR}
	case isAbsent(err):
		return Entry{}, fail(ErrNotFound, "%s does not exist", d.URL(name))
	case err != nil:
		return Entry{}, err
	case !info.Mode().IsRegular():
		return Entry{}, fail(ErrNotFound, "%s is not a file", d.URL(name))
	}
	return Entry{Name: name, Size: info.Size()}, nil
}

func (d dir) isFile() bool {
	info, err := os.Stat(string(d))
	return err == nil && !info.IsDir()
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (d dir) Get(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	if _, err := d.Stat(ctx, name); err != nil {
		return nil, err
	}
	file, err := os.Open(d.URL(name))
	if isAbsent(err) {
		return nil, fail(ErrNotFound, "%s does not exist", d.URL(name))
	} else if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{untilDone{ctx, file}, file}, nil
}

func (d dir) List(ctx context.Context, folder string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		entries, err := d.entries(ctx, strings.TrimSuffix(folder, "/"))
		if err != nil {
			yield(Entry{}, err)
		}
		for _, entry := range entries {
			if !yield(entry, nil) {
				return
			}
		}
	}
}

func (d dir) entries(ctx context.Context, folder string) (entries []Entry, err error) {
	if err := cmp.Or(checkName(folder), ctx.Err()); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(d.URL(folder))
	if err != nil && (!isAbsent(err) || (folder != "" && d.isFile())) {
		return nil, err
	}
	for _, file := range files {
		name := path.Join(folder, file.Name())
		switch info, err := os.Stat(d.URL(name)); {
		case isAbsent(err) || strings.HasPrefix(file.Name(), partialPrefix):
		case err != nil:
			return nil, err
		case info.IsDir():
			entries = append(entries, Entry{Name: name, IsFolder: true})
		case info.Mode().IsRegular():
			entries = append(entries, Entry{Name: name, Size: info.Size()})
		}
	}
	slices.SortFunc(entries, compareEntries)
	return entries, nil
}

func (d dir) Delete(ctx context.Context, name string) error {
	if err := checkObjectName(name); err != nil {
		return err
	}
	if _, err := d.Stat(ctx, name); errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return d.remove(name)
}

func (d dir) remove(name string) error {
	if err := os.Remove(d.URL(name)); err != nil && !isAbsent(err) {
		return err
	}
	d.removeEmptyFolders(name)
	return nil
}

// removeEmptyFolders removes the empty folders above a name, because a bucket's folder ends with its last object.
func (d dir) removeEmptyFolders(name string) {
	for folder := path.Dir(name); folder != "." && syscall.Rmdir(d.URL(folder)) == nil; {
		folder = path.Dir(folder)
	}
}

func (d dir) Purge(ctx context.Context, folder string, expired func(name string) bool) error {
	folder = strings.TrimSuffix(folder, "/")
	if err := checkName(folder); err != nil {
		return err
	}
	return fs.WalkDir(os.DirFS(string(d)), cmp.Or(folder, "."), func(name string, file fs.DirEntry, err error) error {
		if isAbsent(err) {
			return nil
		} else if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		numbered, isPartial := strings.CutPrefix(file.Name(), partialPrefix)
		_, final, _ := strings.Cut(numbered, "-")
		if !isPartial || final == "" || !file.Type().IsRegular() || !expired(path.Join(path.Dir(name), final)) {
			return nil
		}
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > AbandonedAfter {
			return d.remove(name)
		}
		return nil
	})
}
