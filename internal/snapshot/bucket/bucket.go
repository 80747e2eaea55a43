// Package bucket keeps verified snapshots in an S3-compatible store.
//
// Everything is streamed, in memory that does not grow with the snapshot. An object under a
// final name is whole, and none is overwritten. Errors are fit for a plan's status: they stay
// the same from try to try, and hold nothing of the credentials.
package bucket

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"

	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/place"
)

const (
	// partSize is the least that S3 takes. Its 10,000 parts hold more than etcd can.
	partSize      = 5 << 20
	partsInFlight = 2
	// tidyUpWithin is for the parts in flight, and again for dropping them, within a pod's grace period.
	tidyUpWithin = 10 * time.Second
)

var errAltered = errors.New("the store gave back something other than the snapshot that it was sent; check the store")

// Bucket is open at a place: a prefix to save and prune under, or an object to read.
type Bucket struct {
	at    place.Place
	blobs *blob.Bucket
	store *s3.Client
}

// Open makes no request yet.
func Open(ctx context.Context, at place.Place, credentialsDir string) (*Bucket, error) {
	client, err := NewClient(at, credentialsDir)
	if err != nil {
		return nil, err
	}
	blobs, err := s3blob.OpenBucket(ctx, client, at.Bucket, &s3blob.Options{RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired})
	return &Bucket{at: at, blobs: blobs, store: client}, err
}

// Close never fails, since nothing is left to write.
func (b *Bucket) Close() { _ = b.blobs.Close() }

// Save uploads a snapshot under the prefix, and reads it back. It succeeds without writing
// if the very same snapshot has that name already.
func (b *Bucket) Save(ctx context.Context, stream io.Reader, name string) error {
	// Some stores ignore the condition on the upload.
	existing, err := b.list(ctx, name)
	if err != nil {
		return err
	}
	key, taken := b.at.Join(name).Path, slices.Contains(existing, name)

	// A part that is still in flight could outlast the order to drop it, so the stream fails first.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(tidyUpWithin, cancel) })()
	verified := snapshot.NewVerifier(readerFunc(func(buffer []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return stream.Read(buffer)
	}))
	if !taken {
		options := &blob.WriterOptions{ContentType: "application/octet-stream", BufferSize: partSize, MaxConcurrency: partsInFlight, IfNotExist: true}
		if err := b.blobs.Upload(lingering, key, verified, options); err != nil {
			if lingering.Err() != nil {
				b.dropParts(ctx, key, err)
			}
			return cmp.Or(verified.Err(), b.explain("write", err))
		}
	}
	sent, err := verified.Finish()
	if err != nil {
		return err
	}

	stored, err := b.digest(ctx, key)
	if snapshot.IsDamage(err) || err == nil && stored != sent {
		if err = errAltered; taken {
			err = errTaken
		}
	}
	if err != nil && !taken {
		_ = b.blobs.Delete(lingering, key) // the first error is the one that matters
	}
	return err
}

// dropParts does for an upload that was cancelled what any other that fails does by itself.
func (b *Bucket) dropParts(ctx context.Context, key string, failure error) {
	var upload interface{ UploadID() string }
	if !errors.As(failure, &upload) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyUpWithin)
	defer cancel()
	// The upload's own failure is the one that matters.
	_, _ = b.store.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.at.Bucket, Key: &key, UploadId: new(upload.UploadID())})
}

// Prune deletes the cluster's oldest snapshots beyond keep, directly under the prefix.
func (b *Bucket) Prune(ctx context.Context, clusterID, newest string, keep int) error {
	names, err := b.list(ctx, clusterID+"-")
	if err != nil {
		return err
	}
	for _, name := range snapshot.Surplus(names, clusterID, newest, keep) {
		if err := b.blobs.Delete(ctx, b.at.Join(name).Path); err != nil {
			return b.explain("delete", err)
		}
	}
	return nil
}

// Read hands use the object at the place, as it is.
func (b *Bucket) Read(ctx context.Context, use func(stream io.Reader, size int64) error) error {
	return b.read(ctx, b.at.Path, use)
}

func (b *Bucket) read(ctx context.Context, key string, use func(io.Reader, int64) error) error {
	object, err := b.blobs.NewReader(ctx, key, nil)
	if err != nil {
		return b.explain("read", err)
	}
	defer func() { _ = object.Close() }()
	return use(readerFunc(func(buffer []byte) (int, error) {
		n, err := object.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			err = b.explain("read", err)
		}
		return n, err
	}), object.Size())
}

func (b *Bucket) digest(ctx context.Context, key string) (digest string, err error) {
	err = b.read(ctx, key, func(stream io.Reader, _ int64) error {
		digest, err = snapshot.NewVerifier(stream).Finish()
		return err
	})
	return digest, err
}

// list returns the names directly under the prefix that begin in a given way.
func (b *Bucket) list(ctx context.Context, beginning string) ([]string, error) {
	prefix := b.at.Join("").Path
	objects := b.blobs.List(&blob.ListOptions{Prefix: prefix + beginning, Delimiter: "/"})
	var names []string
	for {
		switch object, err := objects.Next(ctx); {
		case errors.Is(err, io.EOF):
			return names, nil
		case err != nil:
			return nil, b.explain("list", err)
		case !object.IsDir:
			names = append(names, strings.TrimPrefix(object.Key, prefix))
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }
