package export

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

const syncEvery = 250 * time.Millisecond

// needRoom returns an error unless the disk has room for size bytes. etcd may be using the same disk.
func needRoom(dir string, size int64) error {
	return fsutil.NeedRoomFor(fmt.Sprintf("a database of at least %d MiB more", size>>20+1), dir, size)
}

// output is a file that is synced in the background while it is written, by whatever means. Dirty pages count
// against a container's memory limit and delay etcd's own syncs, and one sync at the end would leave the CPU idle.
type output struct {
	file *os.File
	// close stops the syncing, and returns its first error. It may be called twice.
	close func() error
}

// createOutput creates or empties a file that only its owner can read.
func createOutput(path string) (*output, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	stop, synced := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for ticks := time.Tick(syncEvery); ; {
			select {
			case <-ticks:
				err = cmp.Or(err, file.Sync())
			case <-stop:
				synced <- err
				return
			}
		}
	}()
	return &output{file, sync.OnceValue(func() error {
		close(stop)
		return cmp.Or(<-synced, file.Close())
	})}, nil
}

func (o *output) fill(stream io.Reader) error {
	// The wrapper hides the file's ReadFrom, which would use a small buffer.
	_, err := io.CopyBuffer(struct{ io.Writer }{o.file}, stream, make([]byte, 1<<20))
	return err
}

// seal cuts a database to its size, appends the digest that etcd's snapshots end with, and syncs the file.
func seal(ctx context.Context, path string, size int64) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	err = file.Truncate(size)
	sum, buffer := sha256.New(), make([]byte, 256<<10)
	for at := int64(0); at < size && err == nil; at += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), size-at)]
		_, err = file.ReadAt(buffer, at)
		sum.Write(buffer)
		err = cmp.Or(err, ctx.Err())
	}
	if err == nil {
		_, err = file.WriteAt(sum.Sum(nil), size)
	}
	return cmp.Or(err, file.Sync(), file.Close())
}
