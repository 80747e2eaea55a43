package etcdbin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// etcdModule's root package is the etcd server's main package.
const etcdModule = "go.etcd.io/etcd/server/v3"

// The remedies that end an error's message.
const (
	fixGo      = "install Go and add it to PATH"
	fixDir     = "set " + DirEnv + " to a writable directory with free space"
	fixNetwork = "check the network and GOPROXY"
	fixBuild   = "check the free disk space and that Go is up to date"
)

func withRemedy(err error, remedy string) error { return fmt.Errorf("%w; %s", err, remedy) }

// install builds a version's binary, unless another caller gets there first.
func (s *Store) install(ctx context.Context, version string) error {
	goPath, err := exec.LookPath("go")
	if err != nil {
		return withRemedy(err, fixGo)
	}
	path, err := filepath.Abs(s.Path(version))
	if err != nil {
		return withRemedy(err, fixDir)
	}
	unlock, err := lockDir(ctx, filepath.Dir(path))
	if err != nil {
		return withRemedy(err, fixDir)
	}
	defer unlock()
	if !isMissing(path) {
		return nil
	}

	// The scratch directory is beside the binary, so that the rename is atomic. Its name is fixed, so that the
	// next build clears what a killed build left.
	scratch := filepath.Join(filepath.Dir(path), ".build")
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o700)); err != nil {
		return withRemedy(err, fixDir)
	}
	built, err := s.build(ctx, &toolchain{path: goPath, dir: scratch}, version)
	if err != nil {
		return err
	}
	if err := os.Rename(built, path); err != nil {
		return withRemedy(err, fixDir)
	}
	return nil
}

// build returns the path of a new binary in the toolchain's directory.
func (s *Store) build(ctx context.Context, tool *toolchain, version string) (string, error) {
	if err := tool.initModule(ctx); err != nil {
		return "", err
	}
	if err := checkPublished(ctx, tool, "v"+version); err != nil {
		return "", err
	}
	if s.Building != nil {
		s.Building(version)
	}
	if _, err := tool.run(ctx, "get", "-tool", etcdModule+"@v"+version); err != nil {
		return "", withRemedy(err, fixNetwork+", "+fixBuild)
	}
	built := filepath.Join(tool.dir, "etcd")
	if _, err := tool.run(ctx, "build", "-o", built, etcdModule); err != nil {
		return "", withRemedy(err, fixBuild)
	}
	return built, nil
}
