package load

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/etcdplan/etcdplan/internal/redact"
)

// Problem is one fault in a plan, or in the files around it.
type Problem struct {
	// File is where to make the fix, as the user would name it; "-" for standard input.
	File string
	// Line counts from 1. It is 0 if the fault has no line.
	Line int
	// Field is a path such as spec.scaling.members. It is empty if the fault has no field.
	Field string
	// Message gives the cause and the fix.
	Message string
}

// Error renders the problem as one line that is safe to print on a terminal, and holds no secret.
func (p Problem) Error() string {
	place := position{p.File, p.Line}.String()
	parts := slices.DeleteFunc([]string{place, redact.Text(p.Field), redact.Text(p.Message)}, func(part string) bool { return part == "" })
	return Printable(strings.Join(parts, ": "))
}

// Printable spells out line breaks, terminal escapes and invisible characters.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// abridge shortens a value and hides its secrets, so that a message can quote it.
func abridge(text string) string { return cut(redact.Value(text), 80) }

func cut(text string, limit int) string {
	if utf8.RuneCountInString(text) <= limit {
		return text
	}
	return string([]rune(text)[:limit]) + "..."
}

// inReadingOrder sorts problems, and drops repeats: overlays share the faults of their base.
func inReadingOrder(problems []Problem) []Problem {
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line),
			cmp.Compare(a.Field, b.Field), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(problems)
}
