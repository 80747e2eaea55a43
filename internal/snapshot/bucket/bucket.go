// Package bucket keeps verified snapshots in an S3-compatible store.
//
// Everything is streamed, so memory use does not grow with the snapshot. An object that has its final name is
// complete, and no object is overwritten. Errors are suitable for a plan's status: they are the same on every
// attempt, and hold no credentials.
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

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

const (
	// partSize is the smallest part that S3 accepts. S3 allows 10,000 parts, which is more than any etcd
	// database needs.
	partSize        = 5 << 20
	concurrentParts = 2
	// cleanupTimeout is how long a cancelled upload may take to finish its current parts, and then again to
	// abort. Both must fit in a pod's grace period.
	cleanupTimeout = 10 * time.Second
)

var errAltered = errors.New("the store gave back something other than the snapshot that it was sent; check the store")

// Bucket is a client for one place: a prefix under which to save and prune, or an object to read.
type Bucket struct {
	at      bucketurl.Place
	blobs   *blob.Bucket
	store   *s3.Client
	proxied bool
}

// Open reads the credentials and returns a Bucket. It makes no request.
func Open(ctx context.Context, at bucketurl.Place, credentialsDir string) (*Bucket, error) {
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

// Close releases the Bucket. It cannot fail, because nothing is left to write.
func (b *Bucket) Close() { _ = b.blobs.Close() }

// Save uploads a snapshot under the prefix, and reads it back. It succeeds without writing if an identical
// snapshot already has that name.
func (b *Bucket) Save(ctx context.Context, stream io.Reader, name, owner string) error {
	// The name is checked first, because some stores ignore the upload's condition against overwriting.
	existing, err := b.list(ctx, name)
	if err != nil {
		return err
	}
	key, taken := b.at.Join(name).Path, slices.Contains(existing, name)

	// On cancellation the stream fails first, and the requests are cancelled later. Otherwise a part that is
	// still being uploaded could arrive after the abort.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTimeout, cancel) })()
	verified := snapshot.NewVerifier(readerFunc(func(buffer []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return stream.Read(buffer)
	}))
	var uploadErr error
	if !taken {
		options := &blob.WriterOptions{ContentType: "application/octet-stream", BufferSize: partSize, MaxConcurrency: concurrentParts, IfNotExist: true}
		if owner != "" {
			options.Metadata = map[string]string{ownerKey: owner}
		}
		if err := b.blobs.Upload(lingering, key, verified, options); err != nil {
			if lingering.Err() != nil {
				b.dropParts(ctx, key, err)
			}
			// The upload may have succeeded: if only the store's response was lost, the retry was rejected
			// because the object exists. Reading the object back decides.
			if uploadErr = cmp.Or(verified.Err(), b.explain("write", err)); !verified.Whole() {
				return uploadErr
			}
		}
	}
	sent, err := verified.Finish()
	if err != nil {
		return err
	}

	stored, err := b.digest(ctx, key)
	differs := snapshot.IsDamage(err) || (err == nil && stored != sent)
	switch {
	case err == nil && !differs:
		return nil
	case errors.Is(uploadErr, errTaken) && !differs:
		return err // the object cannot be read, so it is not yet known who wrote it
	case uploadErr != nil:
		return uploadErr
	case taken && differs:
		return errTaken
	case differs:
		err = errAltered
	}
	// An object that could not be read back this time may be the only good snapshot, so it is kept. But if
	// the credentials may never read, each attempt would add another object, so then it is deleted.
	if !taken && (differs || errors.Is(err, errForbidden)) {
		_ = b.blobs.Delete(lingering, key) // the first error is the one that matters
	}
	return err
}

// dropParts aborts a cancelled multipart upload. An upload that fails in any other way aborts itself.
func (b *Bucket) dropParts(ctx context.Context, key string, failure error) {
	var upload interface{ UploadID() string }
	if !errors.As(failure, &upload) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	// The upload's own failure is the one that matters.
	_, _ = b.store.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.at.Bucket, Key: &key, UploadId: new(upload.UploadID())})
}

// list returns the names directly under the prefix that start with beginning.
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
