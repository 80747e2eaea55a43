package load

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// formerValues maps the names that people may know from earlier proposals to today's.
var formerValues = map[string]string{"nonha": string(v1alpha1.StrategyDelayedHA)}

var typeNames = map[string]string{
	"string": "a string", "integer": "a whole number", "number": "a number", "boolean": "true or false",
	"object": "a mapping of `key: value` lines", "array": "a list of `- item` lines",
}

// explainSchemaError rewords an error of the OpenAPI validator, to give the fix.
func explainSchemaError(f knownField, err *field.Error) string {
	switch {
	case err.Type == field.ErrorTypeRequired:
		return explainMissing(f)
	case f.absent:
		return err.ErrorBody()
	case len(f.choices()) > 0:
		return explainChoice(f)
	case err.Type == field.ErrorTypeTooLong, err.Type == field.ErrorTypeTooMany:
		return err.Detail + "; shorten it"
	case f.schema.Type == "integer" && f.isWhole():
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
	if f.schema != nil && f.schema.ValueValidation != nil && len(f.schema.ValueValidation.Required) > 0 {
		return "is missing or empty; add it, with " + strings.Join(f.schema.ValueValidation.Required, " and ")
	}
	if f.schema != nil && f.schema.Description != "" {
		return "is missing or empty; add it. " + strings.Join(strings.Fields(f.schema.Description), " ")
	}
	return "is missing or empty; add it"
}

func explainChoice(f knownField) string {
	message := fmt.Sprintf("must be %s, not %s", oneOf(f.choices()), f.node.describe())
	if current, renamed := formerValues[strings.ToLower(f.node.text)]; renamed && current == f.meantChoice() {
		return fmt.Sprintf("%s; %s is now called %s", message, f.node.text, current)
	}
	if meant := f.meantChoice(); meant != "" {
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
	message := fmt.Sprintf("must be %s, not %s", typeNames[f.schema.Type], n.describe())
	if f.unquoted() != nil {
		return fmt.Sprintf("%s; write %s without quotes", message, n.text)
	}
	return message
}

func quotingFix(n *node) string {
	if n.substituted {
		return "Flux drops the quotes around a variable, so put them inside its value"
	}
	return "put it in quotes: " + strconv.Quote(abridge(n.text))
}

// correct gives a field that failed the schema the value that was meant, if that is plain.
func (f knownField) correct() {
	switch {
	case f.absent:
	case len(f.choices()) > 0:
		f.node.clear()
		if meant := f.meantChoice(); meant != "" {
			f.node.value = meant
		}
	case f.isText() && !f.node.isNull():
		if f.node.value != f.node.text {
			f.node.value, f.node.stringified = f.node.text, true
		}
	case f.unquoted() != nil:
		f.node.value = f.unquoted()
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

func (f knownField) meantChoice() string {
	typed := f.node.text
	if current, renamed := formerValues[strings.ToLower(typed)]; renamed {
		typed = current
	}
	return nearest(typed, f.choices())
}

// unquoted is the number or boolean that a string would be without its quotes, or nil.
func (f knownField) unquoted() any {
	text, _ := f.node.value.(string)
	if number, err := strconv.ParseInt(text, 10, 64); err == nil && f.schema.Type == "integer" {
		return number
	}
	if f.schema.Type == "boolean" && (text == "true" || text == "false") {
		return text == "true"
	}
	return nil
}

func (f knownField) isWhole() bool {
	_, whole := f.node.value.(int64)
	return whole
}
