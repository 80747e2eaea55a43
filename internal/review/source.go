package review

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// source is a set of documents that are applied together: a file, or a build.
type source struct {
	name      string
	documents []*node
	problems  []Problem
	warnings  []Problem
}

// sourceReader puts off reading, so that only the sources being judged are in memory.
type sourceReader func() (source, error)

func readFileSource(path string) (source, error) {
	text, err := readFile(path)
	return newSource(path, text, err)
}

func readSource(name string, reader io.Reader) (source, error) {
	text, err := readText(reader)
	return newSource(name, text, err)
}

// readLooseSource passes over a repository's templates and other files, which need not be YAML.
func readLooseSource(path string) (source, error) {
	text, err := readFile(path)
	if err == nil && !mentionsPlans(text) {
		return source{}, nil
	}
	return newSource(path, text, err)
}

func mentionsPlans(text string) bool {
	lower := strings.ToLower(strings.ReplaceAll(text, "\x00", "")) // UTF-32, and UTF-16 with no mark, pad each letter
	return strings.Contains(lower, v1alpha1.GroupVersion.Group) || strings.Contains(lower, strings.ToLower(v1alpha1.PlanKind))
}

func newSource(name, text string, readErr error) (source, error) {
	src := source{name: name}
	switch {
	case errors.Is(readErr, errTooLarge):
		src.problems = []Problem{{File: name, Message: readErr.Error()}}
	case readErr != nil:
		return src, readErr
	default:
		src.documents, src.problems = parse(name, text)
	}
	return src, nil
}

// source judges each document that is meant as a plan.
func (j judge) source(s source) Report {
	found := Report{Problems: s.problems, Warnings: s.warnings}
	declared := declarations{}
	documents := planDocuments(s.documents)
	for i, v := range inParallel(documents, func(_ int, document *node) verdict { return j.document(document) }) {
		if v.problems = append(v.problems, declared.add(documents[i])...); len(v.problems) == 0 {
			found.Plans = append(found.Plans, Plan{Source: s.name, Object: v.plan})
		}
		found.add(Report{Problems: v.problems, Warnings: v.warnings})
	}
	return found
}

// declarations holds where each plan of one source is named.
type declarations map[string]position

func (d declarations) add(plan *node) []Problem {
	name := plan.get("metadata", "name")
	if name.scalarText() == "" {
		return nil
	}
	id := cmp.Or(plan.get("metadata", "namespace").scalarText(), metav1.NamespaceDefault) + "/" + name.text
	if first, twice := d[id]; twice {
		return []Problem{name.problem("metadata.name",
			fmt.Sprintf("the plan %s is given twice, first at %s; remove or rename one", abridge(id), first))}
	}
	d[id] = name.position
	return nil
}
