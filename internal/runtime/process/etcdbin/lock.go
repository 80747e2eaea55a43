package etcdbin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// lockRetry is the pause between two attempts to lock. A blocking flock could not be cancelled.
const lockRetry = 50 * time.Millisecond

// lockDir creates dir and locks it against other goroutines and processes. The lock
// needs no file, and ends with its process. Unlocking removes dir if it is empty.
func lockDir(ctx context.Context, dir string) (unlock func(), err error) {
	for {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
		held, err := tryLock(dir)
		if err == nil {
			return func() {
				_ = syscall.Rmdir(dir)
				_ = held.Close()
			}, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("locking %s: %w", dir, err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockRetry):
		}
	}
}

func tryLock(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil && !isStillAt(file, dir) {
		err = fs.ErrNotExist // the last holder removed it after it was opened here
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func isStillAt(file *os.File, path string) bool {
	opened, openedErr := file.Stat()
	current, currentErr := os.Stat(path)
	return openedErr == nil && currentErr == nil && os.SameFile(opened, current)
}
