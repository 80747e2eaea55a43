//go:build !linux

package snapshot

import "os"

// createUnnamed returns nil, since only Linux has files that get their name later.
func createUnnamed(string) (file *os.File, link func() error) { return nil, nil }
