package load

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// survey reads everything that a kustomization refers to, before kustomize does. This is needed because no option keeps kustomize
// offline, and because kustomize's errors have no lines.
type survey struct {
	gitops.Target
	tree *gitops.Tree
	// holders caches the positions of the values in each Holder file, which many surveys may share.
	holders *sync.Map
	// file is the position for a problem that concerns the whole build.
	file                                                             position
	component, onlyGathers, ownSchema, entangled, generatesVariables bool
	// includes holds the real paths that a build would read. explained holds the paths whose mention of plans is understood.
	includes, explained map[string]bool
	// plans are the plans that a build should yield. wanted are the other documents that gitops needs.
	plans  []*lineage
	wanted []*node
	// found counts the documents that are worth a build. forPlans is true if one of them is a plan, or a patch for a plan.
	found    int
	forPlans bool
	// patches is a digest of the patches that target plans but match no plan.
	patches string

	problems, warnings []Problem
	err                error
	// overlay replaces kustomization files with versions that leave out gaps. blockingGaps counts the gaps that remain.
	gaps         []gap
	blockingGaps int
	overlay      map[string][]byte

	// top is the outermost kustomization, without its gaps.
	top     types.Kustomization
	topFile string

	entered    []string
	inclusions int
	// kustomizations and files are read once, however many overlays share them. Files
	// of no interest stay unparsed, unless there is a build.
	kustomizations map[string]*kustomization
	files          map[string][]*node
	unparsed       []string

	once    sync.Once
	built   bool
	objects []string
}

// role says how a kustomization uses a file or a directory.
type role int

const (
	asResource role = iota
	// asPlugin is the configuration of a generator, a transformer or a validator.
	asPlugin
)

func newSurvey(tree *gitops.Tree, target gitops.Target, holders *sync.Map) *survey {
	s := &survey{
		Target: target, tree: tree, holders: holders, file: position{file: tree.Show(cmp.Or(target.Holder, gitops.KustomizationFile(target.Path)))},
		includes: map[string]bool{}, explained: map[string]bool{}, overlay: map[string][]byte{},
		kustomizations: map[string]*kustomization{}, files: map[string][]*node{},
	}
	for _, path := range target.Ignored {
		s.includes[path] = true // so that it is not taken for a loose plan
	}
	s.plans = s.enter(target.Path, asResource, nil)
	s.forPlans = s.forPlans || (len(s.problems) > 0 && tree.HasPlans(target.Path))
	s.kustomizations, s.files = nil, map[string][]*node{} // a walk keeps every survey
	return s
}

func (s *survey) reject(at position, format string, args ...any) {
	s.problems = append(s.problems, at.problem("", fmt.Sprintf(format, args...)))
}

