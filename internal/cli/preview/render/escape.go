package render

import (
	"regexp"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/load"
)

// maxSpan keeps one long value from crowding the other plans out of a comment.
const maxSpan = 300

// code sets a text as Markdown code. GitHub leaves only code alone: a backslash stops neither a mention nor a link.
func code(text string) string {
	text = load.Printable(text)
	if runes := []rune(text); len(runes) > maxSpan {
		text = string(runes[:maxSpan]) + "..."
	}
	fence := "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if fence != "`" || text == "" {
		text = " " + text + " "
	}
	return fence + text + fence
}

var (
	// word matches a word, or a whole command in backquotes with the punctuation after it.
	word = regexp.MustCompile("`([^`]+)`([,.;]?)(?: |$)|[^ ]+")
	// harmless matches the words that cannot be markup, a link, a mention, an emoji or the number of a pull request.
	harmless = regexp.MustCompile(`^\(?([A-Za-z]+('s)?|[0-9]{1,6}(\.[0-9]+)*|([0-9]+[hms])+)\)?[,.;:]?$`)
	// punctuated splits a word from the punctuation around it.
	punctuated = regexp.MustCompile(`^(\(?)(.+?)(\)?[,.;:]?)$`)
)

// prose sets every word that is not harmless as code. Its result must not start a line, where even a number is markup.
func prose(text string) string {
	var words []string
	for _, match := range word.FindAllStringSubmatch(load.Printable(text), -1) {
		switch {
		case match[1] != "":
			words = append(words, code(match[1])+match[2])
		case harmless.MatchString(match[0]):
			words = append(words, match[0])
		default:
			parts := punctuated.FindStringSubmatch(match[0])
			words = append(words, parts[1]+code(parts[2])+parts[3])
		}
	}
	return strings.Join(words, " ")
}
