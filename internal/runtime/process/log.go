package process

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

// lastWords is why etcd says that it ended, from its log after offset.
func lastWords(path string, offset int64) string {
	log, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = log.Close() }()
	info, err := log.Stat()
	if err != nil {
		return ""
	}
	tail, err := io.ReadAll(io.NewSectionReader(log, max(offset, info.Size()-logTail), logTail))
	if err != nil {
		return ""
	}

	lines := strings.Split(strings.TrimSpace(string(tail)), "\n")
	last := ""
	for i, line := range slices.Backward(lines) {
		var entry struct{ Level, Msg, Error string }
		structured := json.Unmarshal([]byte(line), &entry) == nil
		words := strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
		switch {
		case entry.Level == "fatal" || entry.Level == "panic":
			return plainText(words)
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
	return plainText(last)
}

// plainText makes another program's output fit for a status.
func plainText(text string) string {
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " "))
	if len(runes) > maxTextLength {
		return string(runes[:maxTextLength]) + "..."
	}
	return string(runes)
}
