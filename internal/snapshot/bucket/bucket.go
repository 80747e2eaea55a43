// Package bucket keeps the snapshots from before a version change in a bucket, directly under its prefix.
//
// Everything is streamed, so memory use does not grow with the snapshot. An object that has its final name is
// complete, and no object is overwritten. The folders under the prefix belong to the backup worker, and this
// package never touches them.
package bucket

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"slices"

	"filippo.io/age"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

const (
	// ownerKey is the metadata key that holds snapshot.Owner. Clusters whose first members had the same
	// address have the same ID, so a name does not show which cluster a snapshot belongs to.
	ownerKey = "etcdplan-owner"
	// digestKey is the metadata key that holds the digest of an encrypted snapshot. Encrypting a snapshot twice
	// gives different bytes, so only this key shows that an object holds the same snapshot.
	digestKey = "etcdplan-digest"
)

var (
	errAltered = errors.New("the store gave back something other than the snapshot that it was sent; check the store")
	errTaken   = errors.New("another object has the snapshot's name, and is left as it is; move it, or use another path in the URL")
)

// Save uploads a snapshot, reads it back, and returns the object's name. With recipients, it encrypts the snapshot
// first. It succeeds without writing if the same snapshot already has that name.
func Save(ctx context.Context, to *store.Bucket, stream io.Reader, name, owner string, recipients []age.Recipient) (object string, err error) {
	verified, metadata := snapshot.NewVerifier(stream), map[string]string{}
	if owner != "" {
		metadata[ownerKey] = owner
	}
	var content io.Reader = verified
	if len(recipients) > 0 {
		if digest := digestAtEnd(stream); digest != "" {
			metadata[digestKey] = digest
		}
		name += snapshot.EncryptedSuffix
		if content, err = age.EncryptReader(verified, recipients...); err != nil {
			return "", err
		}
	}
	sent := sha256.New()
	content = io.TeeReader(content, sent)

	// The name is checked first, because some stores ignore the upload's condition against overwriting.
	existing, err := list(ctx, to, name)
	if err != nil {
		return "", err
	}
	if err = store.ErrExists; !slices.Contains(existing, name) {
		err = to.PutWithMetadata(ctx, name, content, metadata)
	}
	switch {
	case err == nil:
		return name, readBack(ctx, to, name, sent.Sum(nil))
	case !errors.Is(err, store.ErrExists):
		return "", err
	}

	if _, err := io.Copy(io.Discard, content); err != nil {
		return "", err
	}
	if len(recipients) > 0 {
		return name, checkEncryptedCopy(ctx, to, name, metadata[digestKey])
	}
	stored, err := hashOf(ctx, to, name)
	if err == nil && !slices.Equal(stored, sent.Sum(nil)) {
		err = errTaken
	}
	return name, err
}

// digestAtEnd returns the digest with which a snapshot's file ends. For any other stream, it returns "".
func digestAtEnd(stream io.Reader) string {
	file, isFile := stream.(*os.File)
	if !isFile {
		return ""
	}
	digest := make([]byte, sha256.Size)
	info, err := file.Stat()
	if err == nil {
		_, err = file.ReadAt(digest, info.Size()-sha256.Size)
	}
	if err != nil {
		return ""
	}
	return hex.EncodeToString(digest)
}

// readBack checks an object that has just been written.
func readBack(ctx context.Context, from *store.Bucket, name string, sent []byte) error {
	stored, err := hashOf(ctx, from, name)
	if err == nil && !slices.Equal(stored, sent) {
		err = errAltered
	}
	// An object that could not be read back this time may be the only good snapshot, so it is kept. But if
	// the credentials may never read, each attempt would add another object, so then it is deleted.
	if errors.Is(err, errAltered) || errors.Is(err, store.ErrForbidden) {
		_ = from.Delete(ctx, name) // the first error is the one that matters
	}
	return err
}

// checkEncryptedCopy checks that an earlier run wrote an object from the snapshot with this digest, and that the
// object can be read. Its content cannot be compared without an age identity.
func checkEncryptedCopy(ctx context.Context, from *store.Bucket, name, digest string) error {
	metadata, err := from.Metadata(ctx, name, "")
	if err != nil {
		return err
	}
	if digest == "" || metadata[digestKey] != digest {
		return errTaken
	}
	_, err = hashOf(ctx, from, name)
	return err
}

func hashOf(ctx context.Context, from *store.Bucket, name string) ([]byte, error) {
	object, err := from.Get(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, object)
	return hash.Sum(nil), err
}

// list returns the names of the objects directly under the prefix that start with beginning.
func list(ctx context.Context, in *store.Bucket, beginning string) (names []string, err error) {
	for entry, err := range in.ListBeginning(ctx, beginning) {
		if err != nil {
			return nil, err
		}
		if !entry.IsFolder {
			names = append(names, entry.Name)
		}
	}
	return names, nil
}
