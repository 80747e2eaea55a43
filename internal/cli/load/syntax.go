package load

import (
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

var (
	syntaxError   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	pastedSpace   = regexp.MustCompile(`^[ -]*([\w./-]+:)?\x{a0}`)
	tabIndented   = regexp.MustCompile(`^ *\t`)
	conflict      = regexp.MustCompile(`^<{7}( |$)`)
	tightColon    = regexp.MustCompile(`^[A-Za-z][\w-]*:[^\s/:]\S*$`)
	bareStar      = regexp.MustCompile(`^[ -]*[\w-]+: +(\*[^\w]|@)`)
)

// maxSearched bounds the text that faultyLine parses over and over.
const maxSearched = 64 << 10

// explainSyntax finds the line of the parser's error, which names none for some faults.
func explainSyntax(text string, err error) (line int, message string) {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	cause, lines := parts[2], strings.Split(text, "\n")
	line = min(max(line, 1), len(lines))
	if blamesBlock(cause) && len(text) <= maxSearched {
		line = faultyLine(lines, line, err)
	}
	firstLineWith := func(fault func(string) bool) int { return max(slices.IndexFunc(lines, fault)+1, 1) }

	// The parser blames a tab on the line where the value before it began.
	offset := slices.IndexFunc(lines[line-1:], tabIndented.MatchString)
	fix := "check the indentation, quotes and brackets from here on"
	switch anchor := unknownAnchor.FindStringSubmatch(cause); {
	case anchor != nil:
		line = firstLineWith(func(text string) bool { return strings.Contains(text, "*"+anchor[1]) })
		fix = "define it earlier in this document, or put the value in quotes"
		if mayBeSecret(lines[line-1]) {
			cause = "unknown anchor referenced"
		}
	case strings.Contains(cause, "UTF-8") || strings.Contains(cause, "control characters"):
		line, fix = firstLineWith(isNotText), "save it as plain UTF-8 text"
	case slices.ContainsFunc(lines[:min(line+1, len(lines))], pastedSpace.MatchString):
		return firstLineWith(pastedSpace.MatchString), "has a no-break space, as text copied from a web page does; use a plain space"
	case offset == 0 || offset > 0 && strings.Contains(cause, "tab character"):
		return line + offset, "is indented with a tab, which YAML forbids; use spaces"
	case slices.ContainsFunc(lines, conflict.MatchString):
		return firstLineWith(conflict.MatchString), "has the markers of a merge conflict; resolve it"
	case bareStar.MatchString(lines[line-1]):
		return line, "has a value that starts with * or @, which YAML reserves; put it in quotes"
	}
	if at := tightColonAt(lines, line); at > 0 {
		return at, "has no space after its colon; add one"
	}
	return line, fmt.Sprintf("is not valid YAML (%s); %s", abridge(cause), fix)
}

// blamesBlock reports whether the parser's line is where the enclosing block began.
func blamesBlock(cause string) bool {
	return cause == "did not find expected key" || cause == "did not find expected '-' indicator"
}

// faultyLine is the first by which the text gives the same error.
func faultyLine(lines []string, from int, fault error) int {
	return from + sort.Search(len(lines)-from, func(more int) bool {
		decoder := yaml.NewDecoder(strings.NewReader(strings.Join(lines[:from+more], "\n")))
		for {
			if err := decoder.Decode(new(yaml.Node)); err != nil {
				return err.Error() == fault.Error()
			}
		}
	})
}

// tightColonAt also tries the entry before, since the parser takes key:value for text, and stumbles on what follows.
func tightColonAt(lines []string, line int) int {
	for at := line; at > 0; at-- {
		text := strings.TrimSpace(lines[at-1])
		if tightColon.MatchString(text) {
			return at
		}
		if at < line && text != "" && text[0] != '#' {
			break
		}
	}
	return 0
}

func isNotText(line string) bool {
	return !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) })
}
