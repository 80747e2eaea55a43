package restore

import (
	"context"
	"time"
)

// cleanUpWithin is how long Interruptible lets work that heeds its context clean up.
const cleanUpWithin = 500 * time.Millisecond

// Interruptible runs work, and returns soon after ctx ends, even if work goes on. etcd's libraries cannot be
// interrupted, and take many seconds for a large database. After an interruption, the caller must remove the
// directory that work writes to, and the process must end.
func Interruptible[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return result, err
		}
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(cleanUpWithin):
		}
	}
	return none, context.Cause(ctx)
}
