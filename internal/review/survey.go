package review

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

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
	// plans are those that a build should yield.
	plans []*lineage
	// relevant is false if nothing could make or change a plan, which spares the build.
	relevant  bool
	ownSchema bool
	problems  []Problem
	warnings  []Problem
	err       error
	// suspects count only if the build fails on a patch that matches nothing.
	suspects []Problem

	entered    []string
	inclusions int
	// kustomizations and files are read once, however many overlays share them.
	kustomizations map[string]*kustomization
	files          map[string][]*node
}

// role is what a kustomization takes a file or a directory for.
type role int

const (
	asResource role = iota
	// asPlugin is the configuration of a generator, a transformer or a validator.
	asPlugin
)

func surveyKustomization(t tree, dir string) *survey {
	s := &survey{tree: t, dir: dir, includes: map[string]bool{}, kustomizations: map[string]*kustomization{}, files: map[string][]*node{}}
	s.plans = s.enter(dir, asResource, nil)
	s.kustomizations, s.files = nil, nil // a walk keeps every survey
	return s
}

func (s *survey) refuse(at position, format string, args ...any) {
	s.problems = append(s.problems, at.problem("", fmt.Sprintf(format, args...)))
}

// enter returns the plans that a kustomization yields. A component is given those of its parent.
func (s *survey) enter(dir string, as role, plans []*lineage) []*lineage {
	if s.inclusions++; s.inclusions > maxInclusions {
		s.refuse(position{file: s.tree.show(kustomizationFile(s.dir))}, "includes more than %d kustomizations; split it", maxInclusions)
		return plans
	}
	k, read := s.kustomizations[dir]
	if !read {
		k = s.readKustomization(dir)
		s.kustomizations[dir] = k
	}
	if k == nil {
		return plans
	}
	if dir == s.dir {
		s.component = k.Kind == types.ComponentKind
	}
	s.ownSchema = s.ownSchema || len(k.OpenAPI) > 0
	s.entered = append(s.entered, dir)
	defer func() { s.entered = s.entered[:len(s.entered)-1] }()

	s.refuseUnbuildable(k, as)
	declared := declarations{}
	for _, reference := range k.Resources {
		plans = append(plans, s.follow(k, reference, as, declared, nil)...)
	}
	for _, reference := range k.Components {
		plans = s.follow(k, reference, as, declared, plans)
	}
	s.readPatches(k, plans)
	k.rename(plans)
	for _, entry := range slices.Concat(k.Generators, k.Transformers, k.Validators) {
		s.relevant = true
		documents, inline := s.readInline(k, entry)
		s.checkPlugins(k, documents)
		// A file's name can also be valid YAML, and kustomize tries both readings.
		if _, err := os.Stat(k.locate(entry)); !inline || err == nil {
			s.follow(k, entry, asPlugin, declared, nil)
		}
	}
	for _, reference := range dataFiles(&k.Kustomization) {
		s.resolve(k, k.find(reference), reference)
	}
	return plans
}

func (s *survey) readFile(path string) []*node {
	if documents, read := s.files[path]; read {
		return documents
	}
	src, err := readFileSource(s.tree.show(path))
	s.files[path] = src.documents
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
	// Flux would not find it, and an error about it could show its content in a pull request.
	if root := s.tree.repository; root != "" && !isWithin(path, root) {
		s.refuse(at, "%q is outside the repository, where Flux cannot read it; copy it in", abridge(reference))
		return ""
	}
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

// follow adds the plans behind a reference to those given.
func (s *survey) follow(k *kustomization, reference string, as role, declared declarations, plans []*lineage) []*lineage {
	if s.inclusions > maxInclusions {
		return plans
	}
	switch path := s.existing(k, reference); {
	case path == "":
	case isRegular(path) && as == asPlugin:
		s.checkPlugins(k, s.readFile(path))
	case isRegular(path):
		return append(plans, s.declare(s.readFile(path), declared)...)
	case slices.Contains(s.entered, path):
		s.refuse(k.find(reference), "%q leads back to this kustomization; remove it", abridge(reference))
	case kustomizationFile(path) == "":
		s.refuse(k.find(reference), "%q has no kustomization.yaml; add one, or list its files", abridge(reference))
	default:
		return s.enter(path, as, plans)
	}
	return plans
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
		document.each(func(n *node) { n.line = lineInFile(n.line) })
	}
	for _, problem := range problems {
		problem.Line = lineInFile(problem.Line)
		s.problems = append(s.problems, problem)
	}
	return documents, true
}

func (s *survey) readPatches(k *kustomization, plans []*lineage) {
	var patches []types.Patch
	for _, entry := range k.PatchesStrategicMerge { //nolint:staticcheck // deprecated, but kustomize still applies it
		if documents, inline := s.readInline(k, string(entry)); inline {
			s.addPatches(documents, nil, plans)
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
		if patch.Target != nil {
			s.warnOfTarget(k, patch.Target, plans)
		}
		s.addPatches(documents, patch.Target, plans)
	}
}
