package child_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
)

const (
	patience = 30 * time.Second
	// parentSignalEnv turns the test binary into a parent that sends this signal to its child.
	parentSignalEnv = "CHILD_TEST_PARENT_SIGNAL"
	// stubborn ignores polite signals, as does the grandchild that it starts.
	stubborn = `trap '' TERM HUP USR1; sleep 600 & echo ready; wait`
)

func TestMain(m *testing.M) {
	if sig, err := strconv.Atoi(os.Getenv(parentSignalEnv)); err == nil {
		if err := actAsParent(syscall.Signal(sig)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// actAsParent lends its standard output to a child, and says when it may be killed.
func actAsParent(sig syscall.Signal) error {
	ready, readyWriter := io.Pipe()
	cmd := shell("exec 3>&1 1>&2; " + stubborn)
	cmd.Stdout, cmd.Stderr = os.Stdout, readyWriter
	p, err := child.Start(cmd)
	if err != nil {
		return err
	}
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		return err
	}
	p.Signal(sig)
	fmt.Println("ready")
	<-p.Done()
	return p.Err()
}

func shell(script string, args ...string) *exec.Cmd {
	return exec.Command("/bin/sh", append([]string{"-c", script}, args...)...)
}

// start runs cmd until it prints a line. The returned reader ends only when every
// process that inherited cmd's output is dead, which holds for unreaped ones too.
func start(t *testing.T, cmd *exec.Cmd) (*child.Process, io.Reader) {
	t.Helper()
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = readEnd.Close() })
	cmd.Stdout = writeEnd
	p, err := child.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Stop(0) })
	if err := errors.Join(writeEnd.Close(), readEnd.SetReadDeadline(time.Now().Add(patience))); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(readEnd)
	if _, err := output.ReadString('\n'); err != nil {
		t.Fatalf("the command did not become ready: %v", err)
	}
	return p, output
}

func readUntilAllAreDead(t *testing.T, output io.Reader) string {
	t.Helper()
	rest, err := io.ReadAll(output)
	if err != nil {
		t.Fatalf("a process survived: %v", err)
	}
	return string(rest)
}

func TestChildrenDieWithAKilledParent(t *testing.T) {
	for _, sig := range []syscall.Signal{0, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGSTOP} {
		t.Run(fmt.Sprint("after ", sig), func(t *testing.T) {
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d", parentSignalEnv, sig))
			parent, output := start(t, cmd)
			if err := syscall.Kill(parent.PID(), syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			readUntilAllAreDead(t, output)
		})
	}
}

func TestExitEndsTheRestOfTheGroup(t *testing.T) {
	p, output := start(t, shell(`sleep 600 & echo ready; echo $$; exit 3`))
	if pid := readUntilAllAreDead(t, output); pid != fmt.Sprintln(p.PID()) {
		t.Errorf("PID = %d, but the command says %s", p.PID(), pid)
	}
	<-p.Done()
	if exit, ok := errors.AsType[*exec.ExitError](p.Err()); !ok || exit.ExitCode() != 3 {
		t.Errorf("Err = %v, want exit status 3", p.Err())
	}
}

func TestStopIsGraceful(t *testing.T) {
	// The clean-up takes a while, so that a premature SIGKILL would cut it short.
	const server = `trap 'sleep 0.2; echo clean; exit' TERM; echo ready; while :; do sleep 0.05; done`
	for name, test := range map[string]struct {
		cmd    *exec.Cmd
		before syscall.Signal
	}{
		"running":          {cmd: shell(server)},
		"stopped":          {cmd: shell(server), before: syscall.SIGSTOP},
		"behind a wrapper": {cmd: shell(`/bin/sh -c "$0"; exit`, server)},
	} {
		t.Run(name, func(t *testing.T) {
			p, output := start(t, test.cmd)
			p.Signal(test.before)
			p.Stop(patience)
			if got := readUntilAllAreDead(t, output); got != "clean\n" {
				t.Errorf("the command printed %q, want it to finish its clean-up", got)
			}
		})
	}
}

func TestStopKillsAfterTheGrace(t *testing.T) {
	p, output := start(t, shell(stubborn))
	p.Stop(10 * time.Millisecond)
	readUntilAllAreDead(t, output)
	if err := p.Err(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("Err = %v, want a death by SIGKILL", err)
	}
}

func TestStartReportsAMissingProgram(t *testing.T) {
	_, err := child.Start(exec.Command(filepath.Join(t.TempDir(), "absent")))
	if !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Start = %v, want ErrNotExist", err)
	}
}

func TestOneWriterGetsBothStreamsInOrder(t *testing.T) {
	var log bytes.Buffer
	cmd := shell(`echo 1; echo 2 >&2; echo 3`)
	cmd.Stdout, cmd.Stderr = &log, &log
	p, err := child.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	<-p.Done()
	if got := log.String(); got != "1\n2\n3\n" {
		t.Errorf("the log is %q", got)
	}
}

func TestOutputDoesNotWaitForGrandchildren(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	stdout, stderr, err := child.Output(ctx, shell(`sleep 600 & echo out; echo err >&2`))
	if err != nil || string(stdout) != "out\n" || string(stderr) != "err\n" {
		t.Errorf("Output = %q, %q, %v", stdout, stderr, err)
	}
}

func TestOutputEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, _, err := child.Output(ctx, shell(stubborn)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Output = %v, want the context's error", err)
	}
}
