package bucket

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcdplan/etcdplan/internal/snapshot"
)

const (
	// ownerKey is in an object's metadata. Clusters whose first members had the same address have
	// the same ID, so a name does not say whose a snapshot is.
	ownerKey = "etcdplan-owner"
	// deadAfter is longer than a Job may run.
	deadAfter = 3 * time.Hour
)

// Prune deletes the cluster's oldest snapshots beyond keep, directly under the prefix, and
// what killed uploads have left. A snapshot is the cluster's if it has the newest's ID and owner.
func (b *Bucket) Prune(ctx context.Context, clusterID, newest string, keep int) error {
	owner, err := b.ownerOf(ctx, newest, nil)
	if err != nil {
		return err
	}
	names, err := b.list(ctx, clusterID+"-")
	var unread error
	isOurs := func(name string, version *string) bool {
		its, err := b.ownerOf(ctx, name, version)
		unread = cmp.Or(unread, err)
		return err == nil && its == owner
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !snapshot.IsOf(clusterID, name) || !isOurs(name, nil) })
	for _, name := range snapshot.Surplus(names, newest, keep) {
		if refusal := b.blobs.Delete(ctx, b.at.Join(name).Path); refusal != nil {
			err = cmp.Or(err, b.explain("delete", refusal))
		}
	}
	// A snapshot that somebody else has hidden is left for them to bring back, until it is too old anyway.
	versions := b.pruneVersions(ctx, clusterID, func(name string, version *string) bool {
		return slices.Contains(snapshot.Surplus(append(slices.Clone(names), name), newest, keep), name) && isOurs(name, version)
	})
	return errors.Join(err, unread, versions, b.pruneUploads(ctx, clusterID))
}

func (b *Bucket) ownerOf(ctx context.Context, name string, version *string) (string, error) {
	object, err := b.store.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.at.Bucket, Key: new(b.at.Join(name).Path), VersionId: version})
	if err != nil {
		return "", b.explain("read", err)
	}
	return object.Metadata[ownerKey], nil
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
func (b *Bucket) pruneVersions(ctx context.Context, clusterID string, isSurplus func(name string, version *string) bool) (err error) {
	pages := s3.NewListObjectVersionsPaginator(b.store, &s3.ListObjectVersionsInput{Bucket: &b.at.Bucket, Prefix: new(b.at.Join(clusterID + "-").Path)})
	for pages.HasMorePages() {
		page, refusal := pages.NextPage(ctx)
		if refusal != nil {
			return b.explain("list the versions of", refusal)
		}
		for _, version := range page.Versions {
			if !isSurplus(b.nameOf(clusterID, version.Key), version.VersionId) {
				continue
			}
			if _, refusal := b.store.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.at.Bucket, Key: version.Key, VersionId: version.VersionId}); refusal != nil {
				err = cmp.Or(err, b.explain("delete old versions of", refusal))
			}
		}
	}
	return err
}

// pruneUploads cannot read whose an upload is, so it drops only those that nobody can still finish.
func (b *Bucket) pruneUploads(ctx context.Context, clusterID string) error {
	// Some stores find nothing by a prefix that is not a whole key, so the names are picked here.
	pages := s3.NewListMultipartUploadsPaginator(b.store, &s3.ListMultipartUploadsInput{Bucket: &b.at.Bucket})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return b.explain("list unfinished", err)
		}
		for _, upload := range page.Uploads {
			if name := b.nameOf(clusterID, upload.Key); name == "" || name > snapshot.Name(clusterID, time.Now().Add(-deadAfter)) {
				continue
			}
			if _, err := b.store.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.at.Bucket, Key: upload.Key, UploadId: upload.UploadId}); err != nil {
				return b.explain("abort unfinished", err)
			}
		}
	}
	return nil
}
