package review

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
)

// survey reads everything that a kustomization refers to, before kustomize does. No
// option keeps kustomize offline, and its errors have no lines.
type survey struct {
	tree      tree
	dir       string
	component bool
	// includes holds the real paths of the files and directories that a build would read.
	includes map[string]bool
	// origins are the plans and patches found, in the order that kustomize applies them.
	origins  []origin
	problems []Problem
	err      error

	entered []string
	visited map[visit]bool
}

// role is what a kustomization takes a file or a directory for.
type role int

const (
	asResource role = iota
	// asPlugin is the configuration of a generator, a transformer or a validator.
	asPlugin
)

type visit struct {
	dir  string
	role role
}

// kustomization is one kustomization file.
type kustomization struct {
	types.Kustomization
	dir      string
	document *node
	declared declarations
}

// find returns the position of a value in the file.
func (k *kustomization) find(text string) position {
	found := position{file: k.document.file}
	k.document.walk("", func(_ string, n *node) {
		if found.line == 0 && (n.value == text || withoutKey(n.text) == text) {
			found = n.position
		}
	})
	return found
}

// locate returns the real path of a local reference.
func (k *kustomization) locate(reference string) string {
	if filepath.IsAbs(reference) {
		return realPath(reference)
	}
	return realPath(filepath.Join(k.dir, reference))
}

func kustomizationFile(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if path := filepath.Join(dir, name); isRegular(path) {
			return path
		}
	}
	return ""
}

func surveyKustomization(t tree, dir string) *survey {
	s := &survey{tree: t, dir: dir, includes: map[string]bool{}, visited: map[visit]bool{}}
	s.enter(dir, asResource)
	return s
}

func (s *survey) refuse(at position, format string, args ...any) {
	s.problems = append(s.problems, at.problem("", fmt.Sprintf(format, args...)))
}

func (s *survey) enter(dir string, as role) {
	if s.visited[visit{dir, as}] {
		return
	}
	s.visited[visit{dir, as}] = true
	k := s.readKustomization(dir)
	if k == nil {
		return
	}
	if dir == s.dir {
		s.component = k.Kind == types.ComponentKind
	}
	s.entered = append(s.entered, dir)
	defer func() { s.entered = s.entered[:len(s.entered)-1] }()

	s.refuseUnbuildable(k, as)
	for _, reference := range slices.Concat(k.Resources, k.Components) {
		s.follow(k, reference, as)
	}
	s.readPatches(k)
	for _, entry := range slices.Concat(k.Generators, k.Transformers, k.Validators) {
		documents, inline := s.readInline(k, entry)
		s.checkPlugins(k, documents)
		// A file's name can also be valid YAML, and kustomize tries both readings.
		if _, err := os.Stat(k.locate(entry)); !inline || err == nil {
			s.follow(k, entry, asPlugin)
		}
	}
	for _, reference := range dataFiles(&k.Kustomization) {
		s.resolve(k, k.find(reference), reference)
	}
}

func (s *survey) readKustomization(dir string) *kustomization {
	path := kustomizationFile(dir)
	before := len(s.problems)
	documents := s.readFile(path)
	if s.err != nil || len(s.problems) > before {
		return nil
	}
	file := position{file: s.tree.show(path)}
	if len(documents) == 0 {
		s.refuse(file, "is empty; list the plan's file under resources")
		return nil
	}
	k := &kustomization{dir: dir, document: documents[0], declared: declarations{}}
	data, err := boundedDisk{}.ReadFile(path)
	if err == nil {
		err = k.Unmarshal(data)
	}
	if err != nil {
		s.refuse(file, "kustomize cannot read it (%v); correct that field", err)
		return nil
	}
	k.FixKustomization()
	return k
}

func (s *survey) readFile(path string) []*node {
	src, err := readFileSource(s.tree.show(path))
	s.err = cmp.Or(s.err, err)
	s.problems = append(s.problems, src.problems...)
	return src.documents
}

// resolve returns the real path of a reference, or refuses it and returns "".
func (s *survey) resolve(k *kustomization, at position, reference string) string {
	if remote.MatchString(reference) {
		s.refuse(at, "%s is remote, and plans are read offline; copy it into the repository, as `kustomize localize` does", withoutCredentials(reference))
		return ""
	}
	path := k.locate(reference)
	s.includes[path] = true
	return path
}

// existing is resolve for a reference that must be there.
func (s *survey) existing(k *kustomization, reference string) string {
	path := s.resolve(k, k.find(reference), reference)
	if path == "" {
		return ""
	}
	if _, err := os.Stat(path); errors.Is(err, os.ErrPermission) {
		s.err = cmp.Or(s.err, err)
		return ""
	} else if err != nil {
		s.refuse(k.find(reference), "%q does not exist; correct the path, or remove it", abridge(reference))
		return ""
	}
	return path
}

func (s *survey) follow(k *kustomization, reference string, as role) {
	switch path := s.existing(k, reference); {
	case path == "":
	case isRegular(path) && as == asPlugin:
		s.checkPlugins(k, s.readFile(path))
	case isRegular(path):
		s.addDeclarations(k, s.readFile(path))
	case slices.Contains(s.entered, path):
		s.refuse(k.find(reference), "%q leads back to this kustomization; remove it", abridge(reference))
	case kustomizationFile(path) == "":
		s.refuse(k.find(reference), "%q has no kustomization.yaml; add one, or list its files", abridge(reference))
	default:
		s.enter(path, as)
	}
}

// readInline parses an entry that holds YAML itself, rather than the name of a file.
func (s *survey) readInline(k *kustomization, entry string) (documents []*node, inline bool) {
	if remote.MatchString(entry) {
		return nil, false
	}
	at := k.find(entry)
	documents, problems := parse(at.file, entry)
	block := strings.Contains(entry, "\n")
	if !block && (len(documents) == 0 || documents[0].shape == scalar) {
		return nil, false
	}
	lineInFile := func(line int) int {
		if block {
			return at.line + line
		}
		return at.line
	}
	for _, document := range documents {
		document.walk("", func(_ string, n *node) { n.line = lineInFile(n.line) })
	}
	for _, problem := range problems {
		problem.Line = lineInFile(problem.Line)
		s.problems = append(s.problems, problem)
	}
	return documents, true
}

func (s *survey) readPatches(k *kustomization) {
	var patches []types.Patch
	for _, entry := range k.PatchesStrategicMerge { //nolint:staticcheck // deprecated, but kustomize still applies it
		if documents, inline := s.readInline(k, string(entry)); inline {
			s.addPatches(documents, nil)
		} else {
			patches = append(patches, types.Patch{Path: string(entry)})
		}
	}
	for _, patch := range slices.Concat(patches, k.Patches, k.PatchesJson6902) { //nolint:staticcheck // as above
		documents, _ := s.readInline(k, patch.Patch)
		if patch.Path != "" {
			if path := s.existing(k, patch.Path); isRegular(path) {
				documents = s.readFile(path)
			}
		}
		s.addPatches(documents, patch.Target)
	}
}
