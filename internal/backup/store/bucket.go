package store

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// Bucket is a Store in S3, Google Cloud Storage or Azure. Beyond what every Store does, it keeps metadata.
type Bucket struct {
	at      bucketurl.Place
	driver  driver
	network *network
}

// OpenBucket returns the Bucket at a place. It makes no request to the store.
func OpenBucket(ctx context.Context, at bucketurl.Place, credentials Credentials) (*Bucket, error) {
	network, err := newNetwork(credentials)
	if err != nil {
		return nil, err
	}
	b := &Bucket{at: at, network: network}
	switch at.Scheme {
	case bucketurl.GCS:
		b.driver, err = openGCS(at, credentials, network)
	case bucketurl.Azure:
		b.driver, err = openAzure(at, credentials, network)
	default:
		b.driver, err = openS3(ctx, at, credentials, network)
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// Close implements Store.
func (b *Bucket) Close() { b.network.close() }

// URL implements Store.
func (b *Bucket) URL(name string) string { return b.place(name).String() }

func (b *Bucket) place(name string) bucketurl.Place {
	if name == "" {
		return b.at
	}
	return b.at.Join(name)
}

func (b *Bucket) key(name string) string { return b.place(name).Path }

// nameOf returns the name that a key has under the prefix.
func (b *Bucket) nameOf(key string) (name string, isUnder bool) {
	return strings.CutPrefix(key, b.at.Join("").Path)
}

// namesIn returns the beginning that all names in a folder have.
func namesIn(folder string) (beginning string, err error) {
	if folder = strings.TrimSuffix(folder, "/"); folder == "" {
		return "", nil
	}
	return folder + "/", checkName(folder)
}

// Stat implements Store.
func (b *Bucket) Stat(ctx context.Context, name string) (Entry, error) {
	size, _, err := b.stat(ctx, name, "")
	if err != nil {
		return Entry{}, err
	}
	return Entry{Name: name, Size: size}, nil
}

// Metadata returns the metadata of one version of an object. The version "" is the current one.
func (b *Bucket) Metadata(ctx context.Context, name, version string) (map[string]string, error) {
	_, metadata, err := b.stat(ctx, name, version)
	return metadata, err
}

func (b *Bucket) stat(ctx context.Context, name, version string) (size int64, metadata map[string]string, err error) {
	key, err := b.keyToRead(name)
	if err != nil {
		return 0, nil, err
	}
	err = b.retry(ctx, func() (err error) {
		size, metadata, err = b.driver.stat(ctx, key, version)
		return err
	})
	return size, metadata, b.explain(ctx, "read", key, err)
}

func (b *Bucket) keyToRead(name string) (string, error) {
	if b.key(name) == "" {
		return "", fail(ErrNotFound, "the URL names the bucket %s, and no object in it", b.at.Bucket)
	}
	return b.key(name), checkName(name)
}

// List implements Store.
func (b *Bucket) List(ctx context.Context, folder string) iter.Seq2[Entry, error] {
	beginning, err := namesIn(folder)
	if err != nil {
		return func(yield func(Entry, error) bool) { yield(Entry{}, err) }
	}
	return b.ListBeginning(ctx, beginning)
}

// ListBeginning is like List, but it yields the entries whose names have this beginning and no later slash.
func (b *Bucket) ListBeginning(ctx context.Context, beginning string) iter.Seq2[Entry, error] {
	return pages(ctx, b, "list", func(page string) (entries []Entry, next string, err error) {
		keys, next, err := b.driver.list(ctx, b.at.Join(beginning).Path, page)
		// A store returns a page's folders apart from its objects.
		slices.SortFunc(keys, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
		for _, entry := range keys {
			// A console makes a folder by writing an empty object whose key ends in a slash.
			name, isUnder := b.nameOf(entry.Name)
			if entry.Name = strings.TrimSuffix(name, "/"); isUnder && entry.Name != "" && checkName(entry.Name) == nil && entry.IsFolder == (name != entry.Name) {
				entries = append(entries, entry)
			}
		}
		return entries, next, err
	})
}

// pages yields the items of a listing, and holds only one page at a time.
func pages[T any](ctx context.Context, b *Bucket, verb string, read func(page string) (items []T, next string, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for page := ""; ; {
			var items []T
			var next string
			err := b.retry(ctx, func() (err error) {
				items, next, err = read(page)
				return err
			})
			if err == nil && next != "" && next == page {
				err = fail(nil, "%s lists the same page again and again; check the store", b.driver.server())
			}
			if err != nil {
				yield(*new(T), b.explain(ctx, verb, "", err))
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if page = next; page == "" {
				return
			}
		}
	}
}

// Delete implements Store.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	if err := checkObjectName(name); err != nil {
		return err
	}
	return b.remove(ctx, "delete", b.key(name), "")
}

func (b *Bucket) remove(ctx context.Context, verb, key, version string) error {
	err := b.retry(ctx, func() error { return b.driver.remove(ctx, key, version) })
	return b.explain(ctx, verb, key, errorIf(!b.means(err, ErrNotFound), err))
}
