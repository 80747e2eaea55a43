package gitops

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// applicationSet holds the parts of an Argo CD ApplicationSet that tell which files it concerns.
// Only the cluster can run its generators.
type applicationSet struct {
	Spec struct {
		Generators    any
		TemplatePatch string
		Template      struct {
			Spec struct {
				Source  templateSource
				Sources []templateSource
			}
		}
	}
}

type templateSource struct {
	Path      string
	Kustomize map[string]any
}

var placeholder = regexp.MustCompile(`\{\{.*?\}\}`)

// asGlob turns a path of a template or of a generator into a pattern for matchesGlob.
func asGlob(path string) string {
	return strings.ReplaceAll(filepath.Clean(placeholder.ReplaceAllString(path, "*")), "**/", "*")
}

// generatorGlobs returns the patterns that git generators, at any depth, list under key: "files" or "directories".
func generatorGlobs(generators any, key string) (globs []string) {
	switch value := generators.(type) {
	case []any:
		for _, item := range value {
			globs = append(globs, generatorGlobs(item, key)...)
		}
	case map[string]any:
		items, _ := value[key].([]any)
		for _, item := range items {
			fields, _ := item.(map[string]any)
			if path, ok := fields["path"].(string); ok {
				globs = append(globs, asGlob(path))
			}
		}
		for _, inner := range value {
			globs = append(globs, generatorGlobs(inner, key)...)
		}
	}
	return globs
}

// matchesBelow reports whether the end of a real path matches one of the patterns.
func matchesBelow(globs []string, path string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return matchesGlob("*/"+glob, path) })
}

// followApplicationSet returns a unit that only names the ApplicationSet. The caveat's evidence
// includes the files from which generators take parameters, since a parameter can change a plan.
func (r *resolver) followApplicationSet(o Object) []*Unit {
	var set applicationSet
	_ = o.decode(&set) // a malformed ApplicationSet is still named
	var parameters []string
	if globs := generatorGlobs(set.Spec.Generators, "files"); len(globs) > 0 {
		top, _ := r.locate(o, "")
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && entry.Name() == ".git" {
				return fs.SkipDir
			}
			if IsRegular(path) && matchesBelow(globs, path) {
				parameters = append(parameters, path)
			}
			return nil
		})
	}
	u := &Unit{}
	u.addCaveat(r.Key(o.JSON, parameters...), "creates its Applications in the cluster, so their settings and parameters are not applied here")
	return []*Unit{u}
}

// noteApplicationSet adds a note to each kustomization that the ApplicationSet may apply with settings of its own.
func (r *resolver) noteApplicationSet(o Object, units []*Unit) {
	var set applicationSet
	_ = o.decode(&set) // Argo CD applies nothing of a malformed ApplicationSet
	var globs []string
	for _, source := range append(set.Spec.Template.Spec.Sources, set.Spec.Template.Spec.Source) {
		if source.Path == "" || (len(source.Kustomize) == 0 && set.Spec.TemplatePatch == "") {
			continue
		}
		directories := generatorGlobs(set.Spec.Generators, "directories")
		if glob := asGlob(source.Path); glob != "*" || len(directories) == 0 {
			directories = []string{glob}
		}
		globs = append(globs, directories...)
	}
	note := fmt.Sprintf("%s in %s may apply this plan with kustomize settings of its own, which are not applied here", o, r.Show(o.File))
	for _, u := range units {
		if u.Via == "" && isDir(u.path) && matchesBelow(globs, u.path) && !slices.Contains(u.Notes, note) {
			u.Notes = append(u.Notes, note)
		}
	}
}
