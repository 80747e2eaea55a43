package load

import (
	"fmt"
	"slices"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// warnOfTarget warns about a typo in a patch's target, because kustomize silently ignores such a patch.
func (s *survey) warnOfTarget(k *kustomization, target *types.Selector, plans []*lineage) {
	warn := func(field, typed string, names ...string) {
		if meant := nearest(typed, names); meant != "" && !slices.ContainsFunc(names, selector(typed)) {
			s.warnings = append(s.warnings, k.find(typed).problem("target."+field,
				fmt.Sprintf("%q matches no plan, so the patch changes none; did you mean %s?", typed, meant)))
		}
	}
	if warn("kind", target.Kind, v1alpha1.PlanKind); target.Kind != v1alpha1.PlanKind {
		return
	}
	var names, namespaces []string
	for _, plan := range plans {
		for _, id := range plan.ids {
			names, namespaces = append(names, id.name), append(namespaces, id.namespace)
		}
	}
	warn("group", target.Group, v1alpha1.GroupVersion.Group)
	warn("version", target.Version, v1alpha1.GroupVersion.Version)
	warn("name", target.Name, names...)
	warn("namespace", target.Namespace, namespaces...)
}
