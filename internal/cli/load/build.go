package load

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// maxCause limits the length of kustomize's errors, because some of them quote whole files.
const maxCause = 1000

// build runs kustomize once, unless the survey found a problem, a blocking gap, or nothing worth building.
func (s *survey) build() {
	s.once.Do(func() {
		if s.err != nil || len(s.problems) > 0 || s.blockingGaps > 0 || (s.found == 0 && !s.generatesVariables) {
			return
		}
		for _, path := range s.unparsed {
			s.readFile(path) // it must keep to the limits too
		}
		if s.files = nil; s.err != nil || len(s.problems) > 0 {
			return
		}
		objects, err := s.kustomize()
		switch {
		case err == nil:
			s.built, s.objects = true, slices.DeleteFunc(objects, func(o string) bool { return !gitops.MentionsPlans(o) && !s.tree.MayWant(o) })
		case errors.Is(err, gitops.ErrRunaway):
			s.reject(s.file, "%v", err)
			s.forPlans = true
		case len(s.gaps) > 0: // a patch may be meant for what was left out
		default:
			s.reject(s.file, "kustomize cannot build it: %s", cut(strings.ReplaceAll(causeOf(err), s.Path+string(filepath.Separator), ""), maxCause))
		}
	})
}

func (s *survey) kustomize() ([]string, error) {
	if !s.entangled {
		if objects, ok := s.tree.BuildInParts(s.topFile, s.top, s.overlay, s.ownSchema); ok {
			return objects, nil
		}
	}
	return s.tree.Build(s.Path, s.overlay, s.ownSchema)
}

func (s *survey) Includes() map[string]bool { return s.includes }
func (s *survey) Component() bool           { return s.component }
func (s *survey) OnlyGathers() bool         { return s.onlyGathers }

// Objects returns the built objects that gitops needs. If the build fails, it returns them as they are written.
func (s *survey) Objects() []gitops.Object {
	if len(s.wanted) == 0 && !s.generatesVariables {
		return nil
	}
	if s.build(); !s.built {
		return objectsOf(s.wanted, func(n *node) string { return n.file })
	}
	files := map[string]string{}
	name := func(n *node) string { return n.get("kind").scalarText() + "/" + n.get("metadata", "name").scalarText() }
	for _, document := range s.wanted {
		files[name(document)] = document.file
	}
	documents, _ := parseJSON(s.file.file, strings.Join(s.objects, "\n"))
	return objectsOf(wantedOf(s.tree, documents), func(n *node) string { return cmp.Or(files[name(n)], n.file) })
}

func wantedOf(tree *gitops.Tree, documents []*node) (wanted []*node) {
	for _, document := range documents {
		if items := document.get("items"); items != nil {
			wanted = append(wanted, wantedOf(tree, items.children)...)
		} else if tree.Wants(func(path ...string) string { return document.get(path...).scalarText() }) {
			wanted = append(wanted, document)
		}
	}
	return wanted
}

func objectsOf(documents []*node, file func(*node) string) (objects []gitops.Object) {
	for _, document := range documents {
		objects = append(objects, gitops.Object{JSON: document.json(), File: gitops.RealPath(file(document))})
	}
	return objects
}

func (s *survey) read() (source, error) {
	s.build()
	src := source{problems: s.problems, warnings: s.warnings, explained: s.explained}
	if s.built {
		for _, object := range s.objects {
			if gitops.MentionsPlans(object) {
				documents, problems := parse(s.file.file, object)
				src.documents, src.problems = append(src.documents, planDocuments(documents)...), append(slices.Clip(src.problems), problems...)
			}
		}
		traceAll(src.documents, s.plans, s.file)
	}
	if src.neighbour = !s.forPlans && len(src.documents) == 0; len(s.gaps)+len(s.problems) == 0 {
		return src, s.err
	}

	// If nothing was built, the key covers every file. Otherwise it covers each gap's inputs, and the patches that match no plan.
	src.key = s.patches
	if !s.built {
		files := slices.DeleteFunc(slices.Sorted(maps.Keys(s.includes)), func(path string) bool { return !gitops.IsRegular(path) })
		src.key = s.tree.Key(s.Settings, files...)
	}
	for _, g := range s.gaps {
		src.unread = append(src.unread, Unread{Problem: g.Problem, Key: s.tree.Key(src.key+g.Message, g.inputs...), quiet: src.neighbour})
	}
	return src, s.err
}
