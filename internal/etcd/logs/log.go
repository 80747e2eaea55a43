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
	// longestDump may follow etcd's last words, since a crash prints the stack of every goroutine.
	longestDump = 4 << 20
)

// LogTail is the end of what a program has written to a log, from offset at the earliest. The log
// may be a container runtime's. It is empty if there is none.
func LogTail(path string, offset int64) string {
	tail, _ := readTail(path, offset, logTail) // LastWordsIn reports the error
	return tail
}

// LastWordsIn is LastWords for a log on disk, from offset at the earliest.
func LastWordsIn(path string, offset int64) string {
	tail, err := readTail(path, offset, logTail)
	if strings.Contains(tail, "\ngoroutine ") {
		tail, err = readTail(path, offset, longestDump)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return PlainText("its log cannot be read: " + err.Error())
	}
	return LastWords(tail)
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

// unwrap takes off what Docker or a CRI runtime puts around a line. Both split a long line into parts.
func unwrap(line string) string {
	if strings.HasPrefix(line, `{"log":`) {
		var docker struct{ Log string }
		_ = json.Unmarshal([]byte(line), &docker) // a line that is half written is empty for now
		return docker.Log
	}
	switch cri := strings.SplitN(line, " ", 4); {
	case len(cri) < 4 || cri[1] != "stdout" && cri[1] != "stderr":
		return line
	case cri[2] == "P":
		return strings.TrimSuffix(cri[3], "\n")
	default:
		return cri[3]
	}
}

// PlainText makes another program's output fit for a status.
func PlainText(text string) string {
	runes := []rune(strings.Join(strings.FieldsFunc(redact.Text(text), func(r rune) bool { return !unicode.IsPrint(r) }), " "))
	if len(runes) > maxTextLength {
		return string(runes[:maxTextLength]) + "..."
	}
	return string(runes)
}

// HasCaughtUp reads from a learner's log whether the learner has applied the leader's snapshot.
func HasCaughtUp(path string, offset int64) bool {
	return strings.Contains(LogTail(path, offset), `"msg":"applied snapshot"`)
}
