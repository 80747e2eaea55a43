// Package review reads plans as people keep them, and finds their faults offline.
package review

import (
	"io"
	"os"

	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Options holds what Load needs besides a path.
type Options struct {
	// Stdin is read when the path is "-".
	Stdin io.Reader
	// Vars fills Flux's ${K}.
	Vars map[string]string
}

// Plan is a valid plan, and where it came from.
type Plan struct {
	// Source is the file or the kustomization's directory; "-" for standard input.
	Source string
	// Object is the plan.
	Object *v1alpha1.EtcdLifecyclePlan
}

// Load reads the plan in one file.
func Load(path string, _ Options) (plans []Plan, problems []Problem, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	plan := &v1alpha1.EtcdLifecyclePlan{}
	if err := yaml.UnmarshalStrict(data, plan); err != nil {
		return nil, []Problem{{File: path, Message: err.Error()}}, nil
	}
	return []Plan{{Source: path, Object: plan}}, nil, nil
}
