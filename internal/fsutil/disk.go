// Package fsutil writes files durably, locks directories, and checks for free space.
package fsutil

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// RoomForEtcd covers the 64 MB log file that etcd allocates ahead when it starts.
const RoomForEtcd = 128 << 20

// evictionThresholds are the percentages of a disk that a kubelet wants free: its own defaults
// for images and for the node, and what many distributions set instead.
var evictionThresholds = []int64{15, 10, 5}

func space(dir string) (free, total int64, err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err != nil {
		return 0, 0, fmt.Errorf("%s: %w", dir, err)
	}
	return int64(disk.Bavail * uint64(disk.Bsize)), int64(disk.Blocks * uint64(disk.Bsize)), nil
}

// thresholdCrossed is the eviction threshold that size more bytes would take a disk below, or 0.
// One that the disk is below already is either not this kubelet's, or not crossed by us.
func thresholdCrossed(free, total, size int64) (percent int64) {
	for _, percent := range evictionThresholds {
		if wanted := total / 100 * percent; free >= wanted && free-size < wanted {
			return percent
		}
	}
	return 0
}

// NeedNoPressure returns an error if a snapshot of this size could have the kubelet evict pods.
func NeedNoPressure(dir string, size int64) error {
	free, total, err := space(dir)
	if percent := thresholdCrossed(free, total, size+RoomForEtcd); err == nil && percent > 0 {
		return fmt.Errorf("a snapshot would leave under %d%% of the disk that holds %s free, where the kubelet evicts pods; free some, or enlarge it", percent, dir)
	}
	return err
}

// NeedRoom returns an error unless the disk that holds dir has size bytes free.
func NeedRoom(dir string, size int64) error {
	free, _, err := space(dir)
	if err == nil && free < size {
		return fmt.Errorf("the disk that holds %s has under %d MiB of space left", dir, size>>20)
	}
	return err
}

// NeedRoomFor adds RoomForEtcd. Its error leaves the size out, which varies from try to try.
func NeedRoomFor(what, dir string, size int64) error {
	free, _, err := space(dir)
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

// WriteFile streams into a private file that must be new. It stops short of filling the disk.
func WriteFile(path string, stream io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(Fill(file, stream), file.Close())
}

// Fill copies a stream into a file, syncs the file and closes it.
func Fill(file *os.File, stream io.Reader) (err error) {
	// Dirty pages count against a container's memory limit, and hold up etcd's own syncs.
	const syncEvery = 16 << 20
	for written := int64(syncEvery); written == syncEvery && err == nil; {
		if written, err = io.Copy(file, io.LimitReader(stream, syncEvery)); err == nil {
			err = cmp.Or(file.Sync(), NeedRoomFor("the snapshot", filepath.Dir(file.Name()), 0))
		}
	}
	return err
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
