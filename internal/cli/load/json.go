package load

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// parseJSON reads a stream of JSON objects, or reports that text is not JSON. The YAML parser cannot do this, because it rejects some
// of JSON's escapes, and objects that follow each other.
func parseJSON(file, text string) (documents []*node, ok bool) {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return nil, false
	}
	reader := jsonReader{Decoder: json.NewDecoder(strings.NewReader(text)), text: text, at: position{file, 1}}
	reader.UseNumber()
	for strings.TrimSpace(text[reader.InputOffset():]) != "" {
		document, err := reader.value(0)
		if err != nil {
			return nil, false
		}
		documents = append(documents, document)
	}
	return documents, true
}

type jsonReader struct {
	*json.Decoder
	text string
	// at is the position of the last token.
	at position
}

func (r *jsonReader) next() (json.Token, error) {
	from := r.InputOffset()
	token, err := r.Token()
	r.at.line += strings.Count(r.text[from:r.InputOffset()], "\n")
	return token, err
}

func (r *jsonReader) value(depth int) (*node, error) {
	if depth > maxDepth {
		return nil, errors.New("nested too deeply")
	}
	token, err := r.next()
	if err != nil {
		return nil, err
	}
	n := &node{position: r.at}
	switch token := token.(type) {
	case json.Delim:
		n.shape = list
		if token == '{' {
			n.shape = mapping
		}
		return n, r.children(n, depth+1)
	case json.Number:
		n.text = token.String()
		if n.value, err = token.Int64(); err != nil {
			n.value, err = token.Float64()
		}
	default:
		n.text, n.value = fmt.Sprint(token), token
	}
	return n, err
}

func (r *jsonReader) children(parent *node, depth int) error {
	for r.More() {
		var key json.Token
		if parent.shape == mapping {
			var err error
			if key, err = r.next(); err != nil {
				return err
			}
		}
		keyLine := r.at.line
		child, err := r.value(depth)
		if err != nil {
			return err
		}
		if name, named := key.(string); named {
			child.key, child.line = name, keyLine
		}
		parent.children = append(parent.children, child)
	}
	_, err := r.next()
	return err
}
