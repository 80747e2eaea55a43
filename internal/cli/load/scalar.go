package load

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// keywords are the words that some version of YAML takes for something else.
var keywords = []string{"y", "n", "yes", "no", "on", "off", "true", "false", "null"}

var threeParts = regexp.MustCompile(`^[0-9]+\.[0-9]+\.[0-9]+$`)

// isPlainString reports whether an unquoted scalar is certainly a string, which saves parsing it a second time.
func isPlainString(text string) bool {
	if text == "" || strings.ContainsAny(text[:1], "-+.0123456789~") {
		return strings.HasPrefix(text, "../") || threeParts.MatchString(text)
	}
	return !slices.ContainsFunc(keywords, func(word string) bool { return strings.EqualFold(word, text) })
}

// resolveScalar asks kubectl's own parser what a scalar means. That parser follows YAML 1.1, in which yes is true, and the parser that
// knows line numbers does not.
func resolveScalar(raw *yaml.Node) (value any, fault string) {
	if raw.Style&yaml.TaggedStyle == 0 && (raw.Style != 0 || isPlainString(raw.Value)) {
		return raw.Value, ""
	}
	if number, err := strconv.ParseInt(raw.Value, 10, 64); err == nil && raw.Style == 0 && strconv.FormatInt(number, 10) == raw.Value {
		return number, ""
	}
	item := &yaml.Node{Kind: yaml.ScalarNode, Style: raw.Style, Tag: raw.Tag, Value: raw.Value}
	text, err := yaml.Marshal([]*yaml.Node{item})
	var items []any
	if err == nil {
		err = utilyaml.Unmarshal(text, &items)
	}
	if err != nil {
		return nil, fmt.Sprintf("%s cannot be sent as JSON; put it in quotes, without a tag", abridge(raw.Value))
	}
	return items[0], ""
}

var decimal = regexp.MustCompile(`^[-+]?[0-9]*\.?[0-9]*([eE][-+]?[0-9]{1,3})?$`)

// losesDigits reports whether the API server would store a number other than the one
// typed. It keeps 64-bit integers whole, and rounds the rest to floating point.
func (n *node) losesDigits() bool {
	var stored string
	switch value := n.value.(type) {
	case float64:
		stored = strconv.FormatFloat(value, 'f', -1, 64)
	case int64:
		if !strings.ContainsAny(n.text, ".eE") {
			return false
		}
		stored = strconv.FormatInt(value, 10)
	default:
		return false
	}
	digits := strings.ReplaceAll(n.text, "_", "")
	if !decimal.MatchString(digits) {
		_, rounded := n.value.(float64) // a hex or binary integer that is too large
		return rounded
	}
	typed, ok := new(big.Rat).SetString(digits)
	kept, _ := new(big.Rat).SetString(stored)
	return ok && typed.Cmp(kept) != 0
}
