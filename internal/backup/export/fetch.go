package export

import (
	"bytes"
	"context"
	"io"
	"iter"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/etcdplan/etcdplan/internal/backup"
)

const (
	// fetchers is how many objects are fetched at a time, since a small one costs little more than a round trip.
	fetchers = 16
	// fetchedBytes bounds the segments that wait in memory. One that is larger than largestFetched is streamed
	// when its turn comes.
	fetchedBytes, largestFetched = 24 << 20, 8 << 20
)

// fetched is an object that may be in memory already.
type fetched struct {
	backup.Object
	content []byte
	err     error
}

// fetchAhead yields objects in order, while it fetches the small ones that come next.
func (s *Source) fetchAhead(ctx context.Context, objects []backup.Object) iter.Seq[fetched] {
	weight := func(o backup.Object) int64 {
		if o.Size > largestFetched {
			return 0
		}
		return o.Size
	}
	return func(yield func(fetched) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		memory, queue := semaphore.NewWeighted(fetchedBytes), make(chan chan fetched, fetchers)
		running.Go(func() {
			defer close(queue)
			for _, o := range objects {
				if memory.Acquire(ctx, weight(o)) != nil {
					return
				}
				result := make(chan fetched, 1)
				select {
				case queue <- result:
					running.Go(func() { result <- s.fetch(ctx, o) })
				case <-ctx.Done():
					return
				}
			}
		})
		for result := range queue {
			next := <-result
			if !yield(next) {
				return
			}
			memory.Release(weight(next.Object))
		}
	}
}

func (s *Source) fetch(ctx context.Context, o backup.Object) fetched {
	if o.Size > largestFetched {
		return fetched{Object: o}
	}
	stream, err := backup.Get(ctx, s.store, o)
	if err != nil {
		return fetched{Object: o, err: err}
	}
	defer func() { _ = stream.Close() }()
	// One more byte shows an object that has grown since it was listed.
	content := bytes.NewBuffer(make([]byte, 0, o.Size+1+bytes.MinRead))
	_, err = content.ReadFrom(io.LimitReader(stream, o.Size+1))
	return fetched{o, content.Bytes(), err}
}

// read calls use with a reader of an object, from memory if it is there.
func (s *Source) read(ctx context.Context, h backup.History, o fetched, use func(*backup.Reader) error) error {
	if o.err != nil {
		return o.err
	}
	var content io.Reader = bytes.NewReader(o.content)
	if o.content == nil {
		stream, err := backup.Get(ctx, s.store, o.Object)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		content = stream
	}
	r, err := backup.NewReader(content, h, o.Object)
	if err != nil {
		return err
	}
	return use(r)
}
