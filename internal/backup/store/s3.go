package store

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// s3Driver is the driver for Amazon S3, and for the stores that imitate it.
type s3Driver struct {
	client                   *s3.Client
	bucket, region, endpoint string
	ambient                  bool
}

func (d *s3Driver) put(ctx context.Context, key string, data []byte, metadata map[string]string) error {
	_, err := d.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &d.bucket, Key: &key, Body: bytes.NewReader(data), ContentType: new(contentType), Metadata: metadata, IfNoneMatch: new("*"),
	})
	return err
}

func (d *s3Driver) get(ctx context.Context, key string, offset int64, tag string) (download, error) {
	input := &s3.GetObjectInput{Bucket: &d.bucket, Key: &key, IfMatch: optional(tag)}
	if offset > 0 {
		input.Range = new(fmt.Sprintf("bytes=%d-", offset))
	}
	object, err := d.getObject(ctx, input)
	if err != nil {
		return download{}, err
	}
	got := download{body: object.Body, length: -1, isRange: object.ContentRange != nil, tag: valueOf(object.ETag)}
	if object.ContentLength != nil {
		got.length = *object.ContentLength
	}
	return got, nil
}

// getObject is GetObject, but it does not take a folder for an object. SeaweedFS serves a folder as an empty object
// with an empty tag.
func (d *s3Driver) getObject(ctx context.Context, input *s3.GetObjectInput) (*s3.GetObjectOutput, error) {
	object, err := d.client.GetObject(ctx, input)
	if err == nil && valueOf(object.ETag) == `""` && valueOf(object.ContentLength) == 0 {
		_ = object.Body.Close() // it is empty
		return nil, &rejection{status: http.StatusNotFound, kind: ErrNotFound}
	}
	return object, err
}

func (d *s3Driver) stat(ctx context.Context, key, version string) (int64, map[string]string, error) {
	head, err := d.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &d.bucket, Key: &key, VersionId: optional(version)})
	if err == nil {
		return valueOf(head.ContentLength), head.Metadata, nil
	} else if r := d.rejectionIn(err); r == nil || r.status >= http.StatusInternalServerError {
		return 0, nil, err
	}
	// The answer to HEAD has no body, so only GET says why the store rejects the request.
	object, err := d.getObject(ctx, &s3.GetObjectInput{Bucket: &d.bucket, Key: &key, VersionId: optional(version)})
	if err != nil {
		return 0, nil, err
	}
	return valueOf(object.ContentLength), object.Metadata, object.Body.Close()
}

func (d *s3Driver) remove(ctx context.Context, key, version string) error {
	_, err := d.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &d.bucket, Key: &key, VersionId: optional(version)})
	// Some stores give the same answer for a lock as for a missing permission.
	if r := d.rejectionIn(err); r != nil && r.kind == nil && r.status == http.StatusForbidden && d.isLocked(ctx, key, version) {
		r.kind = ErrLocked
		return r
	}
	return err
}

func (d *s3Driver) isLocked(ctx context.Context, key, version string) bool {
	head, err := d.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &d.bucket, Key: &key, VersionId: optional(version)})
	return err == nil && (head.ObjectLockLegalHoldStatus == types.ObjectLockLegalHoldStatusOn || valueOf(head.ObjectLockRetainUntilDate).After(time.Now()))
}

func (d *s3Driver) list(ctx context.Context, prefix, page string) (keys []Entry, next string, err error) {
	found, err := d.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &d.bucket, Prefix: &prefix, Delimiter: new("/"), ContinuationToken: optional(page)})
	if err != nil {
		return nil, "", err
	}
	for _, object := range found.Contents {
		keys = append(keys, Entry{Name: valueOf(object.Key), Size: valueOf(object.Size)})
	}
	for _, folder := range found.CommonPrefixes {
		keys = append(keys, Entry{Name: valueOf(folder.Prefix), IsFolder: true})
	}
	if valueOf(found.IsTruncated) {
		if next = valueOf(found.NextContinuationToken); next == "" {
			err = fail(nil, "%s cuts its listings short; upgrade the store, so that it supports ListObjectsV2", d.server())
		}
	}
	return keys, next, err
}

