// Package redact removes passwords and tokens from text that is shown to users.
//
// It recognises secrets by their form and their name, and hides too much rather than too little. Redact a
// text before you truncate it, because half a URL no longer shows where its password ends. Redacting twice
// changes nothing.
package redact

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Mask replaces a secret of any length.
const Mask = "***"

const secretWord = `(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|authorization|signature|(?:api|access|secret|private|license)[-_.]?key)`

var (
	word = regexp.MustCompile(`\S+`)
	// nextURL matches the start of a URL in a list, or in the query of another URL.
	nextURL = regexp.MustCompile(`[,=][A-Za-z][A-Za-z0-9+.-]*://`)
	digest  = regexp.MustCompile(`^@sha\d+:`)
	// assignment matches NAME=VALUE, or JSON's "NAME": VALUE, if the name suggests a secret.
	assignment = regexp.MustCompile(`(?i)(` + secretWord + `(?:=|\\?":\s*))(?:\*{3}\B|"(?:[^"\\]|\\.)*"|\\".*?\\"|[^\s"]+)`)
	secretName = regexp.MustCompile(`(?i)` + secretWord + `|(?:^|[-_./])(?:key|auth)$`)
	// secretLine matches YAML's NAME: VALUE, an HTTP credential or a private key. Only Value uses it, because
	// in a sentence a colon is ordinary punctuation.
	secretLine = regexp.MustCompile(`(?i)` + secretWord + `:\s|\b(?:bearer|basic) \S|PRIVATE KEY-----`)
	// ageIdentity matches an age secret key, but not a message that only says how such a key begins.
	ageIdentity = regexp.MustCompile(`(?i)AGE-SECRET-KEY-(?:PQ-)?1[0-9A-Z]+`)
	// plainVariable matches the environment variables that Go and etcd read, and that hold nothing more
	// secret than a URL.
	plainVariable = regexp.MustCompile(`^(?:GO(?:GC|MEMLIMIT|MAXPROCS|DEBUG|TRACEBACK)|TZ|(?i:(?:https?|no)_proxy))$`)
)

// plainParameters are the query parameters that hold no secret, in the URL of a bucket, a git repository or
// an API server.
var plainParameters = []string{"endpoint", "region", "use_path_style", "storage_account", "domain", "protocol", "anonymous", "allow_corrupt", "ref", "timeout"}

// Text redacts a message, in which a space ends a URL.
func Text(text string) string {
	if strings.Contains(text, "-KEY-") || strings.Contains(text, "-key-") {
		text = ageIdentity.ReplaceAllString(text, Mask)
	}
	if !strings.ContainsAny(text, `@?="`) {
		return text
	}
	return assignment.ReplaceAllString(word.ReplaceAllStringFunc(text, inURLs), "$1"+Mask)
}

// Value redacts a single whole value, such as the value of a flag.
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

// IsSecretVariable reports whether an environment variable may hold a secret. That is true of all but a few
// variables, because secrets are usually put in the environment.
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

// withoutUser hides the user information in a URL. It hides everything up to the last @, because people paste
// passwords with unescaped slashes. It also hides a name without a password, because many tokens are given
// that way.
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
	if start < 0 || !strings.Contains(text[:start], "/") || (!strings.Contains(text[start:], "=") && !strings.Contains(text[:start], "://")) {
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
