package review

import (
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// origin is a document that may have put a value into a built plan. Kustomize does not
// say which one did, so values are traced by their path and content.
type origin struct {
	document *node
	patch    bool
	// name is that of the plan meant. It is empty for a patch that may apply to any.
	name string
}

func (s *survey) addDeclarations(k *kustomization, documents []*node) {
	for _, document := range planDocuments(documents) {
		s.problems = append(s.problems, document.dropRepeatedKeys()...)
		s.problems = append(s.problems, k.declared.add(document)...)
		s.origins = append(s.origins, origin{document: document, name: document.get("metadata", "name").scalarText()})
	}
}

func (s *survey) addPatches(documents []*node, target *types.Selector) {
	if target != nil {
		if matches, _ := regexp.MatchString(target.Kind, v1alpha1.PlanKind); !matches {
			return
		}
	}
	for _, document := range documents {
		if target == nil && !meantAsPlan(document) {
			continue
		}
		s.problems = append(s.problems, document.dropRepeatedKeys()...)
		name := document.get("metadata", "name").scalarText()
		if target != nil {
			name = ""
			if regexp.QuoteMeta(target.Name) == target.Name {
				name = target.Name
			}
		}
		fragments := []*node{document}
		if document.shape == list {
			fragments = operationFragments(document)
		}
		for _, fragment := range fragments {
			s.origins = append(s.origins, origin{document: fragment, patch: true, name: name})
		}
	}
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// operationFragments nests the value of each JSON patch operation under its path.
func operationFragments(operations *node) []*node {
	var fragments []*node
	for _, operation := range operations.children {
		fragment := operation.get("value")
		if fragment == nil {
			continue
		}
		for _, key := range slices.Backward(strings.Split(operation.get("path").scalarText(), "/")[1:]) {
			parent := &node{position: fragment.position, shape: mapping}
			parent.set(pointerEscapes.Replace(key), fragment)
			fragment = parent
		}
		fragments = append(fragments, fragment)
	}
	return fragments
}

// originsOf picks the documents that are about a plan, whose name may have gained a
// prefix or a suffix since.
func originsOf(plan *node, origins []origin) []*node {
	name, declaredAs := plan.get("metadata", "name").scalarText(), ""
	for _, o := range origins {
		if !o.patch && strings.Contains(name, o.name) && len(o.name) > len(declaredAs) {
			declaredAs = o.name
		}
	}
	var documents []*node
	for _, o := range origins {
		patches := o.patch && (o.name == "" || strings.Contains(name, o.name) && strings.Contains(o.name, declaredAs))
		if patches || !o.patch && (declaredAs == "" || o.name == declaredAs) {
			documents = append(documents, o.document)
		}
	}
	return documents
}

// trace gives a built value the position and spelling that it has in its origins: for a
// scalar the last that agrees, and for a mapping or a list the first. What no origin
// explains is put down to the kustomization.
func trace(built *node, origins []*node, kustomization position) {
	built.position = kustomization
	if built.shape != scalar && len(origins) > 0 {
		built.position = origins[0].position
	}
	for _, o := range origins {
		if built.shape == scalar && o.shape == scalar && (o.value == built.value || o.text == built.value) {
			built.position, built.text = o.position, o.text
		}
	}
	for _, child := range built.children {
		var below []*node
		for _, o := range origins {
			if built.shape == list {
				below = append(below, o.children...) // patches move items, so any may be the one
			} else if field := o.get(child.key); field != nil {
				below = append(below, field)
			}
		}
		trace(child, below, kustomization)
	}
}