// joinMarkers makes one token of the two markers of a page. An ID has no line end.
func joinMarkers(isTruncated *bool, id, key *string) string {
	if !valueOf(isTruncated) {
		return ""
	}
	return valueOf(id) + "\n" + valueOf(key)
}

func (d *s3Driver) versions(ctx context.Context, prefix, page string) (versions []version, next string, err error) {
	id, key, _ := strings.Cut(page, "\n")
	found, err := d.client.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &d.bucket, Prefix: &prefix, KeyMarker: optional(key), VersionIdMarker: optional(id)})
	if err != nil {
		return nil, "", err
	}
	for _, v := range found.Versions {
		versions = append(versions, version{key: valueOf(v.Key), id: valueOf(v.VersionId), created: valueOf(v.LastModified), isCurrent: v.IsLatest == nil || *v.IsLatest})
	}
	for _, v := range found.DeleteMarkers {
		versions = append(versions, version{key: valueOf(v.Key), id: valueOf(v.VersionId), isMarker: true})
	}
	// The key at which the next page goes on must come last, in whatever order the store lists its keys.
	last := valueOf(found.NextKeyMarker)
	slices.SortStableFunc(versions, func(a, b version) int {
		switch {
		case a.key == b.key:
			return 0
		case a.key == last:
			return 1
		case b.key == last:
			return -1
		default:
			return strings.Compare(a.key, b.key)
		}
	})
	return versions, joinMarkers(found.IsTruncated, found.NextVersionIdMarker, found.NextKeyMarker), nil
}

// unfinished lists the uploads of the whole bucket, because some stores find nothing by a prefix that is not a
// whole key.
func (d *s3Driver) unfinished(ctx context.Context, page string) (uploads []unfinished, next string, err error) {
	id, key, _ := strings.Cut(page, "\n")
	found, err := d.client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: &d.bucket, KeyMarker: optional(key), UploadIdMarker: optional(id)})
	if err != nil {
		return nil, "", err
	}
	for _, u := range found.Uploads {
		uploads = append(uploads, unfinished{valueOf(u.Key), valueOf(u.Initiated), &s3Upload{s3Driver: d, key: u.Key, id: u.UploadId}})
	}
	return uploads, joinMarkers(found.IsTruncated, found.NextUploadIdMarker, found.NextKeyMarker), nil
}

func (d *s3Driver) begin(ctx context.Context, key string, metadata map[string]string) (upload, error) {
	begun, err := d.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: &d.bucket, Key: &key, ContentType: new(contentType), Metadata: metadata})
	if err != nil {
		return nil, err
	}
	return &s3Upload{s3Driver: d, key: &key, id: begun.UploadId, tags: map[int]*string{}}, nil
}

type s3Upload struct {
	*s3Driver
	key, id *string

	mutex sync.Mutex
	tags  map[int]*string
}

func (*s3Upload) concurrency() int { return 2 }

func (u *s3Upload) send(ctx context.Context, index int, data []byte) error {
	part, err := u.client.UploadPart(ctx, &s3.UploadPartInput{Bucket: &u.bucket, Key: u.key, UploadId: u.id, PartNumber: new(int32(index + 1)), Body: bytes.NewReader(data)})
	if err != nil {
		return err
	}
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.tags[index] = part.ETag
	return nil
}

func (u *s3Upload) finish(ctx context.Context, parts int) error {
	whole := &types.CompletedMultipartUpload{}
	for index := range parts {
		whole.Parts = append(whole.Parts, types.CompletedPart{PartNumber: new(int32(index + 1)), ETag: u.tags[index]})
	}
	_, err := u.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{Bucket: &u.bucket, Key: u.key, UploadId: u.id, MultipartUpload: whole, IfNoneMatch: new("*")})
	return err
}

func (u *s3Upload) abort(ctx context.Context) error {
	_, err := u.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &u.bucket, Key: u.key, UploadId: u.id})
	return err
}
