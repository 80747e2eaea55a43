// Package review reads plans as people keep them, and finds their faults offline.
//
// A plan that Load returns is one that the API server would accept: the embedded
// CRD's own schema, defaults and rules judge it, and then the controller's check of
// its flags. Whether the planner would refuse it is left to the caller, who may know the
// cluster; Validate asks that too. Neither writes a file, starts a process or opens a connection.
package review

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

const stdinPath = "-"

// Options holds what Load needs besides a path.
type Options struct {
	// Stdin is read when the path is "-".
	Stdin io.Reader
	// Vars fills Flux's ${K}.
	Vars map[string]string
	// Done ends the reading with an error, once it is closed.
	Done <-chan struct{}
}

// Read is Load with all that a comparison of two trees needs. Finding no plan is no problem.
func Read(path string, opts Options) (Report, error) {
	found, err := judge{vars: opts.Vars}.path(path, opts.Stdin)
	found.Problems = inReadingOrder(found.Problems)
	return found, err
}

// Load reads a file, "-" for standard input, or a directory. A directory with a
// kustomization is built, and any other is walked.
//
// It returns the valid plans and every fault of the others. Finding no plan is a
// Problem too. An error means that the path could not be read, or that opts is unusable.
func Load(path string, opts Options) (plans []Plan, problems []Problem, err error) {
	found, err := judge{vars: opts.Vars}.path(path, opts.Stdin)
	if err != nil {
		return nil, nil, err
	}
	if found.empty() {
		return nil, []Problem{noPlan(path)}, nil
	}
	return found.Plans, inReadingOrder(found.Problems), nil
}

// Validate is Load for several paths, and also reports what the planner would refuse in
// a plan that is applied for the first time.
func Validate(paths []string, opts Options) (Report, error) {
	var all Report
	var barren []Problem
	for _, path := range paths {
		found, err := judge{vars: opts.Vars, askPlanner: true}.path(path, opts.Stdin)
		if err != nil {
			return Report{}, err
		}
		if all.add(found); found.empty() {
			barren = append(barren, noPlan(path))
		}
	}
	if all.empty() {
		all.Problems = barren
	} else {
		all.Warnings = append(all.Warnings, barren...) // a shell's * also names a plan's neighbours
	}
	all.Problems, all.Warnings = inReadingOrder(all.Problems), inReadingOrder(all.Warnings)
	return all, nil
}

func noPlan(path string) Problem {
	if slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
		return Problem{File: path, Message: "holds no plan; to build it, name its directory"}
	}
	return Problem{File: path, Message: fmt.Sprintf(
		"holds no plan; one starts with apiVersion: %s and kind: %s", v1alpha1.GroupVersion, v1alpha1.PlanKind)}
}

// judge holds what is the same for every document of a run.
type judge struct {
	rules      *rules
	vars       variables
	askPlanner bool
}

func (j judge) path(path string, stdin io.Reader) (all Report, err error) {
	if err := checkVariableNames(j.vars); err != nil {
		return all, err
	}
	if j.rules, err = planRules(); err != nil {
		return all, fmt.Errorf("read the embedded CRD: %w", err)
	}
	readers, err := findSources(path, stdin)
	if err != nil {
		return all, err
	}
	errs := make([]error, len(readers))
	for _, found := range inParallel(readers, func(i int, read sourceReader) Report {
		src, err := read()
		errs[i] = err
		found := j.source(src)
		place, _ := filepath.Rel(path, src.name)
		for i := range found.Plans {
			found.Plans[i].Place = place
		}
		if len(found.Problems) > 0 {
			found.Faults = map[string][]Problem{place: inReadingOrder(found.Problems)}
		}
		return found
	}) {
		all.add(found)
	}
	return all, cmp.Or(errs...)
}

func findSources(path string, stdin io.Reader) ([]sourceReader, error) {
	if path == stdinPath {
		if stdin == nil {
			return nil, errors.New("there is no standard input to read; name a file")
		}
		return []sourceReader{func() (source, error) { return readSource(path, stdin) }}, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return findInDirectory(path)
	}
	return []sourceReader{func() (source, error) { return readFileSource(path) }}, nil
}

// inParallel keeps the order of items.
func inParallel[T, R any](items []T, do func(int, T) R) []R {
	results := make([]R, len(items))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, item := range items {
		group.Go(func() error {
			results[i] = do(i, item)
			return nil
		})
	}
	_ = group.Wait() // no task fails
	return results
}
