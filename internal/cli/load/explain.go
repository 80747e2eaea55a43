package load

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

var typeNames = map[string]string{
	"string": "a string", "integer": "a whole number", "number": "a number", "boolean": "true or false",
	"object": "a mapping of `key: value` lines", "array": "a list of `- item` lines",
}

// explainSchemaError rewords an error of the OpenAPI validator, to give the fix.
func explainSchemaError(f knownField, err *field.Error) string {
	_, whole := f.node.value.(int64)
	switch {
	case err.Type == field.ErrorTypeRequired:
		return explainMissing(f)
	case f.absent:
		return err.ErrorBody()
	case len(f.choices()) > 0:
		return explainChoice(f)
	case err.Type == field.ErrorTypeTooLong, err.Type == field.ErrorTypeTooMany:
		return err.Detail + "; shorten it"
	case f.schema.Type == "integer" && whole:
		return fmt.Sprintf("%s is out of range; use a smaller number", f.node.describe())
	case err.Type == field.ErrorTypeTypeInvalid, f.schema.Type == "integer":
		return explainType(f)
	case f.isText() && f.schema.ValueValidation != nil && strings.Contains(f.schema.ValueValidation.Pattern, "(ms|s|m|h)"):
		return fmt.Sprintf("must be a duration such as 90s or 1h30m, with at most five digits to a unit (found %s)", f.node.describe())
	default:
		return err.ErrorBody()
	}
}

func explainMissing(f knownField) string {
	if f.schema != nil && f.schema.Description != "" {
		return "is missing or empty; add it. " + strings.Join(strings.Fields(f.schema.Description), " ")
	}
	return "is missing or empty; add it"
}

func explainChoice(f knownField) string {
	message := fmt.Sprintf("must be %s, not %s", oneOf(f.choices()), f.node.describe())
	if meant := nearest(f.node.text, f.choices()); meant != "" {
		return fmt.Sprintf("%s; did you mean %s?", message, meant)
	}
	return message
}

func explainType(f knownField) string {
	n := f.node
	if f.isText() && !n.isNull() {
		readAs := "a number"
		if _, isBool := n.value.(bool); isBool {
			readAs = "a boolean"
		}
		return fmt.Sprintf("must be a string, but YAML reads %s as %s; %s", n.describe(), readAs, quotingFix(n))
	}
	return fmt.Sprintf("must be %s, not %s", typeNames[f.schema.Type], n.describe())
}

func quotingFix(n *node) string {
	if n.substituted {
		return "Flux drops the quotes around a variable, so put them inside its value"
	}
	return "put it in quotes: " + strconv.Quote(abridge(n.text))
}

// correct replaces a value that failed the schema with the value that was meant, if that value is obvious.
func (f knownField) correct() {
	switch {
	case f.absent:
	case len(f.choices()) > 0:
		f.node.clear()
		if meant := nearest(f.node.text, f.choices()); meant != "" {
			f.node.value = meant
		}
	case f.isText() && !f.node.isNull():
		if f.node.value != f.node.text {
			f.node.value, f.node.stringified = f.node.text, true
		}
	}
}

func (f knownField) choices() []string {
	var choices []string
	if f.schema.ValueValidation != nil {
		for _, choice := range f.schema.ValueValidation.Enum {
			choices = append(choices, fmt.Sprint(choice.Object))
		}
	}
	return choices
}
