package load

import (
	"regexp"
	"strings"

	"github.com/etcdplan/etcdplan/internal/redact"
)

// withoutSecretValue takes a node's text out of a message about it, if its place suggests a secret.
func withoutSecretValue(n *node, path, message string) string {
	named := redact.IsSecret(n.key) && (strings.HasPrefix(path, "spec.flags.") || strings.Contains(path, "metadata."))
	if n.text == "" || !named && !strings.Contains(path, ".env") {
		return message
	}
	return strings.ReplaceAll(message, abridge(n.text), redact.Mask)
}

// mayBeSecret judges a line of YAML by its key.
func mayBeSecret(line string) bool {
	key, _, _ := strings.Cut(line, "*")
	return strings.Contains(key, "value:") || redact.IsSecret(key)
}

// quotedDocument matches the ways in which kustomize quotes a whole patch, object or file.
var quotedDocument = regexp.MustCompile("(?s)" + strings.Join([]string{
	`\[patch: ".*"\]`, "with config: `.*\n`", `\{.*\}`, `map\[.*\]`, "!!\\w+ `[^`]*`", `literal sources \[.*, expected`,
}, "|"))

// causeOf is an error of kustomize on one line, without what it quotes, which may be a Secret.
func causeOf(err error) string {
	return redact.Text(strings.Join(strings.Fields(quotedDocument.ReplaceAllString(err.Error(), "[...]")), " "))
}
