package load

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// lineage follows one plan from its file up through the overlays, because kustomize does not say where a value came from. A lineage
// only decides which file and line a message names, so a wrong guess never makes a plan valid or invalid.
type lineage struct {
	// origins are the plan's document, and then the patches that may apply to it.
	origins []*node
	// ids are all the names that the plan has had, because a patch may use any of them.
	ids []planID
}

type planID struct{ namespace, name string }

func idOf(document *node, fallback planID) planID {
	return planID{
		cmp.Or(document.get("metadata", "namespace").scalarText(), fallback.namespace, metav1.NamespaceDefault),
		cmp.Or(document.get("metadata", "name").scalarText(), fallback.name),
	}
}

func (l *lineage) id() planID { return l.ids[len(l.ids)-1] }

func (l *lineage) become(id planID) {
	if id != l.id() {
		l.ids = append(l.ids, id)
	}
}

// admit records a plan or a patch, and reports the problems that a build would hide or fail on.
func (s *survey) admit(document *node) {
	s.found, s.forPlans, s.explained[gitops.RealPath(document.file)] = s.found+1, true, true
	problems := oversize(document)
	if problems == nil {
		problems = document.dropRepeatedKeys()
	}
	s.problems = append(s.problems, problems...)
}

func (s *survey) declare(documents []*node, declared declarations) []*lineage {
	var plans []*lineage
	for _, document := range planDocuments(documents) {
		s.admit(document)
		s.problems = append(s.problems, declared.add(document)...)
		plans = append(plans, &lineage{origins: []*node{document}, ids: []planID{idOf(document, planID{})}})
	}
	return plans
}

func (k *kustomization) rename(plans []*lineage) {
	for _, plan := range plans {
		if k.Namespace != "" {
			plan.origins = append(plan.origins, nested(stringNode(k.find(k.Namespace), k.Namespace), "metadata", "namespace"))
		}
		plan.become(planID{cmp.Or(k.Namespace, plan.id().namespace), k.NamePrefix + plan.id().name + k.NameSuffix})
	}
}

func (s *survey) addPatches(documents []*node, target *types.Selector, plans []*lineage) {
	if target != nil && !selector(target.Kind)(v1alpha1.PlanKind) {
		return
	}
	for _, document := range documents {
		if target == nil && !meantAsPlan(document) {
			continue
		}
		// A patch that targets every kind does not show that the kustomization has plans.
		if target != nil && target.Kind == "" && len(plans) == 0 {
			continue
		}
		s.admit(document)
		namespace, name := document.get("metadata", "namespace").scalarText(), document.get("metadata", "name").scalarText()
		if target != nil {
			namespace, name = target.Namespace, target.Name
		}
		inNamespace, named := selector(namespace), selector(name)
		operations := document.shape == list
		fragments := []*node{document}
		if operations {
			fragments = operationFragments(document)
		}
		matched := false
		for _, plan := range plans {
			if !slices.ContainsFunc(plan.ids, func(id planID) bool { return inNamespace(id.namespace) && named(id.name) }) {
				continue
			}
			matched = true
			for _, fragment := range fragments {
				if plan.origins = append(plan.origins, fragment); operations {
					plan.become(idOf(fragment, plan.id()))
				}
			}
		}
		if !matched {
			s.patches = digest(s.patches + document.json())
		}
	}
}

// selector returns a function that matches names as a patch's target does.
func selector(pattern string) func(string) bool {
	if regexp.QuoteMeta(pattern) != pattern {
		if whole, err := regexp.Compile("^(?:" + pattern + ")$"); err == nil {
			return func(text string) bool { return text == pattern || whole.MatchString(text) }
		}
	}
	return func(text string) bool { return pattern == "" || text == pattern }
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// operationFragments nests the value of each JSON patch operation under its path.
func operationFragments(operations *node) []*node {
	var fragments []*node
	for _, operation := range operations.children {
		keys := strings.Split(operation.get("path").scalarText(), "/")[1:]
		if value := operation.get("value"); value != nil && len(keys) <= maxDepth {
			fragments = append(fragments, nested(value, keys...))
		}
	}
	return fragments
}

// nested wraps a copy of value in mappings with the given keys. It copies, because other overlays read the same file.
func nested(value *node, keys ...string) *node {
	fragment := new(*value)
	for _, key := range slices.Backward(keys) {
		parent := &node{position: value.position, shape: mapping}
		parent.set(pointerEscapes.Replace(key), fragment)
		fragment = parent
	}
	return fragment
}
