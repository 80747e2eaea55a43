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
	// absent is true if the document lacks the field. In that case, node is the field's nearest parent.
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
		// plan.Validate checks these fields, and its errors need their lines.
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

// reportUnknown reports a field that the schema lacks. It renames a misspelt field, which would otherwise be missing too.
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
	message := "is an unknown field; remove it"
	if len(names) > 0 {
		message += ", or use " + oneOf(names)
	}
	c.report(child, path, "%s", message)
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
