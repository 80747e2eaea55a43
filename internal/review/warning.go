package review

import (
	"fmt"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

func (c *check) warnings(plan *v1alpha1.EtcdLifecyclePlan) []Problem {
	var warnings []Problem
	warn := func(path, format string, args ...any) {
		if f, written := c.fields[path]; written {
			warnings = append(warnings, f.node.problem(path, fmt.Sprintf(format, args...)))
		}
	}
	members := plan.Spec.Scaling.Members
	if members > 0 && members%2 == 0 {
		warn("spec.scaling.members", "%d members survive no more failures than %d; use %d or %d", members, members-1, members-1, members+1)
	}
	if members > 1 && plan.Spec.Scaling.Strategy == v1alpha1.StrategyUnsafe {
		warn("spec.scaling.strategy", "Unsafe lets a planned restart cost the cluster its quorum; use HA, with 3 members or more")
	}
	return warnings
}
