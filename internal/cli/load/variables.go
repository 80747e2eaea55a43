package load

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/envsubst"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

const (
	substituteSwitch = "kustomize.toolkit.fluxcd.io/substitute"
	hasNoValue       = "has no value for "
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func checkVariableNames(vars map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if !variableName.MatchString(name) {
			return fmt.Errorf("--var %q: a name has letters, digits and underscores, and starts with no digit", name)
		}
	}
	return nil
}

// variables fills ${K} as Flux does in strict mode, one node at a time, so that lines survive.
type variables struct{ gitops.Variables }

func (v variables) substitute(document *node) {
	for _, section := range []string{"labels", "annotations"} {
		if v.Off || document.get("metadata", section, substituteSwitch).scalarText() == "disabled" {
			return
		}
	}
	values, size := 0, 0
	document.each(func(n *node) {
		// A default can hold aliases, and so make the plan oversize.
		if values, size = values+1, size+len(n.text); n.substituted || values > maxPlanValues || size > maxPlanBytes {
			return
		}
		if v.appliesTo(n.key) {
			key, fault := v.expand(n.key)
			if fault != "" {
				n.fault = fault
				return
			}
			n.key = key
		}
		if text, isString := n.value.(string); isString && v.appliesTo(text) {
			v.replaceValue(n, text)
			size += len(n.text)
		}
	})
}

// appliesTo reports whether a text needs substitution. Without variables, Flux substitutes nothing, so $$ stays.
func (v variables) appliesTo(text string) bool {
	return strings.Contains(text, "${") || (len(v.Values) > 0 && strings.Contains(text, "$$"))
}

// replaceValue fills in a value. Like Flux, it first writes the value as YAML again. That drops the author's quotes, so "${MEMBERS}"
// can become a number.
func (v variables) replaceValue(n *node, text string) {
	const key = "value"
	template, err := yaml.Marshal(map[string]string{key: text})
	if err != nil {
		n.fault = "cannot be written as YAML for substitution; remove its control characters"
		return
	}
	filled, fault := v.expand(string(template))
	if fault != "" {
		n.fault = fault
		return
	}
	documents, problems := parse(n.file, filled)
	if len(problems) > 0 || len(documents) != 1 || documents[0].get(key) == nil {
		n.fault = "is not valid YAML once its variables are filled in; put quotes inside the variable's value"
		return
	}
	result := documents[0].get(key)
	result.each(func(part *node) { part.position, part.substituted = n.position, true })
	result.key = n.key
	*n = *result
}

func (v variables) expand(text string) (filled, fault string) {
	if !v.Fits(text) {
		return "", "grows too large once its variables are filled in; shorten them"
	}
	template, err := envsubst.Parse(text)
	if err != nil {
		return "", fmt.Sprintf("has a malformed variable (%v); write ${NAME}, or $${ for a literal ${", err)
	}
	// Execute fails at the first variable that has neither a value nor a default.
	var asked string
	filled, err = template.Execute(func(name string) (string, bool) {
		asked = name
		value, set := v.Values[name]
		return strings.ReplaceAll(value, "\n", ""), set
	})
	if err != nil {
		return "", hasNoValue + fmt.Sprintf("${%s}; pass --var %s=VALUE", asked, asked)
	}
	return filled, ""
}
