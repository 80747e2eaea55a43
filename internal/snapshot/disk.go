package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// RoomForEtcd covers the 64 MB log file that etcd allocates ahead when it starts.
const RoomForEtcd = 128 << 20

func freeSpace(dir string) (int64, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err != nil {
		return 0, fmt.Errorf("%s: %w", dir, err)
	}
	return int64(disk.Bavail * uint64(disk.Bsize)), nil
}

// NeedRoom returns an error unless the disk that holds dir has size bytes free.
func NeedRoom(dir string, size int64) error {
	free, err := freeSpace(dir)
	if err == nil && free < size {
		return fmt.Errorf("the disk that holds %s has under %d MiB of space left", dir, size>>20)
	}
	return err
}

// NeedRoomFor adds RoomForEtcd. Its error leaves the size out, which varies from try to try.
func NeedRoomFor(what, dir string, size int64) error {
	free, err := freeSpace(dir)
	if err == nil && free-RoomForEtcd < size {
		return fmt.Errorf("the disk that holds %s lacks the space for %s and %d MiB for etcd; free some, or enlarge it", dir, what, RoomForEtcd>>20)
	}
	return err
}

// Sync makes a file, or the names in a directory, outlast a power loss.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// WriteFile streams into a private file that must be new.
func WriteFile(path string, stream io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Dirty pages count against a container's memory limit, and hold up etcd's own syncs.
	const syncEvery = 16 << 20
	for written := int64(syncEvery); written == syncEvery && err == nil; {
		if written, err = io.Copy(file, io.LimitReader(stream, syncEvery)); err == nil {
			err = file.Sync()
		}
	}
	return cmp.Or(err, file.Close())
}

// TryLock takes a lock of flock's. It returns nil if another process holds the file.
func TryLock(path string, how int) (unlock func(), err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	if err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); err != nil {
		unlock()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, nil
		}
		return nil, err
	}
	return unlock, nil
}

// LockDir makes dir if need be, and keeps out a second run, as of a Job that is started twice.
func LockDir(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if unlock, err = TryLock(dir, syscall.LOCK_EX); unlock == nil && err == nil {
		err = fmt.Errorf("another run is still writing in %s; try again once it has ended", dir)
	}
	return unlock, err
}
