package load

import (
	"regexp"
	"strings"

	"github.com/etcdplan/etcdplan/internal/redact"
)

// withoutSecretValue hides a node's text in a message, if the node's path suggests a secret.
func withoutSecretValue(n *node, path, message string) string {
	named := redact.IsSecret(n.key) && (strings.HasPrefix(path, "spec.flags.") || strings.Contains(path, "metadata."))
	if n.text == "" || (!named && !strings.Contains(path, ".env")) {
		return message
	}
	return strings.ReplaceAll(message, abridge(n.text), redact.Mask)
}

// quotedDocument matches the ways in which kustomize quotes a whole patch, object or file.
var quotedDocument = regexp.MustCompile("(?s)" + strings.Join([]string{
	`\[patch: ".*"\]`, "with config: `.*\n`", `\{.*\}`, `map\[.*\]`, "!!\\w+ `[^`]*`", `literal sources \[.*, expected`,
}, "|"))

// causeOf returns kustomize's error on one line. It leaves out any quoted document, which may be a Secret.
func causeOf(err error) string {
	return redact.Text(strings.Join(strings.Fields(quotedDocument.ReplaceAllString(err.Error(), "[...]")), " "))
}
