package logs_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/test/endings"
	"github.com/etcdplan/etcdplan/test/must"
)

// asRuntimesLog returns a log in the formats of a plain process, a CRI runtime and Docker, with long lines
// split into parts.
func asRuntimesLog(t *testing.T, log string) map[string]string {
	var cri, docker strings.Builder
	for line := range strings.Lines(log) {
		for part := range slices.Chunk([]byte(line), 500) {
			tagged := "P " + string(part) + "\n"
			if strings.HasSuffix(string(part), "\n") {
				tagged = "F " + string(part)
			}
			cri.WriteString("2030-01-01T00:00:00.000000001Z stderr " + tagged)
			docker.WriteString(`{"log":` + string(must.Have(json.Marshal(string(part)))(t)) + `,"stream":"stderr","time":"2030-01-01T00:00:00Z"}` + "\n")
		}
	}
	return map[string]string{"plain": log, "CRI": cri.String(), "Docker": docker.String()}
}

func TestLastWordsOfRealEtcd(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	for _, ending := range endings.All(t) {
		checkDataLoss(t, ending)
		checkCause(t, ending)
		// A busy etcd has hundreds of goroutines, and a fault prints them all.
		if _, stacks, found := strings.Cut(ending.Log, "\n\ngoroutine "); found {
			ending.Log += strings.Repeat("\ngoroutine "+stacks, 1+(200<<10)/len(stacks))
		}
		for format, log := range asRuntimesLog(t, ending.Log) {
			write(t, path, []byte(log))
			t.Run(format, func(t *testing.T) { ending.Check(t, logs.TerminationMessageIn(path, 0)) })
		}
		// The kubelet's message may hold nothing but the end of a stack.
		if words := logs.TerminationMessage(ending.Log[max(0, len(ending.Log)-2048):]); strings.Contains(words, ".go:") || strings.Contains(words, "0x") {
			t.Errorf("%s: its last 2 KiB give %q", ending.Name, words)
		}
	}
}

func TestLastWordsWhereEtcdLogsNothingFatal(t *testing.T) {
	const (
		removed = `{"level":"warn","msg":"server error","error":"the member has been permanently removed from the cluster"}` + "\n" +
			`{"level":"warn","msg":"lost TCP streaming connection with remote peer","error":"context canceled"}` + "\n" + `{"level":"info","msg":"closed"}` + "\n"
		stopped = `{"level":"info","msg":"received signal; shutting down","signal":"terminated"}` + "\n" +
			`{"level":"error","msg":"setting up serving from embedded etcd failed.","error":"http: Server closed"}` + "\n"
		everyday = `{"level":"warn","msg":"failed to reach the peer URL","error":"connection refused"}` + "\n"
	)
	for log, want := range map[string]string{
		removed + "etcd has exited\n":          "server error: the member has been permanently removed from the cluster",
		stopped:                                "received signal; shutting down: terminated",
		stopped + "wrapper: out of patience\n": "wrapper: out of patience",
		everyday + "Killed\n":                  "failed to reach the peer URL: connection refused; then Killed",
		"sh: 1: etcd: not found\n":             "sh: 1: etcd: not found",
	} {
		if got := logs.TerminationMessage(log); got != want {
			t.Errorf("after %q: got %q, want %q", log, got, want)
		}
	}
	if got := logs.TerminationMessageIn(t.TempDir(), 0); !strings.Contains(got, "its log cannot be read") {
		t.Errorf("a log that is a directory gives %q", got)
	}
}

func TestALearnerCatchesUpUnderEveryRuntime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	for format, log := range asRuntimesLog(t, `{"level":"info","msg":"applied snapshot"}`+"\n") {
		if write(t, path, []byte(log)); !logs.HasCaughtUp(path, 0) {
			t.Errorf("not in the %s format", format)
		}
	}
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	must.Check(t, os.WriteFile(path, content, 0o600))
}
