package load

import "slices"

// traceAll gives the values of built plans their original positions. If a plan was renamed in a way that the survey does not follow,
// the plan is matched by its index, because kustomize keeps the order.
func traceAll(built []*node, plans []*lineage, kustomization position) {
	byID := map[planID]*lineage{}
	for _, plan := range plans {
		byID[plan.id()] = plan
	}
	for i, document := range built {
		var origins []*node
		if plan := byID[idOf(document, planID{})]; plan != nil {
			origins = plan.origins
		} else if len(built) == len(plans) {
			origins = plans[i].origins
		}
		trace(document, origins, kustomization)
	}
}

// trace gives a built value the position and spelling that it has in its origins. A scalar takes the last origin with the same value,
// and a mapping or a list takes the first origin. A value without an origin gets the kustomization's position.
func trace(built *node, origins []*node, kustomization position) {
	for i, o := range slices.Backward(origins) {
		if built.shape == list && o.shape == list {
			origins = origins[i:] // a patch replaces a list whole
			break
		}
	}
	built.position = kustomization
	if built.shape != scalar && len(origins) > 0 {
		built.position = origins[0].position
	}
	for _, o := range origins {
		if built.shape == scalar && o.shape == scalar && (o.value == built.value || o.text == built.value) {
			built.position, built.text = o.position, o.text
		}
	}
	for i, child := range built.children {
		var below []*node
		for _, o := range origins {
			switch {
			case built.shape == list && o.shape == list && len(o.children) == len(built.children):
				below = append(below, o.children[i])
			case built.shape == list:
				below = append(below, o.children...) // an operation has moved items, so any may be the one
			case o.get(child.key) != nil:
				below = append(below, o.get(child.key))
			}
		}
		trace(child, below, kustomization)
	}
}
