// Package redact takes passwords and tokens out of what people are shown.
//
// It goes by form and by name, and would rather hide too much. It must see a text before that is
// cut short, since half a URL no longer shows where its password ends. Redacting twice changes nothing.
package redact

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Mask stands for what is hidden, whatever its length.
const Mask = "***"

const secretWord = `(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|authorization|signature|(?:api|access|secret|private|license)[-_.]?key)`

var (
	word = regexp.MustCompile(`\S+`)
	// nextURL is in a list, or in another's query.
	nextURL = regexp.MustCompile(`[,=][A-Za-z][A-Za-z0-9+.-]*://`)
	digest  = regexp.MustCompile(`^@sha\d+:`)
	// assignment is NAME=VALUE, or JSON's "NAME": VALUE.
	assignment = regexp.MustCompile(`(?i)(` + secretWord + `(?:=|\\?":\s*))(?:\*{3}\B|"(?:[^"\\]|\\.)*"|\\".*?\\"|[^\s"]+)`)
	secretName = regexp.MustCompile(`(?i)` + secretWord + `|(?:^|[-_./])(?:key|auth)$`)
	// secretLine is YAML's NAME: VALUE, which in a sentence would be only a colon.
	secretLine = regexp.MustCompile(`(?i)` + secretWord + `:\s|\b(?:bearer|basic) \S|PRIVATE KEY-----`)
	// plainVariable names those that Go and etcd read, and that hold at most a URL.
	plainVariable = regexp.MustCompile(`^(?:GO(?:GC|MEMLIMIT|MAXPROCS|DEBUG|TRACEBACK)|TZ|(?i:(?:https?|no)_proxy))$`)
)

// plainParameters are those of a bucket, a git repository and a request to an API server.
var plainParameters = []string{"endpoint", "region", "use_path_style", "ref", "timeout"}

// Text is for sentences, in which a space ends a URL.
func Text(text string) string {
	if !strings.ContainsAny(text, `@?="`) {
		return text
	}
	return assignment.ReplaceAllString(word.ReplaceAllStringFunc(text, inURLs), "$1"+Mask)
}

// Value is for the whole of one value.
func Value(value string) string {
	if strings.Contains(value, "://") {
		value = inURLs(value)
	}
	if secretLine.MatchString(value) {
		return Mask
	}
	return Text(value)
}

// IsSecret reports whether the name of a flag, a label or an annotation suggests a secret.
func IsSecret(name string) bool {
	return secretName.MatchString(name) && !strings.HasSuffix(name, "-ttl")
}

// IsSecretVariable is true for all but a few, since the environment is where secrets are usually put.
func IsSecretVariable(name string) bool { return !plainVariable.MatchString(name) }

func inURLs(text string) string {
	body := strings.TrimRight(text, "\"'`,;:.)]")
	var out strings.Builder
	from := 0
	for _, at := range nextURL.FindAllStringIndex(body, -1) {
		out.WriteString(withoutUser(body[from : at[0]+1]))
		from = at[0] + 1
	}
	return withoutQuery(out.String()+withoutUser(body[from:])) + text[len(body):]
}

// withoutUser goes to the last @, since people paste passwords with slashes and more. It also
// hides a name that has no password, which is how many tokens are given.
func withoutUser(text string) string {
	end := strings.LastIndex(text, "@")
	for end >= 0 && digest.MatchString(text[end:]) {
		end = strings.LastIndex(text[:end], "@")
	}
	if end < 0 {
		return text
	}
	if scheme, rest, isURL := strings.Cut(text[:end], "://"); isURL {
		if host, _, hasPath := strings.Cut(rest, "/"); hasPath && !strings.ContainsAny(host, ":@") {
			return text
		}
		return scheme + "://" + Mask + text[end:]
	}
	user, _, hasPassword := strings.Cut(text[:end], ":")
	if !hasPassword {
		return text
	}
	return user[:strings.LastIndexAny(user, "\"'`([=")+1] + Mask + text[end:]
}

func withoutQuery(text string) string {
	start := strings.IndexAny(text, "?#")
	if start < 0 || !strings.Contains(text[:start], "/") || !strings.Contains(text[start:], "=") && !strings.Contains(text[:start], "://") {
		return text
	}
	parameters := strings.Split(text[start+1:], "&")
	for i, parameter := range parameters {
		name, value, isPair := strings.Cut(parameter, "=")
		plain, err := url.QueryUnescape(value)
		switch {
		case !isPair && parameter != "" && text[start] == '?':
			parameters[i] = Mask
		case !isPair:
		case !slices.Contains(plainParameters, name) || err != nil || strings.ContainsAny(plain, "?#;") || withoutUser(plain) != plain:
			parameters[i] = name + "=" + Mask
		}
	}
	return text[:start+1] + strings.Join(parameters, "&")
}
