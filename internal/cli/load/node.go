package load

import (
	"encoding/json"
	"slices"
	"strconv"
)

type position struct {
	file string
	line int
}

func (p position) String() string {
	if p.line == 0 {
		return p.file
	}
	return p.file + ":" + strconv.Itoa(p.line)
}

func (p position) problem(field, message string) Problem {
	return Problem{File: p.file, Line: p.line, Field: field, Message: message}
}

type shape int

const (
	scalar shape = iota
	mapping
	list
)

// node is a value that remembers where and how it was typed. Aliases and merges are
// already expanded, so each node has one parent. A mapping's value has its key's line.
type node struct {
	position
	shape shape
	// key is the node's name in the mapping that holds it.
	key string
	// children may repeat a key, until dropRepeatedKeys has run.
	children []*node
	// overridden holds the fields that a YAML merge replaced.
	overridden []*node

	// text is a scalar as typed, without its quotes.
	text string
	// value is a scalar as the API server would receive it: nil, bool, int64, float64 or string.
	value any
	// substituted is set if the value came from a Flux variable.
	substituted bool
	// stringified is set if a number or a boolean was made a string, to check it further.
	stringified bool
	// fault says why the node has no usable value.
	fault string
}

func stringNode(at position, text string) *node {
	return &node{position: at, text: text, value: text}
}

// get follows keys through mappings. It returns nil if one is missing.
func (n *node) get(keys ...string) *node {
	for _, key := range keys {
		if n == nil || n.shape != mapping {
			return nil
		}
		var last *node
		for _, child := range n.children {
			if child.key == key {
				last = child
			}
		}
		n = last
	}
	return n
}

func (n *node) set(key string, child *node) {
	n.remove(key)
	child.key = key
	n.children = append(n.children, child)
}

func (n *node) remove(keys ...string) {
	if n != nil && n.shape == mapping {
		n.children = slices.DeleteFunc(n.children, func(child *node) bool { return slices.Contains(keys, child.key) })
	}
}

// clear makes the value null, which the API server drops, or fills with its default.
func (n *node) clear() { n.shape, n.children, n.value = scalar, nil, nil }

func (n *node) isNull() bool { return n.shape == scalar && n.value == nil }

// scalarText returns a scalar's text, or "" for a node that is missing, null or not a scalar.
func (n *node) scalarText() string {
	if n == nil || n.value == nil {
		return ""
	}
	return n.text
}

// each visits n and everything below it, parents first.
func (n *node) each(visit func(*node)) {
	visit(n)
	for _, child := range n.children {
		child.each(visit)
	}
}

// walk is like each, but also passes field paths. Call it only for a document that is within the limits.
func (n *node) walk(path string, visit func(path string, n *node)) {
	visit(path, n)
	for i, child := range n.children {
		child.walk(n.childPath(path, i), visit)
	}
}

func (n *node) childPath(path string, i int) string {
	if n.shape == list {
		return path + "[" + strconv.Itoa(i) + "]"
	}
	return fieldPath(path, n.children[i].key)
}

func fieldPath(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}

// unstructured returns a fresh copy of the value, as Kubernetes' libraries take it.
func (n *node) unstructured() any {
	switch n.shape {
	case mapping:
		fields := make(map[string]any, len(n.children))
		for _, child := range n.children {
			fields[child.key] = child.unstructured()
		}
		return fields
	case list:
		items := make([]any, len(n.children))
		for i, child := range n.children {
			items[i] = child.unstructured()
		}
		return items
	default:
		return n.value
	}
}

func (n *node) json() string {
	data, _ := json.Marshal(n.unstructured()) // nodes hold only JSON's types
	return string(data)
}

// describe shows the value in a message, as it was typed.
func (n *node) describe() string {
	switch {
	case n.shape == mapping:
		return "a mapping"
	case n.shape == list:
		return "a list"
	case n.isNull():
		return "nothing"
	}
	if text, isString := n.value.(string); isString && !n.stringified {
		return strconv.Quote(abridge(text))
	}
	return abridge(n.text)
}

// dropRepeatedKeys keeps the last value of each key, as kubectl does, and reports the rest.
func (n *node) dropRepeatedKeys() []Problem {
	var problems []Problem
	n.walk("", func(path string, parent *node) {
		if parent.shape != mapping {
			return
		}
		latest := map[string]*node{}
		for _, child := range parent.children {
			if earlier, twice := latest[child.key]; twice {
				fix := "remove one"
				if parent == n && (child.key == "apiVersion" || child.key == "kind") {
					fix = "put a line of --- between documents"
				}
				problems = append(problems, child.problem(abridge(fieldPath(path, child.key)),
					"is given twice, first on line "+strconv.Itoa(earlier.line)+"; "+fix))
			}
			latest[child.key] = child
		}
		parent.children = slices.DeleteFunc(parent.children, func(child *node) bool { return latest[child.key] != child })
	})
	return problems
}
