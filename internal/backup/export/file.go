package export

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// needRoom returns an error unless the disk has room for size bytes. etcd may be using the same disk.
func needRoom(dir string, size int64) error {
	return fsutil.NeedRoomFor(fmt.Sprintf("a database of at least %d MiB more", size>>20+1), dir, size)
}

// writeUnsynced copies a stream into a new file that only its owner can read.
func writeUnsynced(path string, stream io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, stream, make([]byte, 1<<20))
	return cmp.Or(err, file.Close())
}

// seal cuts a database to its size, appends the digest that etcd's snapshots end with, and syncs the file.
func seal(ctx context.Context, path string, size int64) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	err = file.Truncate(size)
	// The disk works while the digest is computed.
	synced := make(chan error, 1)
	go func() { synced <- file.Sync() }()
	sum, buffer := sha256.New(), make([]byte, 256<<10)
	for at := int64(0); at < size && err == nil; at += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), size-at)]
		_, err = file.ReadAt(buffer, at)
		sum.Write(buffer)
		err = cmp.Or(err, ctx.Err())
	}
	if err = cmp.Or(err, <-synced); err == nil {
		_, err = file.WriteAt(sum.Sum(nil), size)
	}
	return cmp.Or(err, file.Sync(), file.Close())
}
