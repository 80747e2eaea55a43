package etcdbin

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
)

// toolchain runs the go command in a scratch module.
type toolchain struct {
	path    string
	dir     string
	proxies proxies
}

// initModule creates the scratch module, and learns where modules come from.
func (t *toolchain) initModule(ctx context.Context) error {
	if _, err := t.run(ctx, "mod", "init", "scratch"); err != nil {
		return withRemedy(err, fixBuild)
	}
	// The setting may also come from `go env -w`, or from the toolchain's defaults.
	setting, err := t.run(ctx, "env", "GOPROXY")
	if err != nil {
		return withRemedy(err, fixGo)
	}
	t.proxies, err = parseProxies(setting)
	return err
}

// run returns the command's output. Its error is one line, free of credentials.
func (t *toolchain) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.Command(t.path, args...)
	cmd.Dir = t.dir
	cmd.Env = append(cmd.Environ(),
		"CGO_ENABLED=0",
		"GO111MODULE=on",
		"GOWORK=off",
		"GOOS="+runtime.GOOS,
		"GOARCH="+runtime.GOARCH,
		"GOFLAGS=-buildvcs=false", // an empty value would not override `go env -w`
		"GOTMPDIR="+t.dir,         // a killed go command does not tidy up
	)
	if t.proxies.setting != "" {
		cmd.Env = append(cmd.Env, "GOPROXY="+t.proxies.setting)
	}
	stdout, stderr, err := child.Output(ctx, cmd)
	if err == nil {
		return strings.TrimSpace(string(stdout)), nil
	}
	if complaint := summarise(t.proxies.redact(string(stderr))); complaint != "" {
		return "", fmt.Errorf("go %s: %s", args[0], complaint)
	}
	return "", fmt.Errorf("go %s: %w", args[0], err)
}

// summarise drops the go command's progress, and joins the first few lines that remain.
func summarise(stderr string) string {
	const maxLines = 8
	lines := slices.DeleteFunc(strings.Split(stderr, "\n"), func(line string) bool {
		return strings.HasPrefix(line, "go: downloading ")
	})
	text := strings.Join(lines[:min(len(lines), maxLines)], " ")
	return strings.TrimPrefix(strings.Join(strings.Fields(text), " "), "go: ")
}
