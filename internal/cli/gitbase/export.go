package gitbase

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// The modes of git's entries that are not files.
const (
	modeLink      = "120000"
	modeSubmodule = "160000"
)

// maxCopied is how much of a file is copied. The loader rejects a smaller file already, so the rest is never read.
const maxCopied = 17 << 20

type entry struct{ mode, id, path string }

// export writes a whole commit into dir, since a file anywhere may patch a plan. `git archive`
// would drop and rewrite files by their attributes, which Flux does not.
func (r repository) export(ctx context.Context, commit, dir string) error {
	entries, err := r.list(ctx, commit)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	// An empty .git marks the top of the copy, so that the loader keeps references inside it.
	if err := root.WriteFile(".git", nil, 0o600); err != nil {
		return err
	}
	return r.write(ctx, entries, root)
}

func (r repository) list(ctx context.Context, commit string) ([]entry, error) {
	listing, err := r.output(ctx, "ls-tree", "-r", "-z", "--full-tree", commit)
	var entries []entry
	for line := range strings.SplitSeq(listing, "\x00") {
		head, name, _ := strings.Cut(line, "\t")
		if words := strings.Fields(head); len(words) == 3 {
			entries = append(entries, entry{mode: words[0], id: words[2], path: name})
		}
	}
	return entries, err
}

func (r repository) write(ctx context.Context, entries []entry, root *os.Root) error {
	var blobs []entry
	var ids strings.Builder
	for _, e := range entries {
		if e.mode != modeSubmodule {
			blobs = append(blobs, e)
			ids.WriteString(e.id + "\n")
		} else if err := r.writeSubmodule(ctx, e, root); err != nil {
			return err
		}
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cmd := r.command(ctx, "cat-file", "--batch", "--buffer")
	cmd.Stdin = strings.NewReader(ids.String())
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	out := &tree{root: root}
	defer out.leave()
	batch := bufio.NewReaderSize(pipe, 1<<16)
	for _, e := range blobs {
		if err := out.add(e, batch); err != nil {
			stop()
			_ = cmd.Wait() // it was killed
			return err
		}
	}
	return cmd.Wait()
}

// writeSubmodule writes a submodule's files, unless the submodule is not checked out or lacks the commit. A base in such a submodule
// is then reported as missing, and other plans are unaffected.
func (r repository) writeSubmodule(ctx context.Context, e entry, root *os.Root) error {
	inner := repository(filepath.Join(string(r), e.path))
	_, absent := os.Lstat(filepath.Join(string(inner), ".git"))
	entries, unknown := inner.list(ctx, e.id)
	if absent != nil || unknown != nil {
		return ctx.Err()
	}
	if err := root.MkdirAll(e.path, 0o700); err != nil {
		return err
	}
	below, err := root.OpenRoot(e.path)
	if err != nil {
		return err
	}
	return errors.Join(inner.write(ctx, entries, below), below.Close())
}

// tree writes files, and keeps the last directory open, since git lists neighbours together.
type tree struct {
	root *os.Root
	name string
	dir  *os.Root
}

func (t *tree) enter(name string) (err error) {
	if t.dir != nil && t.name == name {
		return nil
	}
	t.leave()
	if err := t.root.MkdirAll(name, 0o700); err != nil {
		return err
	}
	t.name = name
	t.dir, err = t.root.OpenRoot(name)
	return err
}

func (t *tree) leave() {
	if t.dir != nil {
		_ = t.dir.Close() // nothing is written through a directory's handle
		t.dir = nil
	}
}

// add takes the next object from the output of `git cat-file --batch`.
func (t *tree) add(e entry, batch *bufio.Reader) error {
	var id, kind string
	var size int64
	header, _ := batch.ReadString('\n') // a short one does not scan
	if _, err := fmt.Sscan(header, &id, &kind, &size); err != nil {
		return fmt.Errorf("git cannot read %s; if this is a partial clone, clone again without --filter", e.path)
	}
	if err := t.enter(path.Dir(e.path)); err != nil {
		return err
	}
	content := make([]byte, min(size, maxCopied))
	if _, err := io.ReadFull(batch, content); err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, batch, size-int64(len(content))+1); err != nil {
		return err
	}
	if e.mode == modeLink {
		return t.dir.Symlink(string(content), path.Base(e.path))
	}
	return t.dir.WriteFile(path.Base(e.path), content, 0o600)
}
