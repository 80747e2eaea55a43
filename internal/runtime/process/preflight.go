package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

const (
	checkTimeout = 30 * time.Second
	// recheckAfter is when a host repeats a preflight check, since a binary can appear or disappear.
	recheckAfter = 2 * time.Second
	// askAgainAfter is when a version that did not exist is looked for again.
	askAgainAfter = time.Minute
)

// checker runs the preflight checks of all hosts, which share their binaries.
type checker struct {
	binaries *etcdbin.Store
	fault    func(error)
	versions sync.Map // to *versionState
}

type versionState struct {
	mu         sync.Mutex
	missing    error
	missingAt  time.Time
	binary     os.FileInfo
	passedWith map[string]bool
}

func newChecker(binaries *etcdbin.Store, fault func(error)) *checker {
	return &checker{binaries: binaries, fault: fault}
}

// preflight gets the binary, and has it print its version and parse the flags. It starts no server.
func (c *checker) preflight(ctx context.Context, config v1.MemberConfig) v1.CheckResult {
	entry, _ := c.versions.LoadOrStore(config.Version, &versionState{})
	state := entry.(*versionState)
	state.mu.Lock()
	defer state.mu.Unlock()

	result := v1.CheckResult{Revision: config.Revision}
	fail := func(reason string, err error) v1.CheckResult {
		result.Reason, result.Message = reason, logs.PlainText(err.Error())
		return result
	}

	binary, err := c.ensure(ctx, config.Version, state)
	if err != nil {
		return fail(v1.ReasonImageUnavailable, err)
	}
	if state.passedWith[config.Revision] {
		return result
	}

	output, err := askVersion(ctx, binary, nil)
	if err != nil {
		return fail(v1.ReasonImageUnavailable, fmt.Errorf("%s does not run: %w", binary, err))
	}
	if err := runner.CheckStatedVersion(&config, binary, strings.TrimPrefix(output, "etcd Version: ")); err != nil {
		return fail(v1.ReasonImageUnavailable, err)
	}
	if len(config.Flags) > 0 {
		if _, err := askVersion(ctx, binary, config.Flags); errors.Is(err, context.DeadlineExceeded) {
			return fail(v1.ReasonImageUnavailable, fmt.Errorf("%s does not answer", binary))
		} else if err != nil {
			return fail(v1.ReasonInvalidFlags, err)
		}
	}
	state.passedWith[config.Revision] = true
	return result
}

func (c *checker) ensure(ctx context.Context, etcdVersion string, state *versionState) (string, error) {
	if _, err := os.Stat(c.binaries.Path(etcdVersion)); err != nil && time.Since(state.missingAt) < askAgainAfter {
		return "", state.missing
	}
	binary, err := c.binaries.Ensure(ctx, etcdVersion)
	if err != nil {
		state.missing, state.missingAt = err, time.Now()
		if !errors.Is(err, etcdbin.ErrNoSuchVersion) && ctx.Err() == nil {
			c.fault(err)
		}
		return "", err
	}

	info, err := os.Stat(binary)
	if err != nil {
		return "", err
	}
	if state.binary == nil || !os.SameFile(info, state.binary) || !info.ModTime().Equal(state.binary.ModTime()) {
		state.binary, state.passedWith = info, map[string]bool{}
	}
	return binary, nil
}

// askVersion runs etcd --version, and returns the first line of the output. If etcd fails, the error holds etcd's
// message.
func askVersion(ctx context.Context, binary string, flags map[string]string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	stdout, stderr, err := child.Output(ctx, etcdCommand(binary, runner.PreflightArgs(etcdflags.Args(flags))))
	if lastLines := logs.TerminationMessage(string(stderr)); err != nil && ctx.Err() == nil && lastLines != "" {
		return "", errors.New(lastLines)
	}
	return firstLine(stdout), err
}

func firstLine(output []byte) string {
	line, _, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
	return strings.TrimSpace(line)
}

// checks runs one host's checks in the background, since a build can take minutes.
type checks struct {
	checker *checker
	done    func()
	running sync.WaitGroup

	mu         sync.Mutex
	byRevision map[string]*checkState
}

type checkState struct {
	result    *v1.CheckResult
	checkedAt time.Time
	running   bool
}

func newChecks(checker *checker, done func()) *checks {
	return &checks{checker: checker, done: done}
}

// results starts the checks that are due, and returns the known results. A result stays while its check is
// repeated.
func (c *checks) results(ctx context.Context, wanted []v1.MemberConfig) []v1.CheckResult {
	c.mu.Lock()
	defer c.mu.Unlock()
	var results []v1.CheckResult
	current := make(map[string]*checkState, len(wanted))
	for _, config := range wanted {
		state := c.byRevision[config.Revision]
		if state == nil {
			state = &checkState{}
		}
		current[config.Revision] = state

		if state.result != nil {
			results = append(results, *state.result)
		}
		if !state.running && (state.result == nil || time.Since(state.checkedAt) > recheckAfter) {
			state.running = true
			c.running.Go(func() { c.run(ctx, config, state) })
		}
	}
	c.byRevision = current
	return results
}

func (c *checks) run(ctx context.Context, config v1.MemberConfig, state *checkState) {
	result := c.checker.preflight(ctx, config)
	c.mu.Lock()
	*state = checkState{result: &result, checkedAt: time.Now()}
	c.mu.Unlock()
	c.done()
}
