// Package load reads plans as people keep them, and finds their faults offline.
//
// The API server would accept every plan that Load returns: the plan has passed the embedded CRD's schema and rules, and the
// controller's parser of flags. Load leaves the controller's other checks to the caller, who may know the cluster. Validate runs those
// checks too. Neither function writes a file, starts a process or opens a connection.
package load

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

const stdinPath = "-"

// Options holds what Read needs besides a path.
type Options struct {
	// Stdin is read when the path is "-".
	Stdin io.Reader
	// Vars fills Flux's ${K}, where the tree gives no value.
	Vars map[string]string
	// Copy is set if the path may be a copy of a repository that lies inside another.
	Copy bool
	// InPlace is set if a file is to be read as its repository applies it, and not as it is written.
	InPlace bool
	// Done ends the reading with an error, once it is closed.
	Done <-chan struct{}
}

// Read reads a file, "-" for standard input, or a directory, as Flux, Argo CD or kubectl would.
// An error means that the path could not be read, or that opts is unusable.
func Read(path string, opts Options) (Report, error) { return loader{Options: opts}.read(path) }

// Load returns the valid plans of Read, and every fault of the others. Finding no plan is a Problem too.
func Load(path string, opts Options) (plans []Plan, problems []Problem, err error) {
	found, err := Read(path, opts)
	if err != nil {
		return nil, nil, err
	}
	if found.dropBases(); found.empty() {
		return nil, found.whyEmpty(path), nil
	}
	return found.Plans, found.Problems, nil
}

// Validate is Load for several paths. It also reports what the controller would reject in a new plan.
func Validate(paths []string, opts Options) (Report, error) {
	var all Report
	var emptyPaths []Problem
	for _, path := range paths {
		found, err := loader{Options: opts, withControllerChecks: true}.read(path)
		if err != nil {
			return Report{}, err
		}
		if found.dropBases(); found.empty() {
			emptyPaths = append(emptyPaths, found.whyEmpty(path)...)
		}
		all.add(found)
	}
	if all.empty() {
		return Report{Problems: inReadingOrder(emptyPaths)}, nil
	}
	all.Warnings = append(all.Warnings, emptyPaths...) // a shell's * also names a plan's neighbours
	for _, unread := range all.Unread {
		if !unread.quiet {
			all.Warnings = append(all.Warnings, unread.Problem)
		}
	}
	all.Problems, all.Warnings = inReadingOrder(all.Problems), inReadingOrder(all.Warnings)
	return all, nil
}

func (r *Report) whyEmpty(path string) (problems []Problem) {
	if problems = slices.Concat(slices.Collect(maps.Values(r.Faults))...); len(problems) == 0 {
		for _, unread := range r.Unread {
			problems = append(problems, unread.Problem)
		}
	}
	switch {
	case len(problems) > 0:
		return inReadingOrder(problems)
	case slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)):
		return []Problem{{File: path, Message: "holds no plan; to build it, name its directory"}}
	default:
		return []Problem{{File: path, Message: fmt.Sprintf(
			"holds no plan; a plan starts with apiVersion: %s and kind: %s", v1alpha1.GroupVersion, v1alpha1.PlanKind)}}
	}
}

// loader holds the settings that all documents of a run share.
type loader struct {
	Options
	rules                *rules
	withControllerChecks bool
}

// read reads a path. Once Done is closed, it returns at once, because neither kustomize nor a pipe can be interrupted.
func (l loader) read(path string) (Report, error) {
	var found Report
	finished := make(chan error, 1)
	go func() {
		var err error
		found, err = l.path(path)
		finished <- err
	}()
	select {
	case err := <-finished:
		found.Problems = inReadingOrder(found.Problems)
		return found, err
	case <-l.Done:
		return Report{}, errors.New("interrupted")
	}
}

func (l loader) path(path string) (all Report, err error) {
	if err := checkVariableNames(l.Vars); err != nil {
		return all, err
	}
	if l.rules, err = planRules(); err != nil {
		return all, fmt.Errorf("read the embedded CRD: %w", err)
	}
	var text string
	switch info, missing := os.Stat(path); {
	case path == stdinPath && l.Stdin == nil:
		return all, errors.New("there is no standard input to read; name a file")
	case path == stdinPath:
		text, err = gitops.ReadText(l.Stdin)
	case missing != nil:
		return all, missing
	case info.IsDir():
		return l.tree(path)
	default:
		if text, err = gitops.ReadFile(path); info.Mode().IsRegular() && (l.InPlace || gitops.MentionsAppliers(text)) {
			return l.tree(path)
		}
	}
	src, err := newSource(path, text, err)
	return l.unit(&gitops.Unit{Name: path, Place: ".", Vars: gitops.Variables{Values: l.Vars}}, src), err
}
