// Package endings makes real etcd fail in several ways, for tests of the code that reads etcd's log.
package endings

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

// Versions has one release of each supported minor version.
var Versions = []string{"3.5.36", "3.6.17", "3.7.4"}

// WrapperSays is the last line of a script around etcd.
const WrapperSays = "wrapper: etcd has failed"

// Ending is one run of etcd.
type Ending struct {
	Name, Log string
	// Reason is a part of the reason for which etcd exited.
	Reason string
}

// Check fails the test unless the message gives the reason, and holds neither a stack nor the wrapper's line.
func (e Ending) Check(t *testing.T, message string) {
	t.Helper()
	if !strings.Contains(message, e.Reason) || strings.Contains(message, WrapperSays) || strings.Contains(message, ".go:") {
		t.Errorf("%s: got %q, want the reason %q", e.Name, message, e.Reason)
	}
}

// All returns every ending for each supported minor version, both without and with a wrapper script.
func All(t *testing.T) (all []Ending) {
	for _, version := range Versions {
		for _, e := range of(t, version) {
			all = append(all, e, Ending{e.Name + ", in a script", e.Log + WrapperSays + "\n", e.Reason})
		}
	}
	return all
}

func of(t *testing.T, version string) (endings []Ending) {
	binary := binaryOf(t, version)
	dir, client, peer := t.TempDir(), unusedURL(t), unusedURL(t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(binary, append([]string{
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client, "--heartbeat-interval=10", "--election-timeout=100",
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
		}, args...)...)
		cmd.Dir, cmd.Env = dir, []string{}
		return cmd
	}
	fail := func(name, reason string, cmd *exec.Cmd) {
		name = fmt.Sprintf("%s of etcd %s", name, version)
		endings = append(endings, Ending{name, logOfFailure(t, name, cmd), reason})
	}

	serving := must.Have(child.Start(command("--data-dir=data")))(t)
	defer serving.Stop(0)
	fill(t, client)
	fail("a busy port", "address already in use", command("--data-dir=other"))
	serving.Stop(time.Minute)

	fail("an unknown flag", "flag provided but not defined: -no-such-flag", command("--no-such-flag"))
	fail("a bad value", `invalid value "many" for flag -snapshot-count`, command("--snapshot-count=many"))
	fail("flags that clash", "should be at least as 5 times as --heartbeat-interval", command("--heartbeat-interval=90"))
	fail("a panic", `unrecognized level: "loud"`, command("--log-level=loud"))
	fail("a fatal entry", "cannot fetch cluster info from peer urls", command("--data-dir=empty", "--initial-cluster-state=existing"))
	if !strings.HasPrefix(version, "3.5.") {
		fail("a fatal entry on the console", "cannot fetch cluster info from peer urls", command("--data-dir=empty", "--initial-cluster-state=existing", "--log-format=console"))
	}
	shadowed := command("--data-dir=data")
	shadowed.Env = []string{"ETCD_DATA_DIR=other"}
	fail("a shadowed variable", "ETCD_DATA_DIR", shadowed)

	database := filepath.Join(dir, "data", "member", "snap", "db")
	intact, head := must.Have(os.ReadFile(database))(t), 4*os.Getpagesize()
	for _, damage := range []struct {
		name, reason string
		content      []byte
	}{
		{"a database that is none", "invalid database", bytes.Repeat([]byte("x"), len(intact))},
		{"a database with bad pages", "in its database", append(bytes.Clone(intact[:head/2]), bytes.Repeat([]byte("x"), len(intact))...)},
		{"a database that is cut short", "in its database", intact[:head]},
	} {
		must.Check(t, os.WriteFile(database, damage.content, 0o600))
		fail(damage.name, damage.reason, command("--data-dir=data"))
	}
	return endings
}

func binaryOf(t *testing.T, version string) string {
	return must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), version))(t)
}

// logOfFailure runs etcd and returns its log. It fails the test unless etcd exits with an error.
func logOfFailure(t *testing.T, name string, cmd *exec.Cmd) string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, log, err := child.Output(ctx, cmd)
	if err == nil || ctx.Err() != nil {
		t.Fatalf("%s: etcd has not failed (%v):\n%s", name, err, log)
	}
	return string(log)
}

// fill waits for etcd, and gives its database some pages.
func fill(t *testing.T, clientURL string) {
	put, client := fmt.Sprintf(`{"key": "a2V5", "value": %q}`, strings.Repeat("eHh4", 2000)), http.Client{Timeout: 10 * time.Second}
	for written, deadline := 0, time.Now().Add(time.Minute); written < 20; {
		response, err := client.Post(clientURL+"/v3/kv/put", "application/json", strings.NewReader(put))
		if err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			written++
		} else if time.Sleep(20 * time.Millisecond); time.Now().After(deadline) {
			t.Fatalf("etcd takes no write: %v", err)
		}
	}
	client.CloseIdleConnections()
}

func unusedURL(t *testing.T) string { return "http://127.0.0.1:" + freeports.Reserve(t, 1)[0] }
