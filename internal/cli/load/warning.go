package load

import (
	"fmt"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
)

func (c *check) warnings(plan *v1alpha1.EtcdLifecyclePlan) (warnings []Problem) {
	Advise(plan, func(path, format string, args ...any) {
		if f, written := c.fields[path]; written {
			warnings = append(warnings, f.node.problem(path, fmt.Sprintf(format, args...)))
		}
	})
	return warnings
}

// Advise calls warn for each field that is valid, but unwise.
func Advise(p *v1alpha1.EtcdLifecyclePlan, warn func(path, format string, args ...any)) {
	members := p.Spec.Scaling.Members
	if members > 0 && members%2 == 0 {
		warn("spec.scaling.members", "%d members survive no more failures than %d; use %d or %d", members, members-1, members-1, members+1)
	}
	if members > 1 && p.Spec.Scaling.Strategy == v1alpha1.StrategyUnsafe {
		warn("spec.scaling.strategy", "Unsafe lets a planned restart cost the cluster its quorum; use HA, with 3 members or more")
	}
	planned := version.Of(p.Spec.Upgrade.Version)
	if planned.Supported() && planned.BelowFloor() {
		warn("spec.upgrade.version", "%s is below the minimum patch version, so it lacks fixes that protect the data, and must be patched before the next minor version; use %s or later",
			planned, version.Path(planned, version.Version{Major: 3, Minor: planned.Minor + 1}, nil)[0])
	}
	if tagged := imageref.Parse(plan.Parse(p).Config(planned).Image).Version(); tagged.Known() && tagged != planned {
		warn("spec.upgrade.version", "the image for this version is tagged %s, so the Image gate is likely to stay closed; write {version} in spec.upgrade.image, or correct spec.upgrade.images", tagged)
	}
}
