package load

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	_ = v1alpha1.AddToScheme(s) // registering known types cannot fail
	return s
}()

// planDocuments opens lists, and keeps the documents that are meant as plans.
func planDocuments(documents []*node) []*node {
	var plans []*node
	for _, document := range documents {
		items := document.get("items")
		switch {
		case items != nil && items.shape == list && strings.HasSuffix(document.get("kind").scalarText(), "List"):
			plans = append(plans, planDocuments(items.children)...)
		case meantAsPlan(document):
			plans = append(plans, document)
		case document.shape == list:
			plans = append(plans, strayPlans(document)...)
		case items != nil && items.shape == list:
			plans = append(plans, strayPlans(items)...)
		}
	}
	return plans
}

// strayPlans returns the plans in a list that is not a `kind: List`. An item without a spec only refers to the kind.
func strayPlans(items *node) (plans []*node) {
	for _, item := range items.children {
		if meantAsPlan(item) && item.get("spec") != nil {
			item.fault = "is an item of a list; make it a document of its own, or one of the items of a `kind: List`"
			plans = append(plans, item)
		}
	}
	return plans
}

// meantAsPlan reports whether a document is a plan, or a misspelt plan, which must not pass by being skipped.
func meantAsPlan(document *node) bool {
	kind := document.get("kind").scalarText()
	// A missing --- gives a document two kinds, and either may be the plan's.
	if kind != v1alpha1.PlanKind+"List" && slices.ContainsFunc(document.children, namesPlanKind) {
		return true
	}
	group, _, _ := strings.Cut(document.get("apiVersion").scalarText(), "/")
	return strings.EqualFold(group, v1alpha1.GroupVersion.Group) && !scheme.Recognizes(v1alpha1.GroupVersion.WithKind(kind))
}

func namesPlanKind(field *node) bool {
	return nearest(field.key, []string{"kind"}) != "" && nearest(field.scalarText(), []string{v1alpha1.PlanKind}) != ""
}

// checkKind checks apiVersion and kind, and reports whether the rest of the document should be checked as a plan.
func (c *check) checkKind() bool {
	c.requireText("apiVersion", v1alpha1.GroupVersion.String())
	c.requireText("kind", v1alpha1.PlanKind)
	kind := c.document.get("kind")
	return kind == nil || namesPlanKind(kind)
}

func (c *check) requireText(key, want string) {
	switch n := c.document.get(key); {
	case n == nil:
		c.report(c.document, key, "is missing; add `%s: %s`", key, want)
	case n.scalarText() != want:
		c.report(n, key, "must be %s, not %s", want, n.describe())
	}
}
