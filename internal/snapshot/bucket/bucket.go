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

	"github.com/etcdplan/etcdplan/internal/plan/s3url"
	"github.com/etcdplan/etcdplan/internal/snapshot"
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
	at      s3url.Place
	blobs   *blob.Bucket
	store   *s3.Client
	proxied bool
}

// Open makes no request yet.
func Open(ctx context.Context, at s3url.Place, credentialsDir string) (*Bucket, error) {
	secret, err := readSecret(credentialsDir)
	if err != nil {
		return nil, err
	}
	client, err := NewClient(at, secret)
	if err != nil {
		return nil, err
	}
	blobs, err := s3blob.OpenBucket(ctx, client, at.Bucket, &s3blob.Options{RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired})
	return &Bucket{at: at, blobs: blobs, store: client, proxied: secret[proxyURL] != ""}, err
}

// Close never fails, since nothing is left to write.
func (b *Bucket) Close() { _ = b.blobs.Close() }

// Save uploads a snapshot under the prefix, and reads it back. It succeeds without writing
// if the very same snapshot has that name already.
func (b *Bucket) Save(ctx context.Context, stream io.Reader, name, owner string) error {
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
	var unsure error
	if !taken {
		options := &blob.WriterOptions{ContentType: "application/octet-stream", BufferSize: partSize, MaxConcurrency: partsInFlight, IfNotExist: true}
		if owner != "" {
			options.Metadata = map[string]string{ownerKey: owner}
		}
		if err := b.blobs.Upload(lingering, key, verified, options); err != nil {
			if lingering.Err() != nil {
				b.dropParts(ctx, key, err)
			}
			// If only the store's answer was lost, the next attempt was refused, and the object is ours.
			if unsure = cmp.Or(verified.Err(), b.explain("write", err)); !verified.Whole() {
				return unsure
			}
		}
	}
	sent, err := verified.Finish()
	if err != nil {
		return err
	}

	stored, err := b.digest(ctx, key)
	differs := snapshot.IsDamage(err) || err == nil && stored != sent
	switch {
	case err == nil && !differs:
		return nil
	case errors.Is(unsure, errTaken) && !differs:
		return err // whose it is cannot be told yet
	case unsure != nil:
		return unsure
	case taken && differs:
		return errTaken
	case differs:
		err = errAltered
	}
	// An object that could not be read back this time may be the only good snapshot. But keys that
	// may never read would add one with each try.
	if !taken && (differs || errors.Is(err, errForbidden)) {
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
