package load

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// parse reads a stream of YAML or JSON documents. Like kubectl, it stops at the first document that it cannot
// read, and returns the documents before it.
func parse(file, text string) (documents []*node, problems []Problem) {
	if err := gitops.Admit(text); err != nil {
		return nil, []Problem{{File: file, Message: err.Error()}}
	}
	if documents, ok := parseJSON(file, text); ok {
		return documents, nil
	}
	e := &expander{file: file}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var raw yaml.Node
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			line, message := explainSyntax(err)
			return documents, []Problem{{File: file, Line: line, Message: message}}
		}
		e.firstLine = raw.Line
		document := e.expand(raw.Content[0], 0, false)
		if e.problems != nil {
			return documents, e.problems
		}
		documents = append(documents, document)
	}
}

// expander turns one file's syntax trees into nodes, within the limits.
type expander struct {
	file string
	// firstLine is where the current document starts.
	firstLine  int
	aliasBytes int
	// problems holds the first problem, which ends the expansion.
	problems []Problem
}

func (e *expander) reject(raw *yaml.Node, message string) {
	if e.problems == nil {
		e.problems = []Problem{{File: e.file, Line: raw.Line, Message: message}}
	}
}

func (e *expander) expand(raw *yaml.Node, depth int, aliased bool) *node {
	n := &node{position: position{e.file, raw.Line}}
	if aliased {
		e.aliasBytes += nodeBytes + len(raw.Value)
	}
	switch {
	case e.problems != nil:
	case e.aliasBytes > maxAliasBytes:
		e.reject(raw, fmt.Sprintf("its aliases expand to more than %d MiB; use fewer", maxAliasBytes>>20))
	case depth > maxDepth:
		e.reject(raw, fmt.Sprintf("is nested more than %d deep, or an anchor holds itself; flatten it", maxDepth))
	case raw.Kind == yaml.AliasNode && raw.Alias.Line < e.firstLine:
		e.reject(raw, fmt.Sprintf("the anchor &%s is in another document, out of kubectl's reach; repeat its value here", abridge(raw.Value)))
	case raw.Kind == yaml.AliasNode:
		return e.expand(raw.Alias, depth+1, true)
	case raw.Kind == yaml.MappingNode:
		n.shape = mapping
		n.children, n.overridden = e.expandFields(raw, depth+1, aliased)
	case raw.Kind == yaml.SequenceNode:
		n.shape = list
		for _, item := range raw.Content {
			n.children = append(n.children, e.expand(item, depth+1, aliased))
		}
	default:
		n.text = raw.Value
		n.value, n.fault = resolveScalar(raw)
	}
	return n
}

// expandFields returns a mapping's fields. It applies merge keys in order, as kubectl does, so the later field wins. A key that is
// written out twice is kept twice, so that it can be reported.
func (e *expander) expandFields(raw *yaml.Node, depth int, aliased bool) (fields, replaced []*node) {
	latest, merged, overridden := map[string]*node{}, map[*node]bool{}, map[*node]bool{}
	add := func(field *node) {
		if earlier := latest[field.key]; earlier != nil && (merged[earlier] || merged[field]) {
			overridden[earlier] = true
			replaced = append(replaced, earlier)
		}
		latest[field.key] = field
		fields = append(fields, field)
	}
	for pair := range slices.Chunk(raw.Content, 2) {
		value := e.expand(pair[1], depth, aliased)
		if pair[0].Tag == "!!merge" {
			value.each(func(n *node) { replaced, n.overridden = append(replaced, n.overridden...), nil })
			for _, field := range e.mergedFields(pair[0], value) {
				merged[field] = true
				add(field)
			}
			continue
		}
		key := e.expand(pair[0], depth, aliased)
		value.key, value.line = fmt.Sprint(key.value), pair[0].Line
		if key.value == nil {
			value.key, value.fault = key.text, "has a key that is not a name; put the key in quotes"
		}
		add(value)
	}
	return slices.DeleteFunc(fields, func(field *node) bool { return overridden[field] }), replaced
}

func (e *expander) mergedFields(key *yaml.Node, value *node) []*node {
	mappings := []*node{value}
	if value.shape == list {
		mappings = value.children
	}
	var fields []*node
	for _, m := range slices.Backward(mappings) { // in a list, the first mapping wins
		if m.shape != mapping {
			e.reject(key, "<< merges only mappings; give it an alias of one")
			return nil
		}
		fields = append(fields, m.children...)
	}
	return fields
}
