package runner

import (
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
)

const (
	logTail       = 64 << 10
	maxTextLength = 300
)

// LogTail is the end of a log, from offset at the earliest. It is empty if there is none.
func LogTail(path string, offset int64) string {
	log, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = log.Close() }()
	info, err := log.Stat()
	if err != nil {
		return ""
	}
	tail, _ := io.ReadAll(io.NewSectionReader(log, max(offset, info.Size()-logTail), logTail)) // a part will do
	return string(tail)
}

// LastWords is why an etcd that has ended says that it did.
func LastWords(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	last := ""
	for i, line := range slices.Backward(lines) {
		var entry struct{ Level, Msg, Error string }
		structured := json.Unmarshal([]byte(line), &entry) == nil
		words := strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
		switch {
		case entry.Level == "fatal" || entry.Level == "panic":
			return PlainText(words)
		case strings.HasPrefix(line, "panic: "):
			// The entry that caused it, further up, also has the error.
			last = line
		case i < len(lines)-1:
		case !structured:
			last = line
		case entry.Error != "":
			last = words
		}
	}
	return PlainText(last)
}

// Died reports whether etcd's log holds a fatal entry. Lesser errors are everyday.
func Died(log string) bool {
	for line := range strings.Lines(log) {
		var entry struct{ Level string }
		if json.Unmarshal([]byte(line), &entry) == nil && (entry.Level == "fatal" || entry.Level == "panic") {
			return true
		}
	}
	return false
}

// PlainText makes another program's output fit for a status.
func PlainText(text string) string {
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " "))
	if len(runes) > maxTextLength {
		return string(runes[:maxTextLength]) + "..."
	}
	return string(runes)
}
