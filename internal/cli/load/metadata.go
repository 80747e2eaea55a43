package load

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// dropServerFields turns what kubectl get prints back into what was applied.
func dropServerFields(document *node) {
	document.remove("status")
	metadata := document.get("metadata")
	metadata.remove("uid", "resourceVersion", "generation", "selfLink", "managedFields",
		"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
	if annotations := metadata.get("annotations"); annotations != nil && annotations.shape == mapping {
		annotations.remove(corev1.LastAppliedConfigAnnotation)
		if len(annotations.children) == 0 {
			metadata.remove("annotations")
		}
	}
}

// addMetadata sets the namespace, labels and annotations that Flux and Argo CD add when they apply an object.
func addMetadata(document *node, u *gitops.Unit) {
	metadata := document.get("metadata")
	if metadata == nil || metadata.shape != mapping {
		return
	}
	if n := metadata.get("namespace"); n == nil || (n.fault == "" && (n.isNull() || n.value == "")) {
		metadata.set("namespace", stringNode(metadata.position, cmp.Or(u.Namespace, metav1.NamespaceDefault)))
	}
	for section, values := range map[string]map[string]string{"labels": u.Labels, "annotations": u.Annotations} {
		for key, value := range values {
			if n := metadata.get(section); n == nil || n.isNull() {
				metadata.set(section, &node{position: metadata.position, shape: mapping})
			}
			metadata.get(section).set(key, stringNode(position{file: u.Holder}, value))
		}
	}
}

func (c *check) checkMetadata() {
	metadata := c.document.get("metadata")
	if metadata == nil || metadata.isNull() {
		c.report(c.document, "metadata.name", "is missing; give the plan a name")
		return
	}
	var meta metav1.ObjectMeta
	if convert(metadata.unstructured(), &meta) != nil || c.settled["metadata"] {
		return // checkSchema reports the value of the wrong type
	}
	for _, err := range apivalidation.ValidateObjectMeta(&meta, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata")) {
		f := c.fieldOf(err)
		if f.path == "metadata.name" && err.Type == field.ErrorTypeRequired {
			c.report(f.node, f.path, "is missing; give the plan a name")
			continue
		}
		// Errors in labels and annotations name the value, but not its key.
		for _, child := range f.node.children {
			if bad, isString := err.BadValue.(string); isString && f.node.shape == mapping && (child.key == bad || child.value == bad) {
				f = knownField{node: child, path: fieldPath(f.path, child.key)}
				break
			}
		}
		rule, _, _ := strings.Cut(err.Detail, " (e.g.") // what follows is a regular expression
		c.report(f.node, f.path, "is not valid: %s", rule)
	}
}
