package review

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// source is a set of documents that are applied together: a file, or a build.
type source struct {
	name      string
	documents []*node
	problems  []Problem
	// unrelated is set for a file that names neither our API group nor the plan's kind.
	unrelated bool
}

func readFileSource(path string) (source, error) {
	file, err := os.Open(path)
	if err != nil {
		return source{}, err
	}
	defer func() { _ = file.Close() }()
	return readSource(path, file)
}

func readSource(name string, reader io.Reader) (source, error) {
	text, err := readText(reader)
	if errors.Is(err, errTooLarge) {
		return source{name: name, problems: []Problem{{File: name, Message: err.Error()}}}, nil
	}
	if err != nil {
		return source{}, fmt.Errorf("read %s: %w", name, err)
	}
	src := source{name: name}
	src.documents, src.problems = parse(name, text)
	lower := strings.ToLower(text)
	src.unrelated = !strings.Contains(lower, v1alpha1.GroupVersion.Group) &&
		!strings.Contains(lower, strings.ToLower(v1alpha1.PlanKind))
	return src, nil
}

// plans judges each document that is meant as a plan.
func (s source) plans(rules *rules, vars map[string]string) ([]Plan, []Problem) {
	var plans []Plan
	problems := s.problems
	declared := declarations{}
	for _, document := range planDocuments(s.documents) {
		object, faults := judge(document, rules, vars)
		faults = append(faults, declared.add(document)...)
		if len(faults) == 0 {
			plans = append(plans, Plan{Source: s.name, Object: object})
		}
		problems = append(problems, faults...)
	}
	return plans, problems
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
