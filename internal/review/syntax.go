package review

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	syntaxError   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	pastedSpace   = regexp.MustCompile(`^[ -]*([\w./-]+:)?\x{a0}`)
	tabIndented   = regexp.MustCompile(`^ *\t`)
)

// explainSyntax finds the line of the parser's error, which names none for some faults.
func explainSyntax(text string, err error) (line int, message string) {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	cause, lines := parts[2], strings.Split(text, "\n")
	line = min(max(line, 1), len(lines))
	firstLineWith := func(fault func(string) bool) int { return max(slices.IndexFunc(lines, fault)+1, 1) }

	// The parser blames a tab on the line where the value before it began.
	offset := slices.IndexFunc(lines[line-1:], tabIndented.MatchString)
	fix := "check the indentation, quotes and brackets from here on"
	switch anchor := unknownAnchor.FindStringSubmatch(cause); {
	case anchor != nil:
		line = firstLineWith(func(text string) bool { return strings.Contains(text, "*"+anchor[1]) })
		fix = "define it earlier in this document, or put the value in quotes"
	case strings.Contains(cause, "UTF-8") || strings.Contains(cause, "control characters"):
		line, fix = firstLineWith(isNotText), "save it as plain UTF-8 text"
	case slices.ContainsFunc(lines[:min(line+1, len(lines))], pastedSpace.MatchString):
		return firstLineWith(pastedSpace.MatchString), "has a no-break space, as text copied from a web page does; use a plain space"
	case offset == 0 || offset > 0 && strings.Contains(cause, "tab character"):
		return line + offset, "is indented with a tab, which YAML forbids; use spaces"
	}
	return line, fmt.Sprintf("is not valid YAML (%s); %s", abridge(cause), fix)
}

func isNotText(line string) bool {
	return !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) })
}
