package logs

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

var (
	// crash matches the first line of Go's report of a panic, a fault or a signal.
	crash = regexp.MustCompile(`^(panic: |fatal error: |SIG[A-Z]+: )`)
	// dumped matches the lines of a stack trace, and the end of an entry whose start was cut off.
	dumped = regexp.MustCompile(`^(\t|goroutine \d|created by |runtime stack:|\[signal |\w+ +0x[0-9a-f]+$|[\w./*()\[\]{}-]+\(.*\)$)|"}$`)
	// endings are the entries after which etcd exits, although it logs them as warnings.
	endings = []string{"failed to verify flags", "failed to start etcd", "server error"}
)

// entry is a line that etcd's logger has written.
type entry struct {
	Level, Msg, Error, Path, Signal string
	Variable                        string `json:"environment-variable"`
}

// entryOf parses a line in etcd's JSON format or its console format.
func entryOf(line string) (e entry, is bool) {
	if strings.HasPrefix(line, "{") {
		_ = json.Unmarshal([]byte(line), &e) // a field of another type is left out
		return e, e.Level != ""
	}
	// A console line has the time, the level, the caller, the message, and optionally fields.
	parts := strings.Split(line, "\t")
	if len(parts) < 4 || !slices.Contains([]string{"debug", "info", "warn", "error", "panic", "fatal"}, parts[1]) {
		return e, false
	}
	if json.Unmarshal([]byte(parts[len(parts)-1]), &e) == nil {
		parts = parts[:len(parts)-1]
	}
	e.Level, e.Msg = parts[1], parts[len(parts)-1]
	return e, true
}

func (e entry) isFatal() bool { return e.Level == "fatal" || e.Level == "panic" }

func (e entry) String() string {
	return strings.Join(slices.DeleteFunc([]string{e.Msg, e.Variable, e.Path, e.Signal, e.Error}, func(part string) bool { return part == "" }), ": ")
}

// TerminationMessage returns the reason that etcd's log gives for its exit. If etcd gives no reason, TerminationMessage returns
// the last line of another program, such as a wrapper script.
func TerminationMessage(log string) string {
	var fatal, crashed, ending, signal, lastError, lastWarning, other string
	lines := strings.Split(strings.TrimSpace(log), "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, "\r ")
		e, isEntry := entryOf(line)
		if isEntry {
			lastError, lastWarning, other = "", "", ""
		}
		switch {
		case e.isFatal():
			fatal = e.String()
		case e.Error != "" && slices.Contains(endings, e.Msg):
			ending = e.String()
		case e.Signal != "":
			signal = e.String()
		case signal != "" && isEntry:
			// A graceful stop logs errors about its own listeners.
		case e.Level == "error":
			lastError = e.String()
		case e.Error != "":
			lastWarning = e.String()
		case isEntry:
		case crash.MatchString(line):
			crashed = cmp.Or(crashed, line+placeOfCrash(lines[i:]))
		case line == "Usage:":
			// etcd prints its usage directly after an error about a flag.
			ending = cmp.Or(other, ending)
		case dumped.MatchString(line):
			other = ""
		case line != "":
			other = line
		}
	}
	if lastWarning != "" && other != "" {
		// A healthy etcd logs warnings too, so either line may be the reason.
		lastWarning += "; then " + other
	}
	return PlainText(cmp.Or(fatal, crashed, ending, lastError, lastWarning, other, signal))
}

// placeOfCrash returns a hint if the first stack trace is in bbolt, because for a damaged database Go reports
// only "fault".
func placeOfCrash(dump []string) string {
	_, stack, _ := strings.Cut(strings.Join(dump[:min(len(dump), 20)], "\n"), "\ngoroutine ")
	if stack, _, _ = strings.Cut(stack, "\n\n"); strings.Contains(stack, "go.etcd.io/bbolt") {
		return " (in its database, which may be damaged)"
	}
	return ""
}

// Died reports whether etcd's log holds a fatal entry. Other errors do not count, because a healthy etcd logs
// them too.
func Died(log string) bool {
	for line := range strings.Lines(log) {
		if e, _ := entryOf(line); e.isFatal() {
			return true
		}
	}
	return false
}
