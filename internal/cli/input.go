package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/gitbase"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
)

var (
	errBasePath = errors.New("--base takes one PATH, a file or a directory in a git repository")
	errVar      = errors.New("--var takes K=V")
)

func hasMalformedVar(vars []string) bool {
	return slices.ContainsFunc(vars, func(pair string) bool { return !strings.Contains(pair, "=") })
}

func namesStdinTwice(paths []string) bool {
	return slices.Contains(paths[slices.Index(paths, "-")+1:], "-")
}

func loadOptions(cmd *cobra.Command, vars []string) load.Options {
	options := load.Options{Stdin: cmd.InOrStdin(), Vars: map[string]string{}, Done: cmd.Context().Done()}
	// Without --base, OLD and NEW of a diff are copies of one repository, wherever the copies are kept.
	options.InPlace = cmd.Flags().Changed("base")
	options.Copy = cmd.Name() == "diff" && !options.InPlace
	for _, pair := range vars {
		name, value, _ := strings.Cut(pair, "=")
		options.Vars[name] = value
	}
	return options
}

// inputsAtBase returns a path as it is at ref, and as it is now. The path may be missing from one of the two versions.
// The caller must call remove to delete the copy from ref.
func inputsAtBase(ctx context.Context, ref, path string, options load.Options) (old, next preview.Input, remove func(), err error) {
	base, err := gitbase.Open(ctx, ref, path)
	if err != nil {
		return old, next, nil, fmt.Errorf("--base: %w", err)
	}
	remove = func() { _ = base.Close() }
	old, next = preview.Input{Path: base.Path, Options: options, Show: base.Show}, preview.Input{Path: path, Options: options}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		next.Path = ""
	}
	if old.Path == "" && next.Path == "" {
		remove()
		return old, next, nil, fmt.Errorf("%s exists neither now nor at %s", path, ref)
	}
	return old, next, remove, nil
}
