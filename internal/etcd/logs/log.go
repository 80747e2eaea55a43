// Package logs reads etcd's log, and holds every phrase of that log that etcdplan relies on.
package logs

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode"

	"github.com/etcdplan/etcdplan/internal/redact"
)

const (
	logTail       = 64 << 10
	maxTextLength = 300
	// longestDump is how much output may follow the reason for a crash, because Go prints the stack of every
	// goroutine.
	longestDump = 4 << 20
)

// LogTail returns the end of a log, starting no earlier than offset. The log may be in a container runtime's
// format. If the log does not exist, LogTail returns "".
func LogTail(path string, offset int64) string {
	tail, _ := readTail(path, offset, logTail) // TerminationMessageIn reports the error
	return tail
}

// TerminationMessageIn applies TerminationMessage to a log file, starting no earlier than offset.
func TerminationMessageIn(path string, offset int64) string {
	tail, err := readTail(path, offset, logTail)
	if strings.Contains(tail, "\ngoroutine ") {
		tail, err = readTail(path, offset, longestDump)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return PlainText("its log cannot be read: " + err.Error())
	}
	return TerminationMessage(tail)
}

func readTail(path string, offset, size int64) (string, error) {
	log, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = log.Close() }()
	info, err := log.Stat()
	if err != nil {
		return "", err
	}
	start := max(offset, info.Size()-size)
	content, err := io.ReadAll(io.NewSectionReader(log, start, size))
	tail := string(content)
	if start > offset {
		_, tail, _ = strings.Cut(tail, "\n")
	}

	var output strings.Builder
	for line := range strings.Lines(tail) {
		output.WriteString(unwrap(line))
	}
	return output.String(), err
}

// unwrap removes the framing that Docker or a CRI runtime adds to a line. Both split a long line into parts.
func unwrap(line string) string {
	if strings.HasPrefix(line, `{"log":`) {
		var docker struct{ Log string }
		_ = json.Unmarshal([]byte(line), &docker) // a line that is half written is empty for now
		return docker.Log
	}
	switch cri := strings.SplitN(line, " ", 4); {
	case len(cri) < 4 || (cri[1] != "stdout" && cri[1] != "stderr"):
		return line
	case cri[2] == "P":
		return strings.TrimSuffix(cri[3], "\n")
	default:
		return cri[3]
	}
}

// PlainText prepares another program's output for a status: one line, without secrets, and of limited length.
func PlainText(text string) string {
	runes := []rune(strings.Join(strings.FieldsFunc(redact.Text(text), func(r rune) bool { return !unicode.IsPrint(r) }), " "))
	if len(runes) > maxTextLength {
		return string(runes[:maxTextLength]) + "..."
	}
	return string(runes)
}

// HasCaughtUp reports whether a learner's log shows that the learner has applied the leader's snapshot.
func HasCaughtUp(path string, offset int64) bool {
	return strings.Contains(LogTail(path, offset), `"msg":"applied snapshot"`)
}
