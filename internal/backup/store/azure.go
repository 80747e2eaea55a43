package store

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

// azureDriver is the driver for Azure Blob Storage.
type azureDriver struct {
	client          *container.Client
	bucket, service string
	// fix says what to do about rejected credentials.
	fix string
}

func ifAbsent() *blob.AccessConditions {
	return &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}}
}

// azureMetadata spells keys with underscores, because Azure allows no hyphen in them.
func azureMetadata(metadata map[string]string) map[string]*string {
	spelled := map[string]*string{}
	for key, value := range metadata {
		spelled[strings.ReplaceAll(key, "-", "_")] = &value
	}
	return spelled
}

func withMD5(data []byte) blob.TransferValidationType {
	sum := md5.Sum(data)
	return blob.TransferValidationTypeMD5(sum[:])
}

func (d *azureDriver) put(ctx context.Context, key string, data []byte, metadata map[string]string) error {
	_, err := d.client.NewBlockBlobClient(key).Upload(ctx, streaming.NopCloser(bytes.NewReader(data)), &blockblob.UploadOptions{
		Metadata: azureMetadata(metadata), AccessConditions: ifAbsent(), TransactionalValidation: withMD5(data),
	})
	return d.lockMeansExists(err)
}

// lockMeansExists corrects the error of a write. Azure checks a blob's lock before the write's condition.
func (d *azureDriver) lockMeansExists(err error) error {
	if r := d.rejectionIn(err); r != nil && errors.Is(r.kind, ErrLocked) {
		r.kind = ErrExists
		return r
	}
	return err
}

func (d *azureDriver) get(ctx context.Context, key string, offset int64, tag string) (download, error) {
	options := &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: offset}}
	if tag != "" {
		options.AccessConditions = &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(tag))}}
	}
	object, err := d.client.NewBlobClient(key).DownloadStream(ctx, options)
	if err != nil {
		return download{}, err
	}
	got := download{body: object.Body, length: -1, isRange: object.ContentRange != nil, tag: string(valueOf(object.ETag))}
	if object.ContentLength != nil {
		got.length = *object.ContentLength
	}
	return got, nil
}

func (d *azureDriver) blob(key, version string) (*blob.Client, error) {
	if version == "" {
		return d.client.NewBlobClient(key), nil
	}
	return d.client.NewBlobClient(key).WithVersionID(version)
}

func (d *azureDriver) stat(ctx context.Context, key, version string) (int64, map[string]string, error) {
	client, err := d.blob(key, version)
	if err != nil {
		return 0, nil, err
	}
	object, err := client.GetProperties(ctx, nil)
	metadata := map[string]string{}
	for key, value := range object.Metadata {
		metadata[strings.ReplaceAll(strings.ToLower(key), "_", "-")] = valueOf(value)
	}
	// In an account with a hierarchical namespace, a folder is a blob too.
	if metadata["hdi-isfolder"] == "true" {
		return 0, nil, &rejection{status: http.StatusNotFound, kind: ErrNotFound}
	}
	return valueOf(object.ContentLength), metadata, err
}

func (d *azureDriver) remove(ctx context.Context, key, version string) error {
	client, err := d.blob(key, version)
	if err == nil {
		_, err = client.Delete(ctx, nil)
	}
	return err
}

// azurePage is smaller than Azure's default of 5,000 blobs, which takes much memory.
const azurePage = 1000

func (d *azureDriver) list(ctx context.Context, prefix, page string) (keys []Entry, next string, err error) {
	found, err := d.client.NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{
		Prefix: optional(prefix), Marker: optional(page), MaxResults: new(int32(azurePage)),
	}).NextPage(ctx)
	for _, object := range valueOf(found.Segment).BlobItems {
		keys = append(keys, Entry{Name: valueOf(object.Name), Size: valueOf(valueOf(object.Properties).ContentLength)})
	}
	for _, folder := range valueOf(found.Segment).BlobPrefixes {
		keys = append(keys, Entry{Name: valueOf(folder.Name), IsFolder: true})
	}
	return keys, valueOf(found.NextMarker), err
}

func (d *azureDriver) versions(ctx context.Context, prefix, page string) (versions []version, next string, err error) {
	found, err := d.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{
		Prefix: optional(prefix), Marker: optional(page), MaxResults: new(int32(azurePage)), Include: container.ListBlobsInclude{Versions: true},
	}).NextPage(ctx)
	for _, object := range valueOf(found.Segment).BlobItems {
		// Without versioning, a blob has no version's ID.
		versions = append(versions, version{
			key: valueOf(object.Name), id: valueOf(object.VersionID), created: valueOf(valueOf(object.Properties).LastModified),
			isCurrent: object.VersionID == nil || valueOf(object.IsCurrentVersion),
		})
	}
	return versions, valueOf(found.NextMarker), err
}

// unfinished returns nothing. Azure deletes uncommitted blocks after a week.
func (*azureDriver) unfinished(context.Context, string) ([]unfinished, string, error) {
	return nil, "", nil
}

func (d *azureDriver) begin(_ context.Context, key string, metadata map[string]string) (upload, error) {
	return &azureUpload{azureDriver: d, blocks: d.client.NewBlockBlobClient(key), metadata: metadata, id: rand.Text()}, nil
}

type azureUpload struct {
	*azureDriver
	blocks   *blockblob.Client
	metadata map[string]string
	// id keeps apart the blocks of two uploads to one name.
	id string
}

func (*azureUpload) concurrency() int { return 2 }

func (u *azureUpload) blockID(index int) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%.24s-%05d", u.id, index))
}

func (u *azureUpload) send(ctx context.Context, index int, data []byte) error {
	_, err := u.blocks.StageBlock(ctx, u.blockID(index), streaming.NopCloser(bytes.NewReader(data)), &blockblob.StageBlockOptions{TransactionalValidation: withMD5(data)})
	return u.lockMeansExists(err)
}

func (u *azureUpload) finish(ctx context.Context, parts int) error {
	var blocks []string
	for index := range parts {
		blocks = append(blocks, u.blockID(index))
	}
	_, err := u.blocks.CommitBlockList(ctx, blocks, &blockblob.CommitBlockListOptions{Metadata: azureMetadata(u.metadata), AccessConditions: ifAbsent()})
	// When another upload to the same name finishes first, Azure drops this upload's blocks.
	if r := u.rejectionIn(err); r != nil && r.code == string(bloberror.InvalidBlockList) {
		if _, absent := u.blocks.GetProperties(ctx, nil); absent == nil {
			r.kind = ErrExists
			return r
		}
	}
	return u.lockMeansExists(err)
}

// abort does nothing, for the same reason as unfinished.
func (*azureUpload) abort(context.Context) error { return nil }
