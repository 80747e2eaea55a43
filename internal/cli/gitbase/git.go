package gitbase

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// repository is a directory in a working tree.
type repository string

func (r repository) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "git", append([]string{"-C", string(r)}, args...)...)
	// Git sets these variables for a hook. With them, git would take any directory for the top of the repository.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_DIR=") || strings.HasPrefix(entry, "GIT_WORK_TREE=")
	})
	// These variables keep a partial clone from fetching what it lacks. Older versions of git know only the second variable.
	cmd.Env = append(cmd.Env, "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=")
	return cmd
}

func (r repository) output(ctx context.Context, args ...string) (string, error) {
	out, err := r.command(ctx, args...).Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed && len(exit.Stderr) > 0 {
		return "", errors.New(strings.TrimSpace(string(exit.Stderr)))
	}
	return strings.TrimSuffix(string(out), "\n"), err
}

// resolve returns the ID of the commit that ref names. No other git command gets the user's ref.
func (r repository) resolve(ctx context.Context, ref string) (string, error) {
	// The ref is resolved in two steps, because a suffix would become part of a search such as :/text.
	id, err := r.output(ctx, "rev-parse", "--verify", "--quiet", ref)
	if err == nil && !strings.HasPrefix(id, "^") {
		if id, err = r.output(ctx, "rev-parse", "--verify", "--quiet", id+"^{commit}"); err == nil {
			return id, nil
		}
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if shallow, _ := r.output(ctx, "rev-parse", "--is-shallow-repository"); shallow == "true" {
		return "", fmt.Errorf("this clone is shallow, and has no commit %q; fetch it, or the whole history with "+
			"`git fetch --unshallow`, or fetch-depth: 0 in actions/checkout", ref)
	}
	return "", fmt.Errorf("the repository has no commit %q; correct the name, or fetch it", ref)
}
