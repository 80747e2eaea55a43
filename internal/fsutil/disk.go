// Package fsutil writes files durably, locks directories, and checks for free space.
package fsutil

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// RoomForEtcd is the disk space that is kept free for etcd. It covers the 64 MB log file that etcd
// preallocates when it starts.
const RoomForEtcd = 128 << 20

// evictionThresholds are the percentages of free disk space below which a kubelet may evict pods: its
// defaults for images and for the node, and the value that many distributions set instead.
var evictionThresholds = []int64{15, 10, 5}

// Space returns the free and the total bytes of the disk that holds dir.
func Space(dir string) (free, total int64, err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err != nil {
		return 0, 0, fmt.Errorf("%s: %w", dir, err)
	}
	return int64(disk.Bavail * uint64(disk.Bsize)), int64(disk.Blocks * uint64(disk.Bsize)), nil
}

// NextThreshold returns the eviction threshold that the disk reaches next as it fills, in percent, or 0. If the
// disk is already below a threshold, either this kubelet does not use that threshold, or a new write is not the
// cause.
func NextThreshold(free, total int64) (percent int64) {
	for _, percent := range evictionThresholds {
		if free >= total/100*percent {
			return percent
		}
	}
	return 0
}

// thresholdCrossed returns the eviction threshold that the disk would fall below with size more bytes, or 0.
func thresholdCrossed(free, total, size int64) (percent int64) {
	if percent = NextThreshold(free, total); free-size < total/100*percent {
		return percent
	}
	return 0
}

// SameDisk reports whether two directories may take their space from one disk. It compares sizes, and not
// devices, since each subvolume of btrfs and each dataset of ZFS is a device of its own. In doubt, it reports true.
func SameDisk(a, b string) bool {
	aFree, aTotal, aErr := Space(a)
	bFree, bTotal, bErr := Space(b)
	return aErr != nil || bErr != nil || aTotal == bTotal || max(aFree-bFree, bFree-aFree) < RoomForEtcd
}

// NeedNoPressure returns an error if a snapshot of this size could make the kubelet evict pods.
func NeedNoPressure(dir string, size int64) error {
	free, total, err := Space(dir)
	if percent := thresholdCrossed(free, total, size+RoomForEtcd); err == nil && percent > 0 {
		return fmt.Errorf("a snapshot would leave under %d%% of the disk that holds %s free, where the kubelet evicts pods; free some space, or enlarge the disk", percent, dir)
	}
	return err
}

// NeedRoom returns an error unless the disk that holds dir has size bytes free.
func NeedRoom(dir string, size int64) error {
	free, _, err := Space(dir)
	if err == nil && free < size {
		return fmt.Errorf("the disk that holds %s has under %d MiB of space left", dir, size>>20)
	}
	return err
}

// NeedRoomFor returns an error unless the disk that holds dir has size bytes free, plus RoomForEtcd. The
// error omits the size, which varies between attempts.
func NeedRoomFor(what, dir string, size int64) error {
	free, _, err := Space(dir)
	if err == nil && free-RoomForEtcd < size {
		return fmt.Errorf("the disk that holds %s lacks the space for %s and %d MiB for etcd; free some space, or enlarge the disk", dir, what, RoomForEtcd>>20)
	}
	return err
}

// Sync flushes a file, or the entries of a directory, so that they survive a power loss.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// WriteFile copies a stream into a new file that only its owner can read. It fails before the disk is full.
func WriteFile(path string, stream io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(Fill(file, stream), file.Close())
}

// Fill copies a stream into a file, and syncs the file. It fails before the disk is full.
func Fill(file *os.File, stream io.Reader) (err error) {
	// Fill syncs often, because dirty pages count against a container's memory limit, and delay etcd's own
	// syncs.
	const syncEvery = 4 << 20
	for written := int64(syncEvery); written == syncEvery && err == nil; {
		if written, err = io.Copy(file, io.LimitReader(stream, syncEvery)); err == nil {
			err = cmp.Or(file.Sync(), NeedRoomFor("the snapshot", filepath.Dir(file.Name()), 0))
		}
	}
	return err
}

// TryLock locks a file or a directory with flock, without waiting. If the lock is held elsewhere, TryLock
// returns a nil unlock and no error.
func TryLock(path string, how int) (unlock func(), err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	descriptor := int(file.Fd())
	unlock = sync.OnceFunc(func() {
		// Closing alone would leave the lock with a child that is between its fork and its exec.
		_ = syscall.Flock(descriptor, syscall.LOCK_UN)
		_ = file.Close()
	})
	if err := syscall.Flock(descriptor, how|syscall.LOCK_NB); err != nil {
		unlock()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, nil
		}
		return nil, err
	}
	if !isStillAt(file, path) {
		// The previous holder has removed the file since it was opened here, so this lock excludes nobody.
		unlock()
		return nil, &fs.PathError{Op: "flock", Path: path, Err: fs.ErrNotExist}
	}
	return unlock, nil
}

func isStillAt(file *os.File, path string) bool {
	opened, openedErr := file.Stat()
	current, currentErr := os.Stat(path)
	return openedErr == nil && currentErr == nil && os.SameFile(opened, current)
}

// ErrLocked is LockDir's error while another run holds the lock.
var ErrLocked = errors.New("another run is still writing")

// LockDir creates dir if necessary, and locks it. It fails if another run holds the lock, as when a Job is
// started twice.
func LockDir(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if unlock, err = TryLock(dir, syscall.LOCK_EX); unlock == nil && err == nil {
		err = fmt.Errorf("%w in %s; try again once it has ended", ErrLocked, dir)
	}
	return unlock, err
}
