package bugreport

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/bugreport/words"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/redact"
)

var (
	// logField matches the fields of log entries whose text the report keeps. The fields that etcd fills with keys and values
	// are not among them: request, response, detail, key, range and the like.
	logField = regexp.MustCompile(`^(ts|time|level|logger|msg|error|err|why|because|cause|reason|signal|prefix|` +
		`took|duration|interval|after|status|name|namespace|plan|member|node|host|pods?|voter|controller|program|task|step|phase|outcome|` +
		`file|paths?|dir|snapshot|location|address|cluster|newCluster|formerCluster|version|config|alarm|size|initial-cluster(-state)?|` +
		`[a-z-]+-(id|name|urls?|addr|version|dir|path|size|duration|interval|timeout|state|type|mode|retention))$`)
	// idField matches the fields in which etcd logs the ID of a member or a cluster.
	idField = regexp.MustCompile(`(member|peer|cluster|leader)-id$`)
	id      = regexp.MustCompile(`^[\da-f]{12,16}$`)

	// sourceLine and function match the two lines of a frame in a stack trace. A function's arguments may be data.
	sourceLine = regexp.MustCompile(`^\t?([\w./@!+-]+\.(?:go|s):\d+)(?: \+0x[\da-f]+.*)?$`)
	function   = regexp.MustCompile(`^((?:created by )?(?:[\w.-]+/)*\w+\.(?:\(\*?\w+(?:\[\.\.\.\])?\)\.)?[\w.]+)(?:\(.*\)| in goroutine \d+)?$`)
	// lastWords matches the other lines that are not entries, and that say why a program has ended.
	lastWords = regexp.MustCompile(`^(panic: |fatal error: |SIG[A-Z]+: |\[signal |goroutine \d|flag provided but not defined|invalid (boolean )?value |etcdplan-controller: )`)
)

// log is what the report keeps of a log. A line is an entry, a message or a string.
type log []any

func (c *chooser) log(text string) (kept log) {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		// One mask stands for any number of lines.
		if one := c.line(line, lines[min(i+1, len(lines)-1)]); one != nil {
			kept = append(kept, one)
		} else if line != "" && (len(kept) == 0 || kept[len(kept)-1] != redact.Mask) {
			kept = append(kept, redact.Mask)
		}
	}
	return kept
}

// line returns nil for a line of no known form, such as the output of a wrapper script.
func (c *chooser) line(line, next string) any {
	if fields, isEntry := logs.Fields(line); isEntry {
		return c.entry(fields)
	}
	if lastWords.MatchString(line) {
		return c.message(line)
	}
	if place := sourceLine.FindStringSubmatch(line); place != nil {
		return "\t" + place[1]
	}
	if called := function.FindStringSubmatch(line); called != nil && sourceLine.MatchString(next) {
		return called[1]
	}
	return nil
}

func (c *chooser) entry(fields object) object {
	kept := object{}
	for name, value := range fields {
		switch {
		case redact.IsSecret(name) || strings.Contains(name, "user") || strings.Contains(name, "role"):
		case logField.MatchString(name) || words.Known(name):
			kept[name] = c.logValue(name, value)
		}
	}
	return kept
}

func (c *chooser) logValue(name string, value any) any {
	switch value := value.(type) {
	case bool, json.Number, nil:
		return value
	case string:
		switch {
		case name == "caller" && sourceLine.MatchString(value):
			return sourceLine.FindStringSubmatch(value)[1]
		case name == "stacktrace":
			return c.log(value)
		case idField.MatchString(name) && id.MatchString(value):
			c.names[value] = true
			return value
		case logField.MatchString(name):
			return c.message(value)
		}
	case []any:
		if logField.MatchString(name) {
			kept := make([]any, len(value))
			for i, item := range value {
				kept[i] = c.logValue(name, item)
			}
			return kept
		}
	}
	return redact.Mask
}

// write writes each entry as JSON, beginning with its time, its level and its message.
func (l log) write(out io.Writer) error {
	for _, line := range l {
		var err error
		switch line := line.(type) {
		case message:
			_, err = fmt.Fprintln(out, line.chooser.judge(line.text))
		case object:
			err = writeEntry(out, line)
		default:
			_, err = fmt.Fprintln(out, line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func writeEntry(out io.Writer, entry object) error {
	first := []string{"ts", "time", "level", "msg"}
	var parts []string
	for _, name := range slices.Concat(first, slices.DeleteFunc(sortedKeys(entry), func(name string) bool { return slices.Contains(first, name) })) {
		if value, has := entry[name]; has {
			encoded, err := json.Marshal(object{name: value})
			if err != nil {
				return err
			}
			parts = append(parts, string(encoded[1:len(encoded)-1]))
		}
	}
	_, err := fmt.Fprintf(out, "{%s}\n", strings.Join(parts, ","))
	return err
}
