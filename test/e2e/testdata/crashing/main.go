// Command crashing answers --version as etcd does, so it passes the preflight, but fails when it starts as a member.
//
// If the image also holds the real etcd, the real etcd runs first, on a port that no client uses, until the
// cluster version has risen. The member then fails with data that no older etcd may open.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const realEtcd, hiddenURL = "/real-etcd", "http://127.0.0.1:23790"

// version is set by the linker.
var version string

func main() {
	if slices.Contains(os.Args, "--version") {
		fmt.Println("etcd Version:", version)
		return
	}
	// A later flag overrides an earlier one.
	etcd := exec.Command(realEtcd, append(os.Args[1:], "--listen-client-urls="+hiddenURL)...)
	etcd.Stderr = os.Stderr
	if etcd.Start() == nil {
		for !clusterHasFollowed() {
			time.Sleep(100 * time.Millisecond)
		}
		_ = etcd.Process.Signal(syscall.SIGTERM)
		_ = etcd.Wait()
	}
	fmt.Fprintln(os.Stderr, "told to crash")
	os.Exit(1)
}

func clusterHasFollowed() bool {
	response, err := http.Get(hiddenURL + "/version")
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return strings.Contains(string(body), `"etcdcluster":"`+version[:strings.LastIndex(version, ".")+1])
}
