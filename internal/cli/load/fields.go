package load

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// knownField is a node with its place in the CRD's schema.
type knownField struct {
	path   string
	node   *node
	schema *schema.Structural
	// absent is set if the document lacks the field. Then node is its nearest parent.
	absent bool
}

func (f knownField) isText() bool {
	return !f.absent && f.schema != nil && f.schema.Type == "string" && f.node.shape == scalar
}

// checkFields indexes the fields at and below f, and reports those that the schema lacks.
func (c *check) checkFields(f knownField) {
	c.fields[f.path] = f
	n, s := f.node, f.schema
	switch {
	case n.shape == list && s.Items != nil:
		for i, item := range n.children {
			c.checkFields(knownField{path: n.childPath(f.path, i), node: item, schema: s.Items})
		}
	case n.shape == mapping && s.AdditionalProperties != nil && s.AdditionalProperties.Structural != nil:
		for _, child := range n.children {
			entry := knownField{path: fieldPath(f.path, child.key), node: child, schema: s.AdditionalProperties.Structural}
			c.checkFields(entry)
			c.fields[f.path+"["+child.key+"]"] = entry // as CEL's errors spell it
		}
	case s.XPreserveUnknownFields && s.Type == "object":
		// The planner judges what is in there, and its refusals need their lines.
		for i, child := range n.children {
			c.checkFields(knownField{path: n.childPath(f.path, i), node: child, schema: s})
		}
	case n.shape == mapping && s.Type == "object":
		for _, child := range n.children {
			if _, known := s.Properties[child.key]; !known {
				c.reportUnknown(f, child)
			}
			if property, known := s.Properties[child.key]; known {
				c.checkFields(knownField{path: fieldPath(f.path, child.key), node: child, schema: &property})
			}
		}
	}
}

// reportUnknown renames a misspelt field, so that it is not also reported as missing.
func (c *check) reportUnknown(parent knownField, child *node) {
	path := fieldPath(parent.path, child.key)
	names := slices.Sorted(maps.Keys(parent.schema.Properties))
	if meant := nearest(child.key, names); meant != "" {
		c.report(child, path, "is an unknown field; did you mean %s?", meant)
		if parent.node.get(meant) == nil {
			child.key = meant
		}
		return
	}
	switch homes := homesOf(child.key, "", c.rules.structure); {
	case len(homes) > 0:
		c.report(child, path, "is an unknown field here; move it to %s", oneOf(homes))
	case len(names) > 0:
		c.report(child, path, "is an unknown field; remove it, or use %s", oneOf(names))
	default:
		c.report(child, path, "is an unknown field; remove it")
	}
}

// homesOf lists the paths at which a field of this name is known: a sign of wrong indentation.
func homesOf(name, path string, s *schema.Structural) []string {
	var homes []string
	for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
		property := s.Properties[key]
		if key == name && path == "" {
			homes = append(homes, "the top level")
		} else if key == name {
			homes = append(homes, fieldPath(path, key))
		}
		homes = append(homes, homesOf(name, fieldPath(path, key), &property)...)
	}
	return homes
}

// fieldOf finds the field that an error of the API server's validators is about.
func (c *check) fieldOf(err *field.Error) knownField {
	path := err.Field
	if path == (*field.Path)(nil).String() {
		// The check of an integer's range names its field only at the end of its text.
		path = err.Detail[strings.LastIndex(err.Detail, " ")+1:]
		if _, named := c.fields[path]; !named {
			path = ""
		}
	}
	if f, found := c.fields[path]; found {
		return f
	}
	for parentPath := path; ; {
		parentPath = parentPath[:max(0, strings.LastIndexAny(parentPath, ".["))]
		if parent, found := c.fields[parentPath]; found {
			f := knownField{path: path, node: parent.node, absent: true}
			if property, known := parent.schema.Properties[strings.TrimPrefix(path[len(parentPath):], ".")]; known {
				f.schema = &property
			}
			return f
		}
	}
}
