// Package gitops works out what Flux, Argo CD or kubectl would apply from a tree of files.
//
// It follows each Flux Kustomization and Argo CD Application to its path, and says what it
// cannot know without a cluster. It writes no file and opens no connection. Kustomize would,
// so whoever calls Build must first make sure that nothing in the build is remote.
package gitops

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
)

const separator = string(filepath.Separator)

// Tree is a path that the user named. Kustomize resolves links before it follows
// "..", so files are found by their real paths, and only shown by the user's.
type Tree struct {
	name, root string
	// repository is the outermost git checkout around root, and checkout is the innermost, which may be a submodule. Both are empty
	// outside git.
	repository, checkout string
	// joinable is set if a path below root can be shown by joining it to name.
	joinable bool

	files []File
	// withPlans holds each manifest that mentions plans, and the directories above it.
	withPlans map[string]bool
	// substitutions is the text of every file that may name a ConfigMap or a Secret for its variables.
	substitutions string
	// variableNames is set if such a file has a variable in a name, which can then stand for any ConfigMap or Secret.
	variableNames bool
	// programs are the Jsonnet and CUE files, which can import each other.
	programs []string
	// overrides holds the override files of Argo CD that an Application has used.
	overrides map[string]bool
}

// Open lists the files at a path, and those elsewhere in its repository that may apply them.
func Open(path string) (*Tree, error) {
	t := &Tree{name: path, root: RealPath(path), withPlans: map[string]bool{}, overrides: map[string]bool{}}
	t.joinable = RealPath(filepath.Clean(path)) == t.root
	for dir := t.root; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			if t.repository = dir; t.checkout == "" {
				t.checkout = dir
			}
		}
	}
	return t, t.list()
}

// Show names a path as the user would.
func (t *Tree) Show(path string) string {
	if path == t.root {
		return t.name
	}
	if relative, err := filepath.Rel(t.root, path); err == nil {
		name := filepath.Join(t.name, relative)
		if (t.joinable && filepath.IsLocal(relative)) || RealPath(name) == RealPath(path) {
			return name
		}
	}
	return path
}

// Place names a path in a way that is the same in a copy of the tree.
func (t *Tree) Place(path string) string {
	relative, _ := filepath.Rel(t.root, path) // both are absolute
	return relative
}

// Allows reports whether a real path may be read. Flux would not find a file outside the repository, and an error about such a file
// could show its content in a pull request.
func (t *Tree) Allows(path string) bool { return t.repository == "" || IsWithin(path, t.repository) }

// HasPlans reports whether a manifest at or below a real path mentions plans.
func (t *Tree) HasPlans(path string) bool { return t.withPlans[path] }

// Key hashes a text, and the names and contents of the files at or below some paths.
func (t *Tree) Key(text string, paths ...string) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", text)
	for _, top := range paths {
		// What cannot be read is left out, which changes the key too.
		_ = filepath.WalkDir(RealPath(top), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == ".git" && entry.IsDir() {
				return fs.SkipDir
			}
			if IsRegular(path) && t.Allows(RealPath(path)) {
				if file, err := os.Open(path); err == nil {
					fmt.Fprintf(hash, "%q", t.Place(top)+strings.TrimPrefix(path, RealPath(top)))
					_, _ = io.CopyN(hash, file, maxFileSize)
					_ = file.Close()
				}
			}
			return nil
		})
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// RealPath returns an absolute path without links. A path that does not exist is only made absolute.
func RealPath(path string) string {
	if !filepath.IsAbs(path) {
		if dir, err := os.Getwd(); err == nil {
			path = dir + separator + path // Join would apply ".." before links
		}
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// IsWithin reports whether path is dir, or lies below it.
func IsWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, separator)+separator)
}

// IsRegular reports whether a path is a regular file, or a link to one.
func IsRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// KustomizationFile returns the path of a directory's kustomization file, or "".
func KustomizationFile(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if path := filepath.Join(dir, name); IsRegular(path) {
			return path
		}
	}
	return ""
}

// ChartOf returns the directory of the Helm chart that has a file among its templates, or "".
func ChartOf(file string) string {
	for dir := filepath.Dir(file); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if chart := filepath.Dir(dir); filepath.Base(dir) == "templates" && isChart(chart) {
			return chart
		}
	}
	return ""
}

func isChart(dir string) bool { return IsRegular(filepath.Join(dir, "Chart.yaml")) }
