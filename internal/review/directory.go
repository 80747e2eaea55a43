package review

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var manifestExtensions = []string{".yaml", ".yml", ".json"}

// tree is a directory that the user named. Kustomize resolves links before it follows
// "..", so files are found by their real paths, and only shown by the user's.
type tree struct{ name, root string }

func (t tree) show(path string) string {
	if path == t.root {
		return t.name
	}
	if relative, err := filepath.Rel(t.root, path); err == nil {
		if name := filepath.Join(t.name, relative); realPath(name) == realPath(path) {
			return name
		}
	}
	return path
}

// realPath is absolute and free of links. A path that does not exist stays as it is.
func realPath(path string) string {
	if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = dir + string(filepath.Separator) + path // Join would apply ".." before links
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func readDirectory(path string) ([]source, error) {
	t := tree{name: path, root: realPath(path)}
	if kustomizationFile(t.root) != "" {
		s := surveyKustomization(t, t.root)
		return []source{s.build()}, s.err
	}

	files, surveys, err := t.walk()
	if err != nil {
		return nil, err
	}
	included := func(path string) bool {
		return slices.ContainsFunc(surveys, func(s *survey) bool { return s.includes[path] })
	}
	var sources []source
	for _, file := range files {
		if included(realPath(file)) {
			continue
		}
		src, err := readFileSource(t.show(file))
		if err != nil {
			return nil, err
		}
		// A repository holds templates and other files that are not YAML, and not our concern.
		if !src.unrelated {
			sources = append(sources, src)
		}
	}
	for _, s := range surveys {
		switch {
		case s.err != nil:
			return nil, s.err
		case s.component || included(s.dir):
			// It is no source, but in a cycle of kustomizations nobody else would report it.
			sources = append(sources, source{problems: s.problems})
		default:
			sources = append(sources, s.build())
		}
	}
	slices.SortFunc(sources, func(a, b source) int { return strings.Compare(a.name, b.name) })
	return sources, nil
}

// walk finds every kustomization, and the manifests that lie under none. It enters
// neither hidden directories nor links to directories.
func (t tree) walk() (files []string, surveys []*survey, err error) {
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
			surveys = append(surveys, surveyKustomization(t, path))
		default:
			kustomized[path] = owned
		}
		return nil
	})
	return files, surveys, err
}
