package logs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLastWords(t *testing.T) {
	const (
		earlierRun = `{"level":"fatal","msg":"from an earlier run"}` + "\n"
		info       = `{"level":"info","msg":"closing"}` + "\n"
	)
	for log, want := range map[string]string{
		"":   "",
		info: "",
		`{"level":"fatal","msg":"discovery failed","error":"no peers"}` + "\n" + info:              "discovery failed: no peers",
		info + `{"level":"warn","msg":"failed to verify flags","error":"too short"}`:               "failed to verify flags: too short",
		info + "panic: out of range\n\ngoroutine 1:\nmain.main()\n":                                "panic: out of range",
		`{"level":"panic","msg":"no WAL","error":"no space"}` + "\npanic: no WAL\n\nmain.main()\n": "no WAL: no space",
		"red \x1b[31malert\r\n":  "red  [31malert",
		strings.Repeat("x", 999): strings.Repeat("x", maxTextLength) + "...",
	} {
		path := filepath.Join(t.TempDir(), "etcd.log")
		if err := os.WriteFile(path, []byte(earlierRun+log), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := TerminationMessage(LogTail(path, int64(len(earlierRun)))); got != want {
			t.Errorf("after %q: got %q, want %q", log, got, want)
		}
	}
}
