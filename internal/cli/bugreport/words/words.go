// Package words knows the words that etcdplan, etcd, Kubernetes and Go use in their messages.
//
// A bug report keeps only these words, so a list that is out of date hides more, and never less. To renew the list, run
// `go generate` in this directory.
package words

import (
	_ "embed"
	"regexp"
	"strings"
	"sync"
)

//go:generate go run ../../../../hack/words words.txt
//go:embed words.txt
var list string

var known = sync.OnceValue(func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(list) {
		set[word] = true
	}
	return set
})

// Known reports whether a word is on the list, in any case.
func Known(word string) bool { return known()[strings.ToLower(word)] }

// token matches a URL, or the text between two spaces, brackets, quotes or separators.
var token = regexp.MustCompile(`[a-z][a-z0-9+]*://[^\s,;()<>"'` + "`" + `\\]+|[^\s,;()<>"'` + "`" + `\\\[\]{}=|]+`)

// Replace replaces each word of a text. A word may be a compound, such as a path, a URL or a flag's name. It includes
// neither the dashes before a flag, nor the punctuation that ends a clause.
func Replace(text string, replace func(word string) string) string {
	return token.ReplaceAllStringFunc(text, func(found string) string {
		rest := strings.TrimLeft(found, "-")
		word := strings.TrimRight(rest, ".:?!")
		if word == "" {
			return found
		}
		return found[:len(found)-len(rest)] + replace(word) + rest[len(word):]
	})
}
