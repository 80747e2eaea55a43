// Package podtemplate reads a plan's pods.template.
//
// The package lists the fields that may be set, so that a field that Kubernetes adds later cannot break a
// guarantee, or give a plan's author another identity, volume or Secret.
package podtemplate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"
)

// Container is the name of the only container.
const Container = "etcd"

// ManagedByLabel marks every object that etcdplan manages.
const ManagedByLabel = "app.kubernetes.io/managed-by"

// Template is the part of a pod template that a plan may set.
type Template struct {
	Metadata struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		NodeSelector              map[string]string                 `json:"nodeSelector"`
		Tolerations               []corev1.Toleration               `json:"tolerations"`
		Affinity                  corev1.Affinity                   `json:"affinity"`
		TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints"`
		PriorityClassName         string                            `json:"priorityClassName"`
		SchedulerName             string                            `json:"schedulerName"`
		RuntimeClassName          *string                           `json:"runtimeClassName"`
		ImagePullSecrets          []corev1.LocalObjectReference     `json:"imagePullSecrets"`
		DNSConfig                 *corev1.PodDNSConfig              `json:"dnsConfig"`
		SecurityContext           struct {
			RunAsUser  *int64 `json:"runAsUser"`
			RunAsGroup *int64 `json:"runAsGroup"`
			FSGroup    *int64 `json:"fsGroup"`
		} `json:"securityContext"`
		Containers []Etcd `json:"containers"`
	} `json:"spec"`
}

// Etcd is the part of the container that a plan may set.
type Etcd struct {
	Name            string            `json:"name"`
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy"`
	Resources       struct {
		Requests corev1.ResourceList `json:"requests"`
		Limits   corev1.ResourceList `json:"limits"`
	} `json:"resources"`
	Env []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"env"`
}

// Etcd returns the template's container, or the zero value if the template has none.
func (t Template) Etcd() Etcd {
	if len(t.Spec.Containers) == 0 {
		return Etcd{}
	}
	return t.Spec.Containers[0]
}

// Canonical returns the same text for templates that differ only in order, spacing and empty objects. The
// text goes into the configuration hash, so it must not depend on the Go types of Kubernetes.
func Canonical(raw []byte) string {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if decoder.UseNumber(); decoder.Decode(&fields) != nil {
		return string(raw)
	}
	for name, value := range fields {
		if part, isObject := value.(map[string]any); value == nil || (isObject && len(part) == 0) {
			delete(fields, name)
		}
	}
	if len(fields) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(fields) // what was decoded always encodes
	return string(encoded)
}

// Parse returns a template, and every field in it that cannot be used.
func Parse(text string) (t Template, problems field.ErrorList) {
	if text == "" {
		return t, nil
	}
	reject := func(path, format string, args ...any) {
		at := field.NewPath(strings.TrimSuffix("spec.pods.template."+path, "."))
		problems = append(problems, field.Invalid(at, field.OmitValueType{}, fmt.Sprintf(format, args...)))
	}

	unknown, err := strictjson.UnmarshalStrict([]byte(text), &t)
	if mistyped, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		reject("", "%s cannot be a %s; write it as in a pod", mistyped.Field, mistyped.Value)
	} else if err != nil {
		reject("", "is not a pod template (%v); correct it", err)
	}
	for _, problem := range unknown {
		if misspelt, is := errors.AsType[strictjson.FieldError](problem); is {
			reject(misspelt.FieldPath(), "is misspelt, or cannot be set; a template holds labels, annotations, placement, resources, env and user IDs")
		}
	}

	for _, key := range slices.Sorted(maps.Keys(t.Metadata.Labels)) {
		if faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(t.Metadata.Labels[key])); len(faults) > 0 {
			reject("metadata.labels", "%q is not a valid label; use up to 63 letters, digits and -_. for its name and its value", key)
		} else if reserved(key) {
			reject("metadata.labels", "%q belongs to the controller; remove it", key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(t.Metadata.Annotations)) {
		if reserved(key) {
			reject("metadata.annotations", "%q belongs to the controller; remove it", key)
		}
	}
	if user := t.Spec.SecurityContext.RunAsUser; user != nil && *user == 0 {
		reject("spec.securityContext.runAsUser", "cannot be root; choose another user")
	}
	for i, container := range t.Spec.Containers {
		if i > 0 || container.Name != Container {
			reject(fmt.Sprintf("spec.containers[%d]", i), "the only container is %s; name it so, and add no other", Container)
		}
		for j, variable := range container.Env {
			if strings.HasPrefix(variable.Name, "ETCD_") || variable.Name == "PATH" {
				reject(fmt.Sprintf("spec.containers[%d].env[%d]", i, j), "%q would change how etcd starts; set flags in spec.flags", variable.Name)
			}
		}
	}
	return t, problems
}

func reserved(key string) bool {
	return key == ManagedByLabel || strings.HasPrefix(key, "etcdplan.dev/") || strings.HasPrefix(key, "container.apparmor.security.beta.kubernetes.io/")
}
