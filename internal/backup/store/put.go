package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// partSize is the smallest part that S3 accepts. S3 allows 10,000 parts, which is more than any etcd
	// database needs.
	partSize = 5 << 20
	// cleanupTimeout is how long a cancelled upload may take to finish its current parts, and then again to
	// abort. Both must fit in a pod's grace period.
	cleanupTimeout = 10 * time.Second
	// uploadKey is the metadata key of a random value, by which a Put recognizes its own object.
	uploadKey = "etcdplan-upload"
)

// Put implements Store.
func (b *Bucket) Put(ctx context.Context, name string, content io.Reader) error {
	return b.PutWithMetadata(ctx, name, content, nil)
}

// PutWithMetadata is Put for an object with metadata. A key has only lower-case letters and hyphens.
func (b *Bucket) PutWithMetadata(ctx context.Context, name string, content io.Reader, metadata map[string]string) error {
	if err := checkObjectName(name); err != nil {
		return err
	}
	marked := map[string]string{uploadKey: rand.Text()}
	maps.Copy(marked, metadata)
	content = untilDone{ctx, content}
	first, isLast, err := readPart(content, nil)
	switch key := b.key(name); {
	case err != nil:
		return err
	case isLast:
		return b.commit(ctx, key, marked, func() error { return b.driver.put(ctx, key, first, marked) })
	default:
		return b.putInParts(ctx, key, marked, first, content)
	}
}

// readPart reads up to partSize bytes into a buffer. The buffer grows in a few steps, so a small object needs
// little memory.
func readPart(content io.Reader, buffer []byte) (part []byte, isLast bool, err error) {
	for part = buffer[:0]; len(part) < partSize; {
		if len(part) == cap(part) {
			part = append(make([]byte, 0, min(max(4*cap(part), partSize>>8), partSize)), part...)
		}
		n, err := content.Read(part[len(part):cap(part)])
		// Only io.EOF itself is the end. An error that wraps it is a failure of the content.
		if part = part[:len(part)+n]; err == io.EOF {
			return part, true, nil
		} else if err != nil {
			return nil, false, err
		}
	}
	return part, false, nil
}

// commit makes the request with which an object appears. If only the answer to an attempt was lost, the store
// rejects the next attempt. The object's metadata then shows who wrote it.
func (b *Bucket) commit(ctx context.Context, key string, metadata map[string]string, request func() error) error {
	tries := 0
	err := b.retry(ctx, func() error { tries++; return request() })
	if err != nil && tries > 1 && !b.mayPass(err) {
		var stored map[string]string
		unread := b.retry(ctx, func() (err error) {
			_, stored, err = b.driver.stat(ctx, key, "")
			return err
		})
		if unread == nil && stored[uploadKey] == metadata[uploadKey] {
			return nil
		} else if unread != nil && b.means(err, ErrExists) {
			return b.explain(ctx, "read", key, unread)
		}
	}
	return b.explain(ctx, "write", key, err)
}

func (b *Bucket) putInParts(ctx context.Context, key string, metadata map[string]string, first []byte, rest io.Reader) error {
	// On cancellation the content fails first, and the requests are cancelled later. Otherwise a part that is
	// still being uploaded could arrive after the abort.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTimeout, cancel) })()

	var parts upload
	if err := b.retry(ctx, func() (err error) {
		parts, err = b.driver.begin(lingering, key, metadata)
		return err
	}); err != nil {
		return b.explain(ctx, "write", key, err)
	}
	count, err := sendParts(parts.concurrency(), first, rest, func(index int, data []byte) error {
		return b.explain(ctx, "write", key, b.retry(ctx, func() error { return parts.send(lingering, index, data) }))
	})
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = b.commit(ctx, key, metadata, func() error { return parts.finish(context.WithValue(lingering, joining{}, true), count) })
	}
	if err != nil {
		aborting, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = parts.abort(aborting) // the upload's own failure is the one that matters
	}
	return err
}

// sendParts sends the first part and the rest, and returns the number of parts. It reads the next part while it
// sends others, so it holds one buffer more than it sends at once.
func sendParts(concurrency int, first []byte, rest io.Reader, send func(index int, data []byte) error) (count int, err error) {
	senders, failed := errgroup.WithContext(context.Background())
	senders.SetLimit(concurrency)
	free := make(chan []byte, concurrency+1)
	for part, isLast := first, false; len(part) > 0; {
		index, data := count, part
		count++
		senders.Go(func() error {
			if failed.Err() != nil {
				return context.Cause(failed)
			}
			defer func() { free <- data }()
			return send(index, data)
		})
		if isLast || failed.Err() != nil {
			break
		}
		select {
		case part = <-free:
		default:
			part = make([]byte, partSize)
		}
		part, isLast, err = readPart(rest, part)
	}
	return count, cmp.Or(err, senders.Wait())
}
