package review

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxAliasBytes bounds what a file's aliases add to it, counting nodeBytes for each node.
	maxAliasBytes = 4 << 20
	nodeBytes     = 64
	maxDepth      = 200
)

// parse reads a stream of YAML or JSON documents. After a fault in the syntax, it
// returns the documents before it.
func parse(file, text string) ([]*node, []Problem) {
	if documents, ok := parseJSON(file, text); ok {
		return documents, nil
	}
	var documents []*node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	expander := expander{file: file}
	for {
		var raw yaml.Node
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return documents, []Problem{syntaxProblem(file, text, err)}
		}
		expander.firstLine = raw.Line
		document := expander.expand(raw.Content[0], 0, false)
		if expander.refusal != nil {
			return documents, []Problem{*expander.refusal}
		}
		documents = append(documents, document)
	}
}

var (
	syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	tabIndented = regexp.MustCompile(`^ *\t`)
)

func syntaxProblem(file, text string, err error) Problem {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // the parser names no line for some faults
	cause := parts[2]

	// The parser blames a tab on the line where the value before it began.
	lines := strings.Split(text, "\n")
	from := min(max(line, 1), len(lines))
	offset := slices.IndexFunc(lines[from-1:], tabIndented.MatchString)
	if offset == 0 || offset > 0 && strings.Contains(cause, "tab character") {
		return Problem{File: file, Line: from + offset, Message: "is indented with a tab, which YAML forbids; use spaces"}
	}
	fix := "check the indentation, quotes and brackets from here on"
	if strings.Contains(cause, "UTF-8") || strings.Contains(cause, "control characters") {
		fix = "save it as plain UTF-8 text"
	}
	return Problem{File: file, Line: line, Message: fmt.Sprintf("is not valid YAML (%s); %s", abridge(cause), fix)}
}

// expander turns one file's syntax trees into nodes, within the limits.
type expander struct {
	file       string
	firstLine  int
	aliasBytes int
	refusal    *Problem
}

func (e *expander) refuse(raw *yaml.Node, message string) {
	if e.refusal == nil {
		e.refusal = &Problem{File: e.file, Line: raw.Line, Message: message}
	}
}

func (e *expander) expand(raw *yaml.Node, depth int, aliased bool) *node {
	n := &node{position: position{e.file, raw.Line}}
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
			value.walk("", func(_ string, n *node) { losers, n.overridden = append(losers, n.overridden...), nil })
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
