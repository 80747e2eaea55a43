package load

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// explainSyntax splits an error of the YAML parser into a line and a message. The line is 0 if the parser names none.
func explainSyntax(err error) (line int, message string) {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	cause, fix := parts[2], "check for tabs, wrong indentation, and missing quotes or brackets from here on"
	switch {
	case strings.HasPrefix(cause, "unknown anchor"):
		// The anchor's name is left out, because it may be a password that starts with *.
		cause, fix = "unknown anchor", "if a value starts with *, put it in quotes"
	case strings.Contains(cause, "UTF-8"), strings.Contains(cause, "control characters"):
		fix = "save it as plain UTF-8 text"
	}
	return line, fmt.Sprintf("is not valid YAML (%s); %s", abridge(cause), fix)
}
