package store

import (
	"context"
	"io"
	"time"
)

// driver speaks one store's protocol. It never retries, and it takes whole keys. Bucket does all that the stores
// have in common.
type driver interface {
	// put writes an object in one request, unless the object exists.
	put(ctx context.Context, key string, data []byte, metadata map[string]string) error
	// begin starts an upload in parts, which also overwrites nothing.
	begin(ctx context.Context, key string, metadata map[string]string) (upload, error)
	// get reads from an offset. If tag is not empty, the object must still have that tag.
	get(ctx context.Context, key string, offset int64, tag string) (download, error)
	// stat and remove take the current version if version is empty.
	stat(ctx context.Context, key, version string) (size int64, metadata map[string]string, err error)
	remove(ctx context.Context, key, version string) error
	// list returns one page of the keys that begin with prefix, up to their next slash. A folder's key ends in the slash.
	list(ctx context.Context, prefix, page string) (keys []Entry, next string, err error)
	// versions returns one page of the versions of all keys that begin with prefix, in the order of the keys.
	versions(ctx context.Context, prefix, page string) (versions []version, next string, err error)
	// unfinished returns one page of unfinished uploads. A store that expires them on its own returns none.
	unfinished(ctx context.Context, page string) (uploads []unfinished, next string, err error)

	// rejectionIn returns the store's answer in an error, or nil if the store did not answer.
	rejectionIn(err error) *rejection
	// advise explains a rejection that only this store knows. For any other, it returns nil.
	advise(r *rejection) error
	// server names the store in messages.
	server() string
}

// upload is an upload in parts. Every part but the last has partSize bytes.
type upload interface {
	// concurrency is how many parts may be sent at once.
	concurrency() int
	// send sends a part. The first has the index 0.
	send(ctx context.Context, index int, data []byte) error
	finish(ctx context.Context, parts int) error
	abort(ctx context.Context) error
}

// download is the answer to a read.
type download struct {
	body io.ReadCloser
	// length is the body's length, or negative if it is not known.
	length int64
	// isRange is false if the body starts at the object's first byte.
	isRange bool
	tag     string
}

// version is one version of an object.
type version struct {
	key, id string
	created time.Time
	// isCurrent is true for the version that a listing shows.
	isCurrent bool
	// isMarker is true for S3's record of a deletion.
	isMarker bool
}

// unfinished is an upload whose parts take space in a bucket.
type unfinished struct {
	key string
	// began is zero if the store does not say.
	began time.Time
	upload
}

// rejection is a store's answer to a request that has failed.
type rejection struct {
	status int
	// code and text come from the server, so a message must not quote them unchecked.
	code, text string
	// kind is ErrNotFound, ErrExists, ErrLocked, errNoBucket or errTryAgain, if the answer means one of these.
	kind error
}

func (r *rejection) Error() string { return "the store rejected the request" }

// optional returns nil for "", which is how the SDKs leave a value out.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// valueOf returns what a pointer points to, or the zero value.
func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

const contentType = "application/octet-stream"
