package gitops

import (
	"runtime"

	"golang.org/x/sync/errgroup"
)

// InParallel calls do for all items concurrently, and returns the results in the order of the items.
func InParallel[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, item := range items {
		group.Go(func() error {
			results[i] = do(item)
			return nil
		})
	}
	_ = group.Wait() // no task fails
	return results
}
