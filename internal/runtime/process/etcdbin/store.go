// Package etcdbin keeps one etcd binary for each version, and builds a missing one from
// its Go module.
//
// A binary that is present is used as it is, with no writes and no Go toolchain, so it
// may be a wrapper script in a read-only directory. A binary appears whole or not at
// all, and is built once however many goroutines and processes ask for it.
package etcdbin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// DirEnv is the environment variable that names the store's directory.
const DirEnv = "ETCDPLAN_ETCD_DIR"

// ErrNoSuchVersion means that no such etcd is published. Any other error from Ensure
// is a fault of this machine.
var ErrNoSuchVersion = errors.New("no such version")

var releasePattern = regexp.MustCompile(`^3(\.(0|[1-9][0-9]*)){2}$`)

// Store is a directory that holds <version>/etcd.
type Store struct {
	// Building, if set, is called when a build begins, which may take minutes.
	Building func(version string)

	dir string
}

// New returns the store in dir, which need not exist yet.
func New(dir string) *Store { return &Store{dir: dir} }

// Open returns the store in $ETCDPLAN_ETCD_DIR, or else in the user's cache directory.
func Open() (*Store, error) {
	dir := os.Getenv(DirEnv)
	if dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("no place for etcd binaries: %w; set %s to a directory", err, DirEnv)
		}
		dir = filepath.Join(cache, "etcdplan", "etcd")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("no place for etcd binaries: %w; set %s to an absolute path", err, DirEnv)
	}
	return New(dir), nil
}

// Path returns where the binary of a version, such as 3.6.17 or v3.6.17, belongs.
func (s *Store) Path(version string) string {
	return filepath.Join(s.dir, strings.TrimPrefix(version, "v"), "etcd")
}

// Ensure returns the path of a version's binary, and builds it first if it is missing.
func (s *Store) Ensure(ctx context.Context, version string) (path string, err error) {
	version = strings.TrimPrefix(version, "v")
	if !releasePattern.MatchString(version) {
		return "", fmt.Errorf("etcd %s: %w", version, ErrNoSuchVersion)
	}
	path = s.Path(version)
	if isMissing(path) {
		switch err := s.install(ctx, version); {
		case errors.Is(err, ErrNoSuchVersion):
			return "", fmt.Errorf("etcd %s: %w", version, err)
		case err != nil && ctx.Err() != nil:
			return "", fmt.Errorf("building etcd %s: %w", version, ctx.Err())
		case err != nil:
			return "", fmt.Errorf("cannot build etcd %s: %w, or put an etcd binary at %s", version, err, path)
		}
	}
	if _, err := exec.LookPath(path); err != nil {
		return "", fmt.Errorf("cannot run etcd %s: %w; make it an executable file, or remove it to have it built",
			version, err)
	}
	return path, nil
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
