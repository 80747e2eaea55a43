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
	// maxUnsetNamed is how many variables one message names.
	maxUnsetNamed = 8
	hasNoValue    = "has no value for "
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

// appliesTo leaves $$ alone when there are no variables, since Flux then substitutes nothing.
func (v variables) appliesTo(text string) bool {
	return strings.Contains(text, "${") || len(v.Values) > 0 && strings.Contains(text, "$$")
}

// replaceValue writes the value out again before filling it in, as Flux does. That drops
// the author's quotes, so "${MEMBERS}" can become a number.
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
	// Execute stops at the first variable that is unset and has no default. Pretending
	// that it is set finds the next.
	var unset []string
	for {
		var asked string
		filled, err = template.Execute(func(name string) (string, bool) {
			asked = name
			value, set := v.Values[name]
			return strings.ReplaceAll(value, "\n", ""), set || slices.Contains(unset, name)
		})
		if err == nil || slices.Contains(unset, asked) || len(unset) == maxUnsetNamed {
			break
		}
		unset = append(unset, asked)
	}
	if len(unset) == 0 {
		return filled, ""
	}
	return "", hasNoValue + fmt.Sprintf("${%s}; pass --var %s=VALUE",
		strings.Join(unset, "} and ${"), strings.Join(unset, "=VALUE --var "))
}
