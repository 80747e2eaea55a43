package gitbase

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// maxCommits bounds the time that listing a long history takes.
const maxCommits = 10_000

// History is the branch that led to Ref, in the repository around Path. It follows first parents, because those are the commits that a
// cluster was given.
type History struct{ Ref, Path string }

// Commit is one step of a History.
type Commit struct {
	// Parent is empty for the repository's first commit, and for a shallow clone's.
	Parent string
	// changed holds the changed paths, from the repository's top.
	changed []string
}

// Commits lists the commits, newest first. whole is false if there are earlier commits that are not listed.
func (h History) Commits(ctx context.Context) (commits []Commit, whole bool, err error) {
	repo, commit, _, err := find(ctx, h.Ref, h.Path)
	if err != nil {
		return nil, false, err
	}
	// A slash marks each commit, because no path starts with a slash. The options override the user's settings, which could start a
	// program.
	log, err := repo.output(ctx, "-c", "log.showRoot=true", "log", "--first-parent", "-m", "--name-only", "-z", "--format=/%P",
		"--no-renames", "--no-show-signature", "--ignore-submodules=none", "--max-count="+strconv.Itoa(maxCommits), commit, "--")
	if err != nil {
		return nil, false, err
	}
	for word := range strings.SplitSeq(log, "\x00") {
		if parents, isCommit := strings.CutPrefix(word, "/"); isCommit {
			first, _, _ := strings.Cut(parents, " ")
			commits = append(commits, Commit{Parent: first})
		} else if last := len(commits) - 1; last >= 0 && word != "" {
			commits[last].changed = append(commits[last].changed, strings.TrimPrefix(word, "\n"))
		}
	}
	shallow, err := repo.output(ctx, "rev-parse", "--is-shallow-repository")
	return commits, shallow != "true" && len(commits) < maxCommits, err
}

// Changes reports whether the commit changes one of the paths, or a link or a submodule on the way to one.
func (c Commit) Changes(paths []string) bool {
	return slices.ContainsFunc(c.changed, func(changed string) bool {
		return slices.ContainsFunc(paths, func(path string) bool {
			rest, within := strings.CutPrefix(path, changed)
			return within && (rest == "" || rest[0] == '/')
		})
	})
}

// FromTop names files of a copy as a Commit does.
func FromTop(files []string) (paths []string) {
	for _, file := range files {
		if i := strings.Index(file, copyPrefix); i >= 0 {
			_, path, _ := strings.Cut(filepath.ToSlash(file[i:]), "/")
			paths = append(paths, path)
		}
	}
	return paths
}
