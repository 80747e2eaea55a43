package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// Read streams the object at the bucket's place to use, without verifying it.
func (b *Bucket) Read(ctx context.Context, use func(stream io.Reader, size int64) error) error {
	return b.read(ctx, b.at.Path, use)
}

// read streams an object to use. Whenever the connection breaks, it resumes at the same offset.
func (b *Bucket) read(ctx context.Context, key string, use func(io.Reader, int64) error) error {
	object, err := b.store.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.at.Bucket, Key: &key})
	if err != nil {
		return b.explain("read", err)
	}
	defer func() { _ = object.Body.Close() }()
	size, tag := aws.ToInt64(object.ContentLength), object.ETag

	var offset int64
	resume := func() error {
		_ = object.Body.Close()
		rest, err := b.store.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.at.Bucket, Key: &key, Range: new(fmt.Sprintf("bytes=%d-", offset)), IfMatch: tag})
		if err != nil {
			return err
		}
		if object = rest; rest.ContentRange == nil {
			_, err = io.CopyN(io.Discard, rest.Body, offset) // the store ignores ranges
		}
		return err
	}
	return use(readerFunc(func(buffer []byte) (int, error) {
		for attempt := 1; ; attempt++ {
			n, err := object.Body.Read(buffer)
			switch offset += int64(n); {
			case n > 0 || err == nil:
				return n, nil // a failure comes again with the next read
			case errors.Is(err, io.EOF) || (offset == size && size > 0):
				return 0, io.EOF
			case attempt == attempts:
				return 0, b.explain("read", err)
			}
			select {
			case <-ctx.Done():
				return 0, ctx.Err()
			case <-time.After(pauseAfter(attempt)):
			}
			if err := resume(); err != nil {
				return 0, b.explain("read", err)
			}
		}
	}), size)
}

func (b *Bucket) digest(ctx context.Context, key string) (digest string, err error) {
	err = b.read(ctx, key, func(stream io.Reader, _ int64) error {
		digest, err = snapshot.NewVerifier(stream).Finish()
		return err
	})
	return digest, err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }
