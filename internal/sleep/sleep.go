// Package sleep has a sleep that a context can end.
package sleep

import "time"

// Context is the part of a context that ends a sleep.
type Context interface{ Done() <-chan struct{} }

// For waits for the duration. It returns false if ctx ends first.
func For(ctx Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
