package load

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

var documentStart = regexp.MustCompile(`(?m)^---(\s|$)`)

// parse reads a stream of YAML or JSON documents. It returns those that it could read,
// and the faults of the others.
func parse(file, text string) (documents []*node, problems []Problem) {
	if err := gitops.Admit(text); err != nil {
		return nil, []Problem{{File: file, Message: err.Error()}}
	}
	if documents, ok := parseJSON(file, text); ok {
		return documents, nil
	}
	e := &expander{file: file}
	documents, fault := e.stream(text)
	switch {
	case e.refusal != nil:
		return documents, []Problem{*e.refusal}
	case fault == nil:
		return documents, nil
	}

	// The parser cannot go on after a fault in the syntax, so give it one document at a time.
	documents, e = nil, &expander{file: file}
	from := 0
	for _, next := range append(documentStart.FindAllStringIndex(text, -1), []int{len(text)}) {
		part := text[from:next[0]]
		read, fault := e.stream(part)
		documents = append(documents, read...)
		if e.refusal != nil {
			return documents, append(problems, *e.refusal)
		}
		if fault != nil {
			problems = append(problems, *fault)
		}
		from, e.linesBefore = next[0], e.linesBefore+strings.Count(part, "\n")
	}
	if problems == nil {
		problems = []Problem{*fault}
	}
	return documents, problems
}

// stream reads documents until a refusal, or a fault in the syntax.
func (e *expander) stream(text string) (documents []*node, fault *Problem) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var raw yaml.Node
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			line, message := explainSyntax(text, err)
			return documents, &Problem{File: e.file, Line: e.linesBefore + line, Message: message}
		}
		e.firstLine = raw.Line
		document := e.expand(raw.Content[0], 0, false)
		if e.refusal != nil {
			return documents, nil //nolint:nilerr // the caller reads the refusal
		}
		documents = append(documents, document)
	}
}

// expander turns one file's syntax trees into nodes, within the limits.
type expander struct {
	file string
	// linesBefore is how much of the file precedes the text being read.
	linesBefore int
	firstLine   int
	aliasBytes  int
	refusal     *Problem
}

func (e *expander) refuse(raw *yaml.Node, message string) {
	if e.refusal == nil {
		e.refusal = &Problem{File: e.file, Line: e.linesBefore + raw.Line, Message: message}
	}
}

func (e *expander) expand(raw *yaml.Node, depth int, aliased bool) *node {
	n := &node{position: position{e.file, e.linesBefore + raw.Line}}
	if aliased {
		e.aliasBytes += nodeBytes + len(raw.Value)
	}
	switch {
	case e.refusal != nil:
	case e.aliasBytes > maxAliasBytes:
		e.refuse(raw, fmt.Sprintf("its aliases expand to more than %d MiB; use fewer", maxAliasBytes>>20))
	case depth > maxDepth:
		e.refuse(raw, fmt.Sprintf("is nested more than %d deep, or an anchor holds itself; flatten it", maxDepth))
	case raw.Kind == yaml.AliasNode && raw.Alias.Line < e.firstLine:
		e.refuse(raw, fmt.Sprintf("the anchor &%s is in another document, out of kubectl's reach; repeat its value here", abridge(raw.Value)))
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

// expandFields applies merge keys in order, as kubectl does: whatever comes later wins.
// Only a key that is written out twice stays twice, to be reported.
func (e *expander) expandFields(raw *yaml.Node, depth int, aliased bool) (fields, losers []*node) {
	latest, merged, overridden := map[string]*node{}, map[*node]bool{}, map[*node]bool{}
	add := func(field *node) {
		if earlier := latest[field.key]; earlier != nil && (merged[earlier] || merged[field]) {
			overridden[earlier] = true
			losers = append(losers, earlier)
		}
		latest[field.key] = field
		fields = append(fields, field)
	}
	for pair := range slices.Chunk(raw.Content, 2) {
		value := e.expand(pair[1], depth, aliased)
		if pair[0].Tag == "!!merge" {
			value.each(func(n *node) { losers, n.overridden = append(losers, n.overridden...), nil })
			for _, field := range e.mergedFields(pair[0], value) {
				merged[field] = true
				add(field)
			}
			continue
		}
		key := e.expand(pair[0], depth, aliased)
		value.key, value.line = fmt.Sprint(key.value), e.linesBefore+pair[0].Line
		if key.value == nil {
			value.key, value.fault = key.text, "has a key that is not a name; put the key in quotes"
		}
		add(value)
	}
	return slices.DeleteFunc(fields, func(field *node) bool { return overridden[field] }), losers
}

func (e *expander) mergedFields(key *yaml.Node, value *node) []*node {
	mappings := []*node{value}
	if value.shape == list {
		mappings = value.children
	}
	var fields []*node
	for _, m := range slices.Backward(mappings) { // in a list, the first mapping wins
		if m.shape != mapping {
			e.refuse(key, "<< merges only mappings; give it an alias of one")
			return nil
		}
		fields = append(fields, m.children...)
	}
	return fields
}
