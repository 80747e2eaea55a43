package must

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Freeze sends SIGSTOP, and waits until the process has stopped. On a busy machine, a process may answer a few more
// requests after the signal is sent.
func Freeze(t testing.TB, pid int) {
	t.Helper()
	Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if strings.HasPrefix(string(Have(exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(pid)).Output())(t)), "T") {
			return
		}
	}
	t.Fatalf("the process %d has not stopped", pid)
}
