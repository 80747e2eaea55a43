package gitops

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// maxLinked bounds the directories entered through links, which can multiply a tree.
const maxLinked = 10_000

var (
	manifestExtensions = []string{".yaml", ".yml", ".json"}
	programExtensions  = []string{".jsonnet", ".libsonnet", ".cue"}
	variableInName     = regexp.MustCompile(`\bname"?: *["']?[\w.-]*\$\{`)
)

// File is a file of a tree that has to do with plans, or with applying them.
type File struct {
	// Path may lead through links, and Real does not.
	Path, Real string
	// Suspicion is the message to show if no plan is read from the file. Likely is true if the file probably holds a plan.
	Suspicion string
	Likely    bool
	// link is the target of a link that was not followed.
	link string

	kustomization bool
	// manifest is true if the file may hold a plan, an object that applies a plan, or variables.
	manifest bool
	// outside is true if the file is in the repository, but not in the tree.
	outside bool
}

// Suspects returns the files that mention a plan or what applies a plan, and the links that were not followed. Call it after Resolve.
func (t *Tree) Suspects() []File {
	return slices.DeleteFunc(slices.Clone(t.files), func(f File) bool { return f.outside || f.Suspicion == "" || t.overrides[f.Real] })
}

// KeyOf returns a hash of a suspect. For a program, the hash covers every file that the program could import.
func (t *Tree) KeyOf(f File) string {
	if f.link != "" {
		return t.Key(t.Place(f.Path) + f.link)
	}
	if slices.Contains(programExtensions, filepath.Ext(f.Path)) {
		return t.Key(t.Place(f.Path), t.programs...)
	}
	return t.Key("", f.Path)
}

type walker struct {
	*Tree
	outside bool
	entered []string
	linked  int
	// appliers is set once a file may hold a Flux Kustomization or an Argo CD Application.
	appliers      bool
	substitutions strings.Builder
}

func (t *Tree) list() error {
	w := &walker{Tree: t}
	if err := w.visit(t.root, t.root, false); err != nil {
		return err
	}
	if own := len(t.files); t.checkout != "" && t.checkout != t.root {
		// Errors outside the tree are ignored, because the user did not ask for those files.
		w.outside = true
		if _ = w.visit(t.checkout, t.checkout, false); !w.appliers {
			t.files = t.files[:own]
		}
	}
	t.substitutions = w.substitutions.String()
	t.variableNames = variableInName.MatchString(t.substitutions)
	return nil
}

func (w *walker) visit(path, target string, hidden bool) error {
	info, err := os.Lstat(target)
	if err == nil && info.Mode()&os.ModeSymlink != 0 {
		link, _ := os.Readlink(target) // it is one
		// Outside a repository, nothing says where the tree ends, so a link may lead only as far as a sibling directory.
		if target = RealPath(target); !w.Allows(target) || (w.repository == "" && isDir(target) && !IsWithin(target, filepath.Dir(w.root))) {
			w.files = append(w.files, File{Path: path, Real: path, link: link, outside: w.outside,
				Likely:    slices.Contains(manifestExtensions, filepath.Ext(path)),
				Suspicion: "is a link out of the repository, where Flux cannot read; copy its target in"})
			return nil
		}
		if info, err = os.Stat(target); err != nil {
			return nil // a link to nothing holds no plan
		}
	}
	switch {
	case err != nil:
		return err
	case w.outside && (path == w.root || path != target):
		return nil
	case info.Mode().IsRegular():
		return w.read(path, target, hidden)
	case !info.IsDir(), slices.ContainsFunc(w.entered, func(dir string) bool { return IsWithin(dir, target) }):
		return nil
	}
	if path != target {
		if w.linked++; w.linked > maxLinked {
			return fmt.Errorf("%s: links lead to more than %d directories; use fewer", w.name, maxLinked)
		}
	}
	w.entered = append(w.entered, target)
	defer func() { w.entered = w.entered[:len(w.entered)-1] }()
	entries, err := os.ReadDir(target)
	for _, entry := range entries {
		name := entry.Name()
		hidden := hidden || (entry.IsDir() && strings.HasPrefix(name, "."))
		if name == ".git" || (hidden && w.outside) {
			continue
		}
		if err := w.visit(filepath.Join(path, name), filepath.Join(target, name), hidden); err != nil && !hidden && !w.outside {
			return err
		}
	}
	return err
}

func (w *walker) read(path, target string, hidden bool) error {
	extension := strings.ToLower(filepath.Ext(path))
	f := File{Path: path, Real: target, outside: w.outside}
	f.kustomization = !hidden && path != w.root && slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
	if slices.Contains(programExtensions, extension) {
		w.programs = append(w.programs, path)
	}
	if strings.HasPrefix(filepath.Base(path), overridePrefix) {
		f.Suspicion = "overrides the settings of an Argo CD Application that is not read from this tree, so it is not applied here"
		w.files = append(w.files, f)
		return nil
	}
	manifest := f.kustomization || path == w.root || slices.Contains(manifestExtensions, extension)
	if !manifest && (w.outside || extension == ".md") {
		return nil
	}
	text, err := ReadFile(target)
	if manifest && err != nil && !errors.Is(err, ErrTooLarge) {
		return err
	}
	fix := "if the file holds one, render the file, or list it in its kustomization"
	if hidden {
		fix = "the file is in a hidden directory, so pass it as a PATH"
	}
	if strings.Contains(text, v1alpha1.PlanKind) {
		f.Suspicion = "mentions " + v1alpha1.PlanKind + ", but no plan is read from it; " + fix
	} else if NamesApplier(text) {
		f.Suspicion = "mentions a Kustomization or an Application, but none is read from it; " + fix
	}
	if manifest && !hidden {
		plans, appliers := MentionsPlans(text), MentionsAppliers(text)
		f.manifest = !f.kustomization && (plans || appliers || mentionsSettings(text))
		if w.appliers = w.appliers || appliers; strings.Contains(text, "substituteFrom") {
			w.substitutions.WriteString(text)
		}
		// A plan in a Helm chart counts, but a patch in a Flux Kustomization does not.
		if plans && (!appliers || strings.Contains(text, v1alpha1.GroupVersion.String())) {
			for above := target; !w.withPlans[above]; above = filepath.Dir(above) {
				w.withPlans[above] = true
			}
		}
		if errors.Is(err, ErrTooLarge) && !plans {
			f.manifest = false
			if len(text) > maxFileSize {
				f.Suspicion = err.Error() // a plan may follow what was read
			}
		}
	}
	if f.kustomization || f.manifest || f.Suspicion != "" {
		w.files = append(w.files, f)
	}
	return nil
}
