// Package review reads plans as people keep them, and finds their faults offline.
//
// A plan that Load returns is one that the API server would accept: the embedded
// CRD's own schema, defaults and rules judge it, and then the controller's check of
// its flags. What depends on a cluster, or on a version of etcd, is left to the
// controller's gates. Load writes no file, starts no process and opens no connection.
package review

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

const stdinPath = "-"

// Options holds what Load needs besides a path.
type Options struct {
	// Stdin is read when the path is "-".
	Stdin io.Reader
	// Vars fills Flux's ${K}.
	Vars map[string]string
}

// Plan is a valid plan, and where it came from.
type Plan struct {
	// Source is the file or the kustomization's directory, as the user would name it;
	// "-" for standard input.
	Source string
	// Object is defaulted as the API server would. It has no status and none of the
	// metadata that a server sets. Its namespace is "default" if none was given.
	Object *v1alpha1.EtcdLifecyclePlan
}

// Load reads a file, "-" for standard input, or a directory. A directory with a
// kustomization is built, and any other is walked.
//
// It returns the valid plans and every fault of the others. Finding no plan is a
// Problem too. An error means that the path could not be read, or that opts is unusable.
func Load(path string, opts Options) (plans []Plan, problems []Problem, err error) {
	if err := checkVariableNames(opts.Vars); err != nil {
		return nil, nil, err
	}
	rules, err := planRules()
	if err != nil {
		return nil, nil, fmt.Errorf("read the embedded CRD: %w", err)
	}
	sources, err := readSources(path, opts.Stdin)
	if err != nil {
		return nil, nil, err
	}
	for _, src := range sources {
		valid, faults := src.plans(rules, opts.Vars)
		plans, problems = append(plans, valid...), append(problems, faults...)
	}
	if len(plans) == 0 && len(problems) == 0 {
		problems = []Problem{{File: path, Message: fmt.Sprintf(
			"holds no plan; one starts with apiVersion: %s and kind: %s", v1alpha1.GroupVersion, v1alpha1.PlanKind)}}
	}
	return plans, inReadingOrder(problems), nil
}

func readSources(path string, stdin io.Reader) ([]source, error) {
	if path == stdinPath {
		if stdin == nil {
			return nil, errors.New("there is no standard input to read; name a file")
		}
		src, err := readSource(path, stdin)
		return []source{src}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return readDirectory(path)
	}
	src, err := readFileSource(path)
	return []source{src}, err
}
