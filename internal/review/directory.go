package review

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var manifestExtensions = []string{".yaml", ".yml", ".json"}

// tree is a directory that the user named. Kustomize resolves links before it follows
// "..", so files are found by their real paths, and only shown by the user's.
type tree struct {
	name, root, repository string
	// joinable is set if a path below root can be shown by joining it to name.
	joinable bool
}

func (t tree) show(path string) string {
	if path == t.root {
		return t.name
	}
	if relative, err := filepath.Rel(t.root, path); err == nil {
		name := filepath.Join(t.name, relative)
		if t.joinable && filepath.IsLocal(relative) || realPath(name) == realPath(path) {
			return name
		}
	}
	return path
}

// realPath is absolute and free of links. A path that does not exist stays as it is.
func realPath(path string) string {
	if !filepath.IsAbs(path) {
		if dir, err := os.Getwd(); err == nil {
			path = dir + string(filepath.Separator) + path // Join would apply ".." before links
		}
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func isWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, dir+string(filepath.Separator))
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// repositoryOf is the outermost git checkout around dir, so that a submodule is not one, or "".
func repositoryOf(dir string) (root string) {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			root = dir
		}
	}
	return root
}

func findInDirectory(path string) ([]sourceReader, error) {
	t := tree{name: path, root: realPath(path)}
	t.repository, t.joinable = repositoryOf(t.root), realPath(filepath.Clean(path)) == t.root
	if kustomizationFile(t.root) != "" {
		return []sourceReader{surveyKustomization(t, t.root).build}, nil
	}

	files, dirs, err := t.walk()
	if err != nil {
		return nil, err
	}
	surveys := inParallel(dirs, func(_ int, dir string) *survey { return surveyKustomization(t, dir) })
	included := map[string]bool{}
	for _, s := range surveys {
		maps.Copy(included, s.includes)
	}
	byName := map[string]sourceReader{}
	for _, file := range files {
		if name := t.show(file); !included[realPath(file)] {
			byName[name] = func() (source, error) { return readLooseSource(name) }
		}
	}
	for _, s := range surveys {
		read := s.build
		if s.component || included[s.dir] {
			// It is no source, but in a cycle of kustomizations nobody else would report it.
			read = func() (source, error) { return source{problems: s.problems}, s.err }
		}
		byName[t.show(s.dir)] = read
	}
	var readers []sourceReader
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		readers = append(readers, byName[name])
	}
	return readers, nil
}

// walk finds every kustomization, and the manifests that lie under none. It enters
// neither hidden directories nor links to directories.
func (t tree) walk() (files, dirs []string, err error) {
	kustomized := map[string]bool{}
	err = filepath.WalkDir(t.root, func(path string, entry fs.DirEntry, err error) error {
		owned := kustomized[filepath.Dir(path)]
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			if !owned && slices.Contains(manifestExtensions, strings.ToLower(filepath.Ext(path))) && isRegular(path) {
				files = append(files, path)
			}
		case path != t.root && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		case kustomizationFile(path) != "":
			kustomized[path] = true
			dirs = append(dirs, path)
		default:
			kustomized[path] = owned
		}
		return nil
	})
	return files, dirs, err
}
