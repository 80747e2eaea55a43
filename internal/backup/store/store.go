// Package store reads and writes objects under one prefix, in S3, Google Cloud Storage, Azure or a directory.
//
// Everything is streamed, so memory use does not grow with an object. Errors are suitable for a plan's status:
// they are the same on every attempt, name the fix, and hold no credentials.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// AbandonedAfter is the age at which an unfinished upload counts as abandoned. It is longer than a Job may run.
const AbandonedAfter = 3 * time.Hour

// These errors are wrapped by a Store's errors.
var (
	ErrNotFound = errors.New("the object does not exist")
	ErrExists   = errors.New("the object exists already")
	// ErrLocked means that the store still protects an object, so a later deletion may succeed.
	ErrLocked = errors.New("the object is locked")
	// ErrForbidden means that the credentials are valid, but lack a permission.
	ErrForbidden = errors.New("the credentials may not")
)

// Store holds objects under one prefix. A name is relative to the prefix, and has slashes between its parts.
// The name "" is the prefix itself, which Get and Stat can read if the source names one object.
// A Store is safe for concurrent use.
type Store interface {
	// Put writes a new object. The object appears only once it is whole, and not at all if content fails. Put
	// returns ErrExists instead of overwriting an object.
	Put(ctx context.Context, name string, content io.Reader) error
	// Get reads an object from an offset on. A read that breaks off is resumed.
	Get(ctx context.Context, name string, offset int64) (io.ReadCloser, error)
	// Stat returns an object's entry. A folder is not an object, so it gives ErrNotFound.
	Stat(ctx context.Context, name string) (Entry, error)
	// List yields the objects and the folders directly in a folder, in the order of their names. A folder sorts as
	// if its name ended in a slash. The folder "" is the prefix itself. A folder that does not exist is empty.
	// Some stores still list a folder whose objects have all been deleted.
	List(ctx context.Context, folder string) iter.Seq2[Entry, error]
	// Delete deletes an object. In a bucket with versioning, the data stays until Purge. An object that does not
	// exist is no error.
	Delete(ctx context.Context, name string) error
	// Purge frees what List does not show in a folder and below it: the versions of deleted objects, and the
	// parts of uploads that were abandoned hours ago. It touches only the names for which expired returns true, and
	// skips whatever is still locked.
	Purge(ctx context.Context, folder string, expired func(name string) bool) error
	// URL returns the URL, or the path, of an object or a folder. It holds no credentials.
	URL(name string) string
	// Close releases the Store.
	Close()
}

// Entry is an object or a folder.
type Entry struct {
	// Name is relative to the Store's prefix. A folder's name has no slash at its end.
	Name     string
	Size     int64
	IsFolder bool
}

// Credentials say how a Store reaches its bucket. A directory needs none.
type Credentials struct {
	// Secret is the data of the bucket's Secret.
	Secret map[string]string
	// Ambient lets the Store use the environment's variables, files and cloud identity if Secret has no keys. It is
	// for a person's own machine, and for a pod with the ServiceAccount that a plan names.
	Ambient bool
}

// IsURL reports whether a source is meant as a URL, and not as a path.
func IsURL(source string) bool { return strings.Contains(source, "://") }

// Open returns the Store at a bucket's URL or at a directory's path. It makes no request to the store.
func Open(ctx context.Context, source string, credentials Credentials) (Store, error) {
	if source == "" {
		return nil, errors.New("no store is named; give a bucket's URL or a directory")
	}
	if !IsURL(source) {
		return Dir(source), nil
	}
	at, err := bucketurl.ParseSource(source)
	if err != nil {
		return nil, fmt.Errorf("the URL %w", err)
	}
	bucket, err := OpenBucket(ctx, at, credentials)
	if err != nil {
		return nil, err
	}
	return bucket, nil
}

// checkName rejects a name that would lead out of the prefix, or that names no single object or folder.
func checkName(name string) error {
	if name != "" && (name == "." || !fs.ValidPath(name)) {
		return fmt.Errorf("%q is not a name under the store's prefix", name)
	}
	return nil
}

// checkObjectName is checkName for a change, which must not touch the prefix itself.
func checkObjectName(name string) error {
	if name == "" {
		return errors.New("an object needs a name")
	}
	return checkName(name)
}

// compareEntries orders entries as the keys in a bucket are ordered.
func compareEntries(a, b Entry) int {
	key := func(e Entry) string {
		if e.IsFolder {
			return e.Name + "/"
		}
		return e.Name
	}
	return strings.Compare(key(a), key(b))
}

// failure is an error whose message is final, and which counts as its kind for errors.Is.
type failure struct {
	kind    error
	message string
}

func fail(kind error, format string, arguments ...any) error {
	return &failure{kind, fmt.Sprintf(format, arguments...)}
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.kind }

// untilDone is a reader that fails once its context has ended.
type untilDone struct {
	ctx context.Context
	io.Reader
}

func (u untilDone) Read(buffer []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.Reader.Read(buffer)
}
