package load

import (
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// isMismatch recognizes kustomize's error for a patch that finds no plan, which has no line
// and does not say which of the two is misspelt.
func isMismatch(cause string) bool {
	return strings.Contains(cause, "no matches for Id") && gitops.MentionsPlans(cause)
}

// suspectKind looks at a plan, or at a patch that has no target and so is matched by its own kind.
func (s *survey) suspectKind(document *node) {
	c := check{document: document, settled: map[string]bool{}}
	c.checkKind()
	s.suspects = append(s.suspects, c.problems...)
}

// suspectName looks at a patch that has no target.
func (s *survey) suspectName(patch *node, plans []*lineage) {
	id, name := idOf(patch, planID{}), patch.get("metadata", "name")
	if name == nil || slices.ContainsFunc(plans, func(plan *lineage) bool { return slices.Contains(plan.ids, id) }) {
		return
	}
	var known []string
	for _, plan := range plans {
		known = append(known, plan.id().String())
	}
	fix := "list the plan under resources"
	if len(known) > 0 {
		fix = "give the namespace and name of " + abridge(oneOf(known))
	}
	s.suspects = append(s.suspects, name.problem("metadata.name", fmt.Sprintf("there is no plan %s to patch; %s", abridge(id.String()), fix)))
}

// warnOfTarget finds a slip in a target, for which kustomize drops the patch without a word.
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
