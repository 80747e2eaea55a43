// Package load reads plans as people keep them, and finds their faults offline.
//
// A plan that Load returns is one that the API server would accept: the embedded
// CRD's own schema, defaults and rules judge it, and then the controller's check of
// its flags. Whether the planner would refuse it is left to the caller, who may know the
// cluster; Validate asks that too. Neither writes a file, starts a process or opens a connection.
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
func Read(path string, opts Options) (Report, error) { return judge{Options: opts}.read(path) }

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

// Validate is Load for several paths, and also reports what the planner would refuse in
// a plan that is applied for the first time.
func Validate(paths []string, opts Options) (Report, error) {
	var all Report
	var barren []Problem
	for _, path := range paths {
		found, err := judge{Options: opts, askPlanner: true}.read(path)
		if err != nil {
			return Report{}, err
		}
		if found.dropBases(); found.empty() {
			barren = append(barren, found.whyEmpty(path)...)
		}
		all.add(found)
	}
	if all.empty() {
		return Report{Problems: inReadingOrder(barren)}, nil
	}
	all.Warnings = append(all.Warnings, barren...) // a shell's * also names a plan's neighbours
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
			"holds no plan; one starts with apiVersion: %s and kind: %s", v1alpha1.GroupVersion, v1alpha1.PlanKind)}}
	}
}

// judge holds what is the same for every document of a run.
type judge struct {
	Options
	rules      *rules
	askPlanner bool
}

// read does not wait for its work once Done is closed, since neither kustomize nor a pipe can be interrupted.
func (j judge) read(path string) (Report, error) {
	var found Report
	finished := make(chan error, 1)
	go func() {
		var err error
		found, err = j.path(path)
		finished <- err
	}()
	select {
	case err := <-finished:
		found.Problems = inReadingOrder(found.Problems)
		return found, err
	case <-j.Done:
		return Report{}, errors.New("interrupted")
	}
}

func (j judge) path(path string) (all Report, err error) {
	if err := checkVariableNames(j.Vars); err != nil {
		return all, err
	}
	if j.rules, err = planRules(); err != nil {
		return all, fmt.Errorf("read the embedded CRD: %w", err)
	}
	var text string
	switch info, missing := os.Stat(path); {
	case path == stdinPath && j.Stdin == nil:
		return all, errors.New("there is no standard input to read; name a file")
	case path == stdinPath:
		text, err = gitops.ReadText(j.Stdin)
	case missing != nil:
		return all, missing
	case info.IsDir():
		return j.tree(path)
	default:
		if text, err = gitops.ReadFile(path); info.Mode().IsRegular() && (j.InPlace || gitops.MentionsAppliers(text)) {
			return j.tree(path)
		}
	}
	src, err := newSource(path, text, err)
	return j.unit(&gitops.Unit{Name: path, Place: ".", Vars: gitops.Variables{Values: j.Vars}}, src), err
}
