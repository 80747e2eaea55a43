// Package store reads and writes objects under one prefix, in S3, Google Cloud Storage, Azure or a directory.
//
// Everything is streamed, so memory use does not grow with an object. Errors are suitable for a plan's status:
// they are the same on every attempt, name the fix, and hold no credentials.
package store

import (
	"context"
	"errors"
	"io"
	"iter"
)

// These errors are wrapped by a Store's errors.
var (
	ErrNotFound = errors.New("the object does not exist")
	ErrExists   = errors.New("the object exists already")
	// ErrLocked means that the store still protects an object, so a later deletion may succeed.
	ErrLocked = errors.New("the object is locked")
)

// Store holds objects under one prefix. A name is relative to the prefix, and has slashes between its parts.
// A Store is safe for concurrent use.
type Store interface {
	// Put writes a new object. The object appears only once it is whole, and not at all if content fails. Put
	// returns ErrExists instead of overwriting an object.
	Put(ctx context.Context, name string, content io.Reader) error
	// Get reads an object from an offset on. A read that breaks off is resumed.
	Get(ctx context.Context, name string, offset int64) (io.ReadCloser, error)
	// List yields the objects and the folders directly in a folder, in the order of their names. The folder "" is
	// the prefix itself. A folder that does not exist is empty.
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
