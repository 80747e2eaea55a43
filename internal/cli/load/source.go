package load

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// source is a set of documents that are applied together: a file, or a build.
type source struct {
	documents          []*node
	problems, warnings []Problem
	unread             []Unread
	// neighbour is true if the source has nothing to do with plans. Its problems are then only warnings.
	neighbour bool
	// key is a hash of the input that has the problems.
	key string
	// explained holds the files whose mention of plans is understood.
	explained map[string]bool
	// ifFaulty is reported in place of the source's problems, because it is their cause.
	ifFaulty *Unread
}

// reader parses a source's plans on demand, so that only the sources being checked are in memory.
type reader interface{ read() (source, error) }

// templateAction matches a Go template's {{ where YAML would read it as two mappings.
var templateAction = regexp.MustCompile(`(?m)^[ -]*([\w./-]+: +)?\{\{`)

const isTemplate = "is a Helm template, so render it first: helm template CHART | etcdplan validate -"

func newSource(name, text string, readErr error) (src source, err error) {
	switch {
	case errors.Is(readErr, gitops.ErrTooLarge):
		src.problems = []Problem{{File: name, Message: readErr.Error()}}
	case readErr != nil:
		return src, readErr
	default:
		src.documents, src.problems = parse(name, text)
		if strings.Contains(text, "{{") && templateAction.MatchString(text) {
			src.ifFaulty = &Unread{Problem: Problem{File: name, Message: isTemplate}, Key: digest(text)}
		}
	}
	return src, nil
}

// looseFile is a file that no kustomization includes.
type looseFile struct {
	tree    *gitops.Tree
	path    string
	objects func() []gitops.Object
}

func newLooseFile(tree *gitops.Tree, path string) looseFile {
	return looseFile{tree, path, sync.OnceValue(func() []gitops.Object {
		text, err := gitops.ReadFile(path)
		if err != nil || !tree.MayWant(text) || gitops.ChartOf(path) != "" {
			return nil
		}
		documents, _ := parse(path, text)
		return objectsOf(wantedOf(tree, documents), func(*node) string { return path })
	})}
}

func (f looseFile) Includes() map[string]bool { return nil }
func (f looseFile) Component() bool           { return false }
func (f looseFile) OnlyGathers() bool         { return false }
func (f looseFile) Objects() []gitops.Object  { return f.objects() }

// read parses the file if it mentions plans or what applies them. A repository's other files need not be YAML.
func (f looseFile) read() (source, error) {
	name := f.tree.Show(f.path)
	text, err := gitops.ReadFile(f.path)
	plans := gitops.MentionsPlans(text)
	if chart := gitops.ChartOf(f.path); chart != "" && strings.Contains(text, "{{") {
		if !plans && !gitops.NamesApplier(text) {
			return source{}, nil
		}
		template := Unread{Problem{File: name, Message: isTemplate}, "", f.tree.Key(text, chart), !strings.Contains(text, v1alpha1.PlanKind)}
		return source{unread: []Unread{template}, explained: map[string]bool{f.path: true}}, nil
	}
	if err == nil && !plans && !gitops.MentionsAppliers(text) {
		return source{}, nil
	}
	src, err := newSource(name, text, err)
	if src.neighbour, src.key = !plans, digest(text); !plans {
		src.ifFaulty = nil
	}
	src.explained = map[string]bool{f.path: len(src.problems)+len(planDocuments(src.documents)) > 0 || slices.ContainsFunc(src.documents, appliesPlans)}
	return src, err
}

// appliesPlans reports whether a document is a Flux Kustomization or an Argo CD Application, which may name the plan's kind.
func appliesPlans(document *node) bool {
	kind := document.get("kind").scalarText()
	return (kind == "Kustomization" || strings.HasPrefix(kind, "Application")) && gitops.MentionsAppliers(document.get("apiVersion").scalarText())
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
