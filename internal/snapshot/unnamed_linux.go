package snapshot

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// createUnnamed creates a file that link puts at path. It returns nil if that does not work here.
func createUnnamed(path string) (file *os.File, link func() error) {
	create := func() (*os.File, func() error) {
		fd, err := unix.Open(filepath.Dir(path), unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return nil, nil
		}
		return os.NewFile(uintptr(fd), path), func() error {
			return os.NewSyscallError("linkat", unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW))
		}
	}
	// A security policy may forbid only the link, so an empty file tries it first.
	trial, link := create()
	if trial == nil {
		return nil, nil
	}
	defer func() { _ = trial.Close() }()
	if link() != nil || os.Remove(path) != nil {
		return nil, nil
	}
	return create()
}
