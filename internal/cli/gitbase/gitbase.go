// Package gitbase copies a git commit out of its repository, and lists the commits before it.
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

// copyPrefix starts the name of every copy's directory.
const copyPrefix = "etcdplan-base-"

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
	repo, commit, below, err := find(ctx, ref, path)
	if err != nil {
		return nil, err
	}
	b := &Base{given: path, top: string(repo)}
	if cwd, err := workingDir(); err == nil && !filepath.IsAbs(path) {
		if top, err := filepath.Rel(cwd, b.top); err == nil {
			b.top = top
		}
	}
	if b.dir, err = temporaryDir(); err != nil {
		return nil, err
	}
	if err := repo.export(ctx, commit, b.dir); err != nil {
		return nil, errors.Join(fmt.Errorf("copying %s: %w", ref, err), b.Close())
	}
	b.copied = filepath.Join(b.dir, below)
	if _, err := os.Stat(b.copied); err == nil {
		b.Path = b.copied
	}
	return b, nil
}

// find returns the repository around a path, the commit that ref names, and the path from the repository's top.
func find(ctx context.Context, ref, path string) (repo repository, commit, below string, err error) {
	if ref == "" || strings.HasPrefix(ref, "-") {
		return "", "", "", fmt.Errorf("%q is not a git revision; name a branch, a tag or a commit", ref)
	}
	if !filepath.IsAbs(path) {
		cwd, err := workingDir()
		if err != nil {
			return "", "", "", err
		}
		path = filepath.Join(cwd, path)
	}
	if repo, below, err = locate(ctx, filepath.Clean(path)); err == nil {
		commit, err = repo.resolve(ctx, ref)
	}
	return repo, commit, below, err
}

func workingDir() (string, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(cwd)
}

// temporaryDir creates a directory and returns its path without links, so that a path in it has only one spelling.
func temporaryDir() (string, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return "", err
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, copyPrefix)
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
