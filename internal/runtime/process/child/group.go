package child

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"syscall"
)

// watchdogScript kills its process group when its input ends. Only this process holds
// the other end of that pipe, and the kernel closes it however this process dies.
const watchdogScript = `trap '' HUP INT QUIT ABRT PIPE ALRM TERM USR1 USR2 TSTP TTIN TTOU
echo
read -r line
kill -s KILL 0`

// group is a process group led by a watchdog. The watchdog is reaped last, so until then no unrelated process can
// get the group's ID.
type group struct {
	watchdog *exec.Cmd
	killed   chan struct{} // closed by the first SIGKILL; no signal follows it
	mu       sync.Mutex
}

func newGroup() (*group, error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript)
	watchdog.Env = []string{}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The Cmd keeps the input pipe open until its Wait.
	_, inputErr := watchdog.StdinPipe()
	output, outputErr := watchdog.StdoutPipe()
	err := errors.Join(inputErr, outputErr)
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting a watchdog: %w", err)
	}

	g := &group{watchdog: watchdog, killed: make(chan struct{})}
	// Until it has set its traps, a signal meant for the command would end the watchdog.
	if _, err := io.ReadFull(output, make([]byte, 1)); err != nil {
		g.close()
		return nil, fmt.Errorf("waiting for a watchdog: %w", err)
	}
	return g, nil
}

// enrol makes cmd start inside the group.
func (g *group) enrol(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pgid = g.watchdog.Process.Pid
}

func (g *group) signal(sig syscall.Signal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-g.killed:
		return
	default:
	}

	// An error means that nobody is left to signal.
	_ = syscall.Kill(-g.watchdog.Process.Pid, sig)
	switch sig {
	case syscall.SIGKILL:
		close(g.killed)
	case syscall.SIGSTOP:
		// SIGSTOP cannot be ignored, and a stopped watchdog guards nothing.
		_ = g.watchdog.Process.Signal(syscall.SIGCONT)
	}
}

// close kills whatever is left in the group.
func (g *group) close() {
	g.signal(syscall.SIGKILL)
	_ = g.watchdog.Wait() // reports the SIGKILL
}