// enter surveys a kustomization, and returns the plans that it yields. For a component, plans are its parent's plans.
func (s *survey) enter(dir string, as role, plans []*lineage) []*lineage {
	if s.inclusions++; s.inclusions > maxInclusions {
		s.reject(s.file, "includes more than %d kustomizations; split it", maxInclusions)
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
	if dir == s.Path {
		s.component, s.onlyGathers = k.Kind == types.ComponentKind, k.onlyGathers()
	}
	s.ownSchema, s.entangled = s.ownSchema || len(k.OpenAPI) > 0, s.entangled || gitops.Entangles(&k.Kustomization)
	s.entered = append(s.entered, dir)
	defer func() { s.entered = s.entered[:len(s.entered)-1] }()

	// Rewriting a plugin's configuration could give it a reference that no file shows.
	if as == asPlugin && !k.onlyGathers() {
		s.leaveOut(k, k.file, "changes the configuration of a plugin, which cannot be checked for remote references; list only resources here")
	}
	kept, gaps, declared := k.Kustomization, len(s.gaps), declarations{}
	if len(k.HelmCharts) > 0 && !s.optional(func() { s.leaveOutCharts(k) }) {
		kept.HelmCharts = nil
	}
	kept.Resources = slices.DeleteFunc(slices.Clone(k.Resources), func(reference string) bool {
		follow := func() { plans = append(plans, s.follow(k, reference, as, declared, nil)...) }
		if as == asPlugin {
			follow()
			return false
		}
		return !s.optional(follow)
	})
	for _, reference := range k.Components {
		plans = s.follow(k, reference, as, declared, plans)
	}
	s.readPatches(k, plans)
	k.rename(plans)
	kept.Generators = slices.DeleteFunc(slices.Clone(k.Generators), func(entry string) bool { return !s.optional(func() { s.followPlugin(k, entry) }) })
	for _, entry := range slices.Concat(k.Transformers, k.Validators) {
		s.followPlugin(k, entry)
	}
	if !s.readData(k) {
		kept.SecretGenerator = nil
	}

	if dir == s.Path {
		s.top, s.topFile = kept, k.path
	}
	if len(s.gaps) > gaps || (dir == s.Path && s.Holder != "") {
		kept.MetaData = cmp.Or(kept.MetaData, &types.ObjectMeta{Name: "offline"}) // kustomize rejects an empty kustomization
		s.overlay[k.path], _ = yaml.Marshal(kept)                                 // it was JSON before
	}
	return plans
}

func (s *survey) followPlugin(k *kustomization, entry string) {
	documents, inline := s.readInline(k, entry)
	s.checkPlugins(k, documents)
	// A file's name can also be valid YAML, and kustomize tries both readings.
	if _, err := os.Stat(k.locate(entry)); !inline || err == nil {
		s.follow(k, entry, asPlugin, nil, nil)
	}
}

// readData follows the references to data files, and reports whether the Secrets can be generated.
func (s *survey) readData(k *kustomization) bool {
	read := func(reference string) (path string) {
		if reference != "" {
			if path = s.resolve(k, k.find(reference), reference); gitops.IsRegular(path) {
				s.peek(k, path)
			}
		}
		return path
	}
	generate := func(generator types.GeneratorArgs) {
		for _, reference := range generator.EnvSources {
			read(reference)
		}
		for _, entry := range generator.FileSources {
			read(withoutKey(entry))
		}
		if s.tree.MaySubstitute(generator.Name) {
			s.generatesVariables = true
		}
	}
	for _, reference := range slices.Concat(k.Crds, k.Configurations, []string{k.OpenAPI["path"]}) {
		s.explained[read(reference)] = true
	}
	for _, replacement := range k.Replacements {
		s.explained[read(replacement.Path)] = true
	}
	for _, generator := range k.ConfigMapGenerator {
		generate(generator.GeneratorArgs)
	}
	return s.optional(func() {
		for _, generator := range k.SecretGenerator {
			generate(generator.GeneratorArgs)
		}
	})
}

// peek returns the text of a file, unless it is encrypted.
func (s *survey) peek(k *kustomization, path string) (text string, plain bool) {
	if text, _ = gitops.ReadFile(path); gitops.IsEncrypted(text) { // whoever parses it reports any error
		s.leaveOut(k, position{file: s.tree.Show(path)}, "is encrypted; decrypt it, and pass the result", path)
		return "", false
	}
	return text, true
}

func (s *survey) readResources(k *kustomization, path string, declared declarations) []*lineage {
	if _, read := s.files[path]; !read {
		text, plain := s.peek(k, path)
		if !plain {
			return nil
		}
		if !gitops.MentionsPlans(text) && !s.tree.MayWant(text) {
			s.unparsed = append(s.unparsed, path)
			return nil
		}
	}
	documents := s.readFile(path)
	wanted := wantedOf(s.tree, documents)
	s.wanted, s.found = append(s.wanted, wanted...), s.found+len(wanted)
	s.explained[path] = s.explained[path] || slices.ContainsFunc(wanted, appliesPlans)
	return s.declare(documents, declared)
}

func (s *survey) readFile(path string) []*node {
	if documents, read := s.files[path]; read {
		return documents
	}
	text, err := gitops.ReadFile(path)
	src, err := newSource(s.tree.Show(path), text, err)
	s.files[path] = src.documents
	s.err = cmp.Or(s.err, err)
	if s.problems = append(s.problems, src.problems...); len(src.problems) > 0 && gitops.MentionsPlans(text) {
		s.forPlans, s.explained[path] = true, true
	}
	return src.documents
}

// resolve returns the real path of a reference. For a remote or forbidden reference, it records why and returns "".
func (s *survey) resolve(k *kustomization, at position, reference string) string {
	if remote.MatchString(reference) {
		s.leaveOut(k, at, withoutCredentials(reference)+" is remote, and plans are read offline; copy it into the repository, as `kustomize localize` does")
		return ""
	}
	path := k.locate(reference)
	if !s.tree.Allows(path) {
		s.reject(at, "%q is outside the repository, where Flux cannot read it; copy it in", abridge(reference))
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
		s.reject(k.find(reference), "%q does not exist; correct the path, or remove it", abridge(reference))
		return ""
	}
	return path
}

// follow surveys a reference, and returns plans together with the plans that the reference yields.
func (s *survey) follow(k *kustomization, reference string, as role, declared declarations, plans []*lineage) []*lineage {
	if s.inclusions > maxInclusions {
		return plans
	}
	switch path := s.existing(k, reference); {
	case path == "":
	case gitops.IsRegular(path) && as == asPlugin:
		s.checkPlugins(k, s.readFile(path))
	case gitops.IsRegular(path):
		return append(plans, s.readResources(k, path, declared)...)
	case slices.Contains(s.entered, path):
		s.reject(k.find(reference), "%q leads back to this kustomization; remove it", abridge(reference))
	case gitops.KustomizationFile(path) == "":
		s.reject(k.find(reference), "%q has no kustomization.yaml; add one, or list its files", abridge(reference))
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
			if path := s.existing(k, patch.Path); gitops.IsRegular(path) {
				documents, s.explained[path] = s.readFile(path), true
			}
		}
		if patch.Target != nil {
			s.warnOfTarget(k, patch.Target, plans)
		}
		s.addPatches(documents, patch.Target, plans)
	}
}
