package manifest

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	quoted       = `"(?:\\.|[^"\\])*"|'[^']*'`
	substitution = `\$\([^)]*\)|` + "`[^`]*`"
)

var (
	// shellToken matches a comment, a redirection, the end of a command, or a word.
	shellToken = regexp.MustCompile(`#.*|[\d&]?[<>]+&? *[^\s;&|]*|[;&|\n]|(?:` + quoted + `|` + substitution + `|\\.|[^\s;&|<>])+`)
	quotedPart = regexp.MustCompile(quoted)
	assignment = regexp.MustCompile(`^\w+=`)
	// serverFlag matches a flag that only a server gets. It tells the server from a tool that has the server's
	// name as an argument.
	serverFlag = regexp.MustCompile(`^--?(data-dir|listen-(client|peer)-urls|etcd-servers)(=|$)`)
)

// commandInScript finds the last command that starts the program, and the variables that the
// script exports to it. It runs nothing, so it follows no branch and expands no word.
func commandInScript(script, name string) (command []string, variables []corev1.EnvVar) {
	var exported []corev1.EnvVar
	for _, words := range commandsOf(script) {
		leads, assigned := true, []corev1.EnvVar(nil)
		for i, word := range words {
			if variable, value, _ := strings.Cut(word, "="); assignment.MatchString(word) {
				if leads {
					assigned = append(assigned, corev1.EnvVar{Name: variable, Value: value})
				}
				continue
			}
			if path.Base(word) == name && !strings.HasPrefix(word, "-") && !slices.Contains(words, "--version") && (leads || isWrapped(words[:i], words[i+1:])) {
				command, variables = words[i:], slices.Concat(exported, assigned)
				break
			}
			leads = leads && isCommandPrefix(word)
		}
		if slices.Contains(words, "export") {
			exported = append(exported, assigned...)
		}
	}
	return command, variables
}

// isWrapped reports whether an unknown program starts the server. before and after are the words around the
// server's name.
func isWrapped(before, after []string) bool {
	previous := before[len(before)-1]
	isValue := flagWord.MatchString(previous) && strings.HasPrefix(previous, "--") && !strings.Contains(previous, "=")
	return !isValue && !slices.Contains(before, "echo") && slices.ContainsFunc(after, serverFlag.MatchString) && flagWord.MatchString(after[0])
}

// isCommandPrefix reports whether the name of a command may follow the word, as it does after exec.
func isCommandPrefix(word string) bool {
	return strings.HasPrefix(word, "-") || slices.Contains([]string{
		"sh", "bash", "ash", "dash", "env", "exec", "export", "then", "else", "do", "nice", "ionice", "tini", "dumb-init",
	}, path.Base(word))
}

// commandsOf splits a script into commands, and those into words without their quotes.
func commandsOf(script string) [][]string {
	commands := [][]string{nil}
	for _, token := range shellToken.FindAllString(strings.ReplaceAll(script, "\\\n", ""), -1) {
		redirects := strings.IndexAny(strings.TrimLeft(token, "0123456789&"), "<>") == 0
		switch last := &commands[len(commands)-1]; {
		case token[0] == '#' || redirects:
		case slices.Contains([]string{";", "&", "|", "\n"}, token):
			commands = append(commands, nil)
		default:
			*last = append(*last, quotedPart.ReplaceAllStringFunc(token, func(part string) string { return part[1 : len(part)-1] }))
		}
	}
	return commands
}
