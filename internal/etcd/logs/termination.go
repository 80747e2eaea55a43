package logs

import (
	"cmp"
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
	Level, Msg, Error, Path, Signal, Variable string
}

func entryOf(line string) (entry, bool) {
	fields, isEntry := Fields(line)
	text := func(name string) string {
		value, _ := fields[name].(string) // a field of another type is left out
		return value
	}
	return entry{text("level"), text("msg"), text("error"), text("path"), text("signal"), text("environment-variable")}, isEntry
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
