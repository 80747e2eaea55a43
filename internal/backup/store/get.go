package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
)

// Get implements Store.
func (b *Bucket) Get(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	key, err := b.keyToRead(name)
	if err != nil {
		return nil, err
	}
	r := &resumingReader{ctx: ctx, bucket: b, key: key, offset: offset, body: http.NoBody}
	if err := r.connect(); err != nil {
		_ = r.Close() // it has only been read
		return nil, err
	}
	return r, nil
}

// resumingReader reads an object. Whenever the connection breaks, it resumes at the same offset.
type resumingReader struct {
	ctx    context.Context
	bucket *Bucket
	// tag identifies the object's content, so that two objects are never joined.
	key, tag string
	// end is the object's size, or negative if it is not known.
	offset, end int64
	body        io.ReadCloser
	err         error
}

func (r *resumingReader) connect() error {
	b := r.bucket
	err := b.retry(r.ctx, func() error {
		_ = r.body.Close() // it has only been read
		got, err := b.driver.get(r.ctx, r.key, r.offset, r.tag)
		if answer := b.driver.rejectionIn(err); answer != nil && answer.status == http.StatusRequestedRangeNotSatisfiable {
			r.body = http.NoBody // the offset is at the object's end
			return nil
		} else if err != nil {
			return err
		}
		// Some stores ignore the condition.
		if r.body = got.body; r.tag != "" && got.tag != "" && got.tag != r.tag {
			return &rejection{status: http.StatusPreconditionFailed}
		}
		if r.tag, r.end = cmp.Or(got.tag, r.tag), got.length; got.isRange {
			if got.length >= 0 {
				r.end += r.offset
			}
			return nil
		}
		// Some stores ignore ranges.
		_, err = io.CopyN(io.Discard, got.body, r.offset)
		return errorIf(!errors.Is(err, io.EOF), err)
	})
	return b.explain(r.ctx, "read", r.key, err)
}

func (r *resumingReader) Read(buffer []byte) (int, error) {
	for attempt := 1; r.err == nil; attempt++ {
		n, err := r.body.Read(buffer)
		switch r.offset += int64(n); {
		case n > 0 || err == nil:
			return n, nil // a failure comes again with the next read
		case errors.Is(err, io.EOF) || r.offset == r.end:
			r.err = io.EOF
		case attempt == attempts || !pause(r.ctx, attempt):
			r.err = r.bucket.explain(r.ctx, "read", r.key, err)
		default:
			r.err = r.connect()
		}
	}
	return 0, r.err
}

func (r *resumingReader) Close() error { return r.body.Close() }
