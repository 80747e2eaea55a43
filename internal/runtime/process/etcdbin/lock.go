package etcdbin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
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
		release, err := fsutil.TryLock(dir, syscall.LOCK_EX)
		if release != nil {
			return func() {
				_ = syscall.Rmdir(dir)
				release()
			}, nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("locking %s: %w", dir, err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockRetry):
		}
	}
}
