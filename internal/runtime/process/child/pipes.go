package child

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// strayTimeout bounds the wait for a process that left the group but holds a pipe.
const strayTimeout = 5 * time.Second

// pipes carries a command's output. Package exec could do that too, but its Wait would then hide the command's
// exit for as long as a grandchild holds the output open.
type pipes struct {
	readEnds, writeEnds []*os.File
	copies              sync.WaitGroup
	drained             chan struct{} // closed when every holder of a write end has exited
}

func attachPipes(cmd *exec.Cmd) (*pipes, error) {
	p := &pipes{drained: make(chan struct{})}
	var stdoutErr, stderrErr error
	shared := sameWriter(cmd.Stdout, cmd.Stderr)
	cmd.Stdout, stdoutErr = p.asFile(cmd.Stdout)
	if shared {
		cmd.Stderr = cmd.Stdout
	} else {
		cmd.Stderr, stderrErr = p.asFile(cmd.Stderr)
	}
	// Grandchildren cannot be waited for, but they inherit this pipe and close it by dying.
	presence, presenceErr := p.open(io.Discard)
	cmd.ExtraFiles = append(cmd.ExtraFiles, presence)

	if err := errors.Join(stdoutErr, stderrErr, presenceErr); err != nil {
		p.closeWriteEnds()
		return nil, fmt.Errorf("opening pipes for %s: %w", cmd.Path, err)
	}
	go func() {
		p.copies.Wait()
		close(p.drained)
	}()
	return p, nil
}

// asFile returns a stand-in for w that a process can inherit.
func (p *pipes) asFile(w io.Writer) (io.Writer, error) {
	if _, isFile := w.(*os.File); isFile || w == nil {
		return w, nil
	}
	return p.open(w)
}

// open returns the write end of a pipe that empties into w.
func (p *pipes) open(w io.Writer) (*os.File, error) {
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p.readEnds = append(p.readEnds, readEnd)
	p.writeEnds = append(p.writeEnds, writeEnd)
	p.copies.Go(func() {
		// If w fails, the command learns of it as a broken pipe.
		_, _ = io.Copy(w, readEnd)
		_ = readEnd.Close()
	})
	return writeEnd, nil
}

// closeWriteEnds closes this process's write ends, so that only the command holds them.
func (p *pipes) closeWriteEnds() {
	for _, end := range p.writeEnds {
		_ = end.Close()
	}
}

func (p *pipes) wait() {
	for _, end := range p.readEnds {
		_ = end.SetReadDeadline(time.Now().Add(strayTimeout)) // fails once drained
	}
	<-p.drained
}

// sameWriter is a == b, but false where that would panic, as for two function types.
func sameWriter(a, b io.Writer) (same bool) {
	defer func() { _ = recover() }()
	return a == b
}
