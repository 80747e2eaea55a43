package bucket

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// Prune deletes the cluster's oldest snapshots beyond keep, directly under the prefix, and
// what killed uploads have left. Another cluster's may share the prefix, so they stay.
func (b *Bucket) Prune(ctx context.Context, clusterID, newest string, keep int) error {
	names, err := b.list(ctx, clusterID+"-")
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !snapshot.IsOf(clusterID, name) })
	for _, name := range snapshot.Surplus(names, newest, keep) {
		if refusal := b.blobs.Delete(ctx, b.at.Join(name).Path); refusal != nil {
			err = cmp.Or(err, b.explain("delete", refusal))
		}
	}
	return errors.Join(err, b.pruneVersions(ctx, clusterID, names, newest, keep), b.pruneUploads(ctx, clusterID))
}

// nameOf is "" for a key that is not that of one of the cluster's snapshots.
func (b *Bucket) nameOf(clusterID string, key *string) string {
	if name, under := strings.CutPrefix(aws.ToString(key), b.at.Join("").Path); under && snapshot.IsOf(clusterID, name) {
		return name
	}
	return ""
}

// pruneVersions deletes what a bucket with versioning has only hidden. A version that Object
// Lock holds is refused, and goes at a later time.
func (b *Bucket) pruneVersions(ctx context.Context, clusterID string, visible []string, newest string, keep int) (err error) {
	// A snapshot that somebody else has hidden is left for them to bring back, until it is too old anyway.
	isSurplus := func(name string) bool {
		return slices.Contains(snapshot.Surplus(append(slices.Clone(visible), name), newest, keep), name)
	}
	pages := s3.NewListObjectVersionsPaginator(b.store, &s3.ListObjectVersionsInput{Bucket: &b.at.Bucket, Prefix: new(b.at.Join(clusterID + "-").Path)})
	for pages.HasMorePages() {
		page, refusal := pages.NextPage(ctx)
		if refusal != nil {
			return b.explain("list the versions of", refusal)
		}
		for _, version := range page.Versions {
			if !isSurplus(b.nameOf(clusterID, version.Key)) {
				continue
			}
			if _, refusal := b.store.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.at.Bucket, Key: version.Key, VersionId: version.VersionId}); refusal != nil {
				err = cmp.Or(err, b.explain("delete old versions of", refusal))
			}
		}
	}
	return err
}

// pruneUploads can take every unfinished upload for dead, since a cluster saves one snapshot at a time.
func (b *Bucket) pruneUploads(ctx context.Context, clusterID string) error {
	// Some stores find nothing by a prefix that is not a whole key, so the names are picked here.
	pages := s3.NewListMultipartUploadsPaginator(b.store, &s3.ListMultipartUploadsInput{Bucket: &b.at.Bucket})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return b.explain("list unfinished", err)
		}
		for _, upload := range page.Uploads {
			if b.nameOf(clusterID, upload.Key) == "" {
				continue
			}
			if _, err := b.store.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.at.Bucket, Key: upload.Key, UploadId: upload.UploadId}); err != nil {
				return b.explain("abort unfinished", err)
			}
		}
	}
	return nil
}
