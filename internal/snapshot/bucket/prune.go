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
	// ownerKey is the metadata key that holds snapshot.Owner. Clusters whose first members had the same
	// address have the same ID, so a name does not show which cluster a snapshot belongs to.
	ownerKey = "etcdplan-owner"
	// deadAfter is the age at which an unfinished upload counts as abandoned. It is longer than a Job may
	// run.
	deadAfter = 3 * time.Hour
)

// Prune deletes the cluster's oldest snapshots beyond keep, directly under the prefix, and the parts that
// killed uploads have left. A snapshot belongs to the cluster if it has the same ID and owner as newest.
func (b *Bucket) Prune(ctx context.Context, clusterID, newest string, keep int) error {
	owner, err := b.ownerOf(ctx, newest, nil)
	if err != nil {
		return err
	}
	names, err := b.list(ctx, clusterID+"-")
	var unread error
	isOwned := func(name string, version *string) bool {
		its, err := b.ownerOf(ctx, name, version)
		unread = cmp.Or(unread, err)
		return err == nil && its == owner
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !snapshot.IsOf(clusterID, name) || !isOwned(name, nil) })
	for _, name := range snapshot.Surplus(names, newest, keep) {
		if rejection := b.blobs.Delete(ctx, b.at.Join(name).Path); rejection != nil {
			err = cmp.Or(err, b.explain("delete", rejection))
		}
	}
	// If someone else has deleted a snapshot, its old version is kept for them to recover, until it would be
	// pruned anyway.
	versions := b.pruneVersions(ctx, clusterID, func(name string, version *string) bool {
		return slices.Contains(snapshot.Surplus(append(slices.Clone(names), name), newest, keep), name) && isOwned(name, version)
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

// nameOf returns the snapshot's name in a key, or "" if the key does not name a snapshot of this cluster.
func (b *Bucket) nameOf(clusterID string, key *string) string {
	if name, under := strings.CutPrefix(aws.ToString(key), b.at.Join("").Path); under && snapshot.IsOf(clusterID, name) {
		return name
	}
	return ""
}

// pruneVersions deletes the old versions that a bucket with versioning keeps of deleted snapshots. The store
// rejects the deletion of a version under Object Lock, so a later run deletes that version.
func (b *Bucket) pruneVersions(ctx context.Context, clusterID string, isSurplus func(name string, version *string) bool) (err error) {
	pages := s3.NewListObjectVersionsPaginator(b.store, &s3.ListObjectVersionsInput{Bucket: &b.at.Bucket, Prefix: new(b.at.Join(clusterID + "-").Path)})
	for pages.HasMorePages() {
		page, rejection := pages.NextPage(ctx)
		if rejection != nil {
			return b.explain("list the versions of", rejection)
		}
		for _, version := range page.Versions {
			if !isSurplus(b.nameOf(clusterID, version.Key), version.VersionId) {
				continue
			}
			if _, rejection := b.store.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.at.Bucket, Key: version.Key, VersionId: version.VersionId}); rejection != nil {
				err = cmp.Or(err, b.explain("delete old versions of", rejection))
			}
		}
	}
	return err
}

// pruneUploads aborts the cluster's unfinished uploads. The owner of an upload cannot be read, so it aborts
// only uploads that are too old to be running.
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
