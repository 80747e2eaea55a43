package load

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// kustomization is one kustomization file, with whatever Flux or Argo CD adds to it.
type kustomization struct {
	types.Kustomization
	dir, path string
	file      position
	// places holds where each value is first written.
	places, holderPlaces map[string]position
}

var pathLike = regexp.MustCompile(`[\w./-]+`)

func (s *survey) readKustomization(dir string) *kustomization {
	k := &kustomization{dir: dir, path: gitops.KustomizationFile(dir)}
	before, given := len(s.problems), dir == s.Path && s.Holder != ""
	var text string
	var documents []*node
	if k.file.file = s.tree.Show(cmp.Or(k.path, s.Holder)); k.path == "" {
		k.path = filepath.Join(dir, konfig.DefaultKustomizationFileName())
	} else if path := s.resolve(k, k.file, k.path); path != "" {
		documents, s.explained[path] = s.readFile(path), true
		text, _ = gitops.ReadFile(path) // readFile has reported any error
	}
	switch {
	case s.err != nil || len(s.problems) > before:
	case given && s.Err != nil:
		s.reject(position{file: s.tree.Show(s.Holder)}, "its settings cannot be applied (%s); correct them", cut(causeOf(s.Err), maxCause))
	case given:
		k.Kustomization = *s.Kustomization
		places, read := s.holders.Load(s.Holder)
		if !read {
			// The file is parsed only for its lines. It need not be valid before its own variables are filled in.
			holder, _ := gitops.ReadFile(s.Holder)
			settings, _ := parse(s.tree.Show(s.Holder), holder)
			places, _ = s.holders.LoadOrStore(s.Holder, placesIn(settings))
		}
		k.holderPlaces = places.(map[string]position)
	case len(documents) == 0:
		s.reject(k.file, "is empty; list the plan's file under resources")
	default:
		if err := k.Unmarshal([]byte(text)); err != nil {
			s.reject(k.file, "kustomize cannot read it (%s); correct that field", cut(causeOf(err), maxCause))
		}
	}
	if s.err != nil || len(s.problems) > before {
		// The kustomization is unreadable, so any word in it may be the path of a plan.
		s.forPlans = s.forPlans || s.tree.HasPlans(dir) || slices.ContainsFunc(pathLike.FindAllString(text, maxInclusions), func(word string) bool {
			return strings.Trim(word, "./") != "" && s.tree.HasPlans(filepath.Join(dir, word))
		})
		return nil
	}
	k.FixKustomization()
	k.places = placesIn(documents)
	return k
}

func placesIn(documents []*node) map[string]position {
	places := map[string]position{}
	for _, document := range documents {
		document.each(func(n *node) {
			for _, text := range []string{n.text, withoutKey(n.text)} {
				places[text] = cmp.Or(places[text], n.position)
			}
		})
	}
	return places
}

// find returns the position of a value.
func (k *kustomization) find(text string) position {
	return cmp.Or(k.places[text], k.holderPlaces[text], k.file)
}

// onlyGathers reports whether the kustomization leaves its resources unchanged.
func (k *kustomization) onlyGathers() bool {
	rest := k.Kustomization
	rest.Resources, rest.MetaData = nil, nil
	return rest.CheckEmpty() != nil
}

// locate returns the real path of a local reference.
func (k *kustomization) locate(reference string) string {
	if filepath.IsAbs(reference) {
		return gitops.RealPath(reference)
	}
	path := filepath.Join(k.dir, reference)
	// This skips resolving links for most references: the directories down to k.dir are real paths already.
	if gitops.IsWithin(k.dir, filepath.Dir(path)) {
		if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink == 0 {
			return path
		}
	}
	return gitops.RealPath(path)
}
