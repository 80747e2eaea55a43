package datadir

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// A transaction of the copy ends after either limit, since bbolt keeps a transaction's pages in memory.
const batchBytes, batchRecords = 8 << 20, 20_000

// NeedRoomToDefragment returns an error unless the disk that holds dir has room for a second database of this size,
// and for etcd's next log file.
func NeedRoomToDefragment(dir string, bytesInUse int64) error {
	free, _, err := fsutil.Space(dir)
	if err != nil || free-fsutil.RoomForEtcd >= bytesInUse {
		return err
	}
	return fmt.Errorf("the member's disk has %d MiB free, and a defragmentation needs %d MiB for the new file and %d MiB for etcd's log; free some space, or enlarge the disk",
		free>>20, bytesInUse>>20, fsutil.RoomForEtcd>>20)
}

// partialPath returns the new file's name until the rename. etcd deletes files that begin with db.tmp when it starts.
func partialPath(dataDir string) string { return Database(dataDir) + ".tmp.etcdplan" }

// RemovePartial deletes the file that a killed Defragment has left.
func RemovePartial(dataDir string) error {
	if err := os.Remove(partialPath(dataDir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Defragment replaces a stopped member's database with a file that has the same records, owner and mode, and no free
// pages. After an error or a crash, the directory has either the old file or the new one, complete.
func Defragment(ctx context.Context, dataDir string) (err error) {
	database, partial := Database(dataDir), partialPath(dataDir)
	// bbolt maps the file, so a damaged file faults or panics instead of returning an error.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if damage := recover(); damage != nil {
			err = fmt.Errorf("%s is damaged: %v", database, damage)
		}
		err = errors.Join(err, RemovePartial(dataDir))
	}()

	// The shared lock keeps etcd out until this function returns.
	var file *os.File
	old, err := bolt.Open(database, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second, OpenFile: func(name string, _ int, _ os.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(name, os.O_RDWR, 0)
		return file, err
	}})
	if err != nil {
		return fmt.Errorf("cannot open %s, which etcd may still hold: %w", database, err)
	}
	defer func() { _ = old.Close() }()
	before, err := file.Stat()
	if err := cmp.Or(err, RemovePartial(dataDir)); err != nil {
		return err
	}
	if err := old.View(func(from *bolt.Tx) error { return writeCopy(ctx, from, partial) }); err != nil {
		return err
	}

	// The mode comes first, because only a file's owner may change it.
	owner := before.Sys().(*syscall.Stat_t)
	if err := cmp.Or(os.Chmod(partial, before.Mode().Perm()), os.Chown(partial, int(owner.Uid), int(owner.Gid)), fsutil.Sync(partial), ctx.Err()); err != nil {
		return err
	}
	if now, err := os.Lstat(database); err != nil || !os.SameFile(before, now) {
		return fmt.Errorf("%s is a link, or was replaced during the copy", database)
	}
	if err := os.Rename(partial, database); err != nil {
		return err
	}
	if err := fsutil.Sync(filepath.Dir(database)); err != nil {
		return err
	}
	return spoil(file, old.Info().PageSize)
}

// spoil overwrites the meta pages of a database that has no name any more. An etcd that was started during the copy
// has that file open, and waits for its lock. It must fail and start again, or it would write to a deleted file.
func spoil(file *os.File, pageSize int) error {
	info, err := file.Stat()
	if err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0 {
		_, err = file.WriteAt(make([]byte, 2*pageSize), 0)
	}
	return err
}

// writeCopy writes every record to a new database, and then compares the two.
func writeCopy(ctx context.Context, from *bolt.Tx, path string) (err error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{PageSize: from.DB().Info().PageSize, NoFreelistSync: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, db.Close()) }()
	if err := from.ForEach(func(name []byte, bucket *bolt.Bucket) error { return copyBucket(ctx, db, name, bucket) }); err != nil {
		return err
	}
	return db.View(func(to *bolt.Tx) error {
		return from.ForEach(func(name []byte, bucket *bolt.Bucket) error { return compareBucket(ctx, name, bucket, to.Bucket(name)) })
	})
}

func copyBucket(ctx context.Context, db *bolt.DB, name []byte, from *bolt.Bucket) error {
	records := from.Cursor()
	key, value := records.First()
	for {
		if err := cmp.Or(ctx.Err(), fsutil.NeedRoomFor("the new file", filepath.Dir(db.Path()), 0)); err != nil {
			return err
		}
		err := db.Update(func(tx *bolt.Tx) error {
			to, err := tx.CreateBucketIfNotExists(name)
			if err != nil {
				return err
			}
			// etcd fills its pages as far.
			to.FillPercent = 0.9
			for size, count := 0, 0; key != nil && size < batchBytes && count < batchRecords; key, value = records.Next() {
				if value == nil && from.Bucket(key) != nil {
					return fmt.Errorf("the bucket %q holds another bucket, which no etcd writes", name)
				}
				if err := to.Put(key, value); err != nil {
					return err
				}
				size, count = size+len(key)+len(value), count+1
			}
			return to.SetSequence(from.Sequence())
		})
		if err != nil || key == nil {
			return err
		}
	}
}

// compareBucket also finds an old file whose records are out of order, which the copy would have sorted.
func compareBucket(ctx context.Context, name []byte, from, to *bolt.Bucket) error {
	old, copied := from.Cursor(), to.Cursor()
	key, value := old.First()
	copiedKey, copiedValue := copied.First()
	for key != nil || copiedKey != nil {
		if !bytes.Equal(key, copiedKey) || !bytes.Equal(value, copiedValue) {
			return fmt.Errorf("the copy of the bucket %q differs from the original, so the database or the disk is damaged", name)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		key, value = old.Next()
		copiedKey, copiedValue = copied.Next()
	}
	return nil
}
