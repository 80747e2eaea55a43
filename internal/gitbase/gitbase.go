// Package gitbase copies a path out of a git commit, with whatever it may refer to.
//
// It only reads the repository: it fetches nothing, runs no hook or filter, and leaves the
// working tree, the index and .git as they are.
package gitbase

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Base is a path as a commit has it, in a temporary directory.
type Base struct {
	// Path is the copy. It is empty if the commit has no such path.
	Path string

	dir, copied string
	// given and top are the user's names for the path and for the repository.
	given, top string
}

// Open copies path, which need not exist any more, as it is at ref. Close removes the copy.
func Open(ctx context.Context, ref, path string) (*Base, error) {
	if ref == "" || strings.HasPrefix(ref, "-") {
		return nil, fmt.Errorf("%q is not a git revision; name a branch, a tag or a commit", ref)
	}
	cwd, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	if cwd, err = filepath.EvalSymlinks(cwd); err != nil {
		return nil, err
	}
	absolute := filepath.Clean(path)
	if !filepath.IsAbs(path) {
		absolute = filepath.Join(cwd, path)
	}
	repo, below, err := locate(ctx, absolute)
	if err != nil {
		return nil, err
	}
	commit, err := repo.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}

	b := &Base{given: path, top: string(repo)}
	if top, err := filepath.Rel(cwd, b.top); err == nil && !filepath.IsAbs(path) {
		b.top = top
	}
	if b.dir, err = temporaryDir(); err != nil {
		return nil, err
	}
	if err := repo.export(ctx, commit, below, b.dir); err != nil {
		return nil, errors.Join(fmt.Errorf("copying %s: %w", ref, err), b.Close())
	}
	b.copied = filepath.Join(b.dir, below)
	if _, err := os.Stat(b.copied); err == nil {
		b.Path = b.copied
	}
	return b, nil
}

// temporaryDir is free of links, so that a path in it has only one spelling.
func temporaryDir() (string, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return "", err
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "etcdplan-base-")
}

// locate finds the repository around a path, and the path below its top. Links inside the
// repository are not followed, since the commit may have others.
func locate(ctx context.Context, path string) (repository, string, error) {
	existing := path
	for !isDir(existing) && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
	}
	top, err := repository(existing).output(ctx, "rev-parse", "--show-toplevel")
	if err != nil {
		return "", "", fmt.Errorf("found no git repository around %s: %w", path, err)
	}

	below := ""
	for prefix := path; ; prefix = filepath.Dir(prefix) {
		if resolved, err := filepath.EvalSymlinks(prefix); err == nil {
			if inside, err := filepath.Rel(top, resolved); err == nil && filepath.IsLocal(inside) {
				below = filepath.Join(inside, strings.TrimPrefix(path, prefix))
			}
		}
		if prefix == filepath.Dir(prefix) {
			break
		}
	}
	if below == "" {
		return "", "", fmt.Errorf("%s is outside the repository %s", path, top)
	}
	return repository(top), below, nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Show rewrites the copy's paths in a text as the user would name the originals.
func (b *Base) Show(text string) string {
	if text == b.copied {
		return b.given
	}
	within := func(dir string) string {
		if dir = filepath.Clean(dir); dir == "." {
			return ""
		}
		return dir + string(filepath.Separator)
	}
	return strings.ReplaceAll(strings.ReplaceAll(text, within(b.copied), within(b.given)), within(b.dir), within(b.top))
}

// Close removes the copy.
func (b *Base) Close() error { return os.RemoveAll(b.dir) }
