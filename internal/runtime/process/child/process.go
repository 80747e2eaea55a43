// Package child runs processes that never outlive this one, even if it is killed with
// SIGKILL, on Linux and macOS.
//
// Each command runs in a process group of its own, and whatever it starts ends with
// it, unless that leaves the group. A terminal's Ctrl-C does not reach the group, so
// the caller decides how its children stop.
package child

import (
	"bytes"
	"context"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// Process is a running command. Its methods are safe for concurrent use.
type Process struct {
	pid      int
	group    *group
	stopping atomic.Bool
	done     chan struct{}
	err      error
}

// Start starts cmd and takes it over: the caller must not call its Wait.
func Start(cmd *exec.Cmd) (*Process, error) {
	group, err := newGroup()
	if err != nil {
		return nil, err
	}
	group.enrol(cmd)

	pipes, err := attachPipes(cmd)
	if err != nil {
		group.close()
		return nil, err
	}
	err = cmd.Start()
	pipes.closeWriteEnds()
	if err != nil {
		group.close()
		return nil, err
	}

	p := &Process{pid: cmd.Process.Pid, group: group, done: make(chan struct{})}
	go p.reap(cmd, pipes)
	return p, nil
}

func (p *Process) reap(cmd *exec.Cmd, pipes *pipes) {
	defer close(p.done)
	p.err = cmd.Wait()
	if p.stopping.Load() {
		// A wrapper script dies of SIGTERM at once, but the program that it started still gets the grace period.
		select {
		case <-pipes.drained:
		case <-p.group.killed:
		}
	}
	p.group.close()
	pipes.wait()
}

// PID returns the command's own process ID.
func (p *Process) PID() int { return p.pid }

// Signal sends sig to the command and all that it started. After Done it does nothing.
func (p *Process) Signal(sig syscall.Signal) { p.group.signal(sig) }

// Done is closed once the command and its group are gone, and their output is written.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err returns the result of the command's Wait, or nil before Done.
func (p *Process) Err() error {
	select {
	case <-p.done:
		return p.err
	default:
		return nil
	}
}

// Stop sends SIGTERM, then SIGKILL once grace has passed, and returns at Done.
func (p *Process) Stop(grace time.Duration) {
	p.stopping.Store(true)
	p.Signal(syscall.SIGTERM)
	p.Signal(syscall.SIGCONT) // a stopped process cannot handle SIGTERM
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Signal(syscall.SIGKILL)
		<-p.done
	}
}

// Output runs cmd to its end and returns what it printed. If ctx ends first, the
// command's group is killed and the error is ctx's.
func Output(ctx context.Context, cmd *exec.Cmd) (stdout, stderr []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	var out, errOut bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errOut
	p, err := Start(cmd)
	if err != nil {
		return nil, nil, err
	}
	select {
	case <-p.Done():
		err = p.Err()
	case <-ctx.Done():
		p.Signal(syscall.SIGKILL)
		<-p.Done()
		err = ctx.Err()
	}
	return out.Bytes(), errOut.Bytes(), err
}
