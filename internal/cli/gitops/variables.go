package gitops

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/kustomize"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/provider"
)

// maxFilled bounds a text once its variables are filled in.
const maxFilled = 1 << 20

var variable = regexp.MustCompile(`\$\{#?(\w+)(//|\})?`)

// Variables are what Flux's postBuild fills ${K} with.
type Variables struct {
	Values map[string]string
	// Off is set if Flux would fill in nothing, not even a default.
	Off bool
	Doubts
	// sure holds the names that no unknown source can set.
	sure map[string]bool
	// files hold the ConfigMaps that gave values.
	files []string
}

// Doubts describes the sources of variables that cannot be read offline.
type Doubts struct {
	// Unknown names the sources, such as "Secret site".
	Unknown []string
	// Evidence is whatever text the tree has of the sources. It may be secret, so only hash it.
	Evidence string
}

func (d *Doubts) add(more Doubts) {
	d.Unknown, d.Evidence = slices.Concat(d.Unknown, more.Unknown), d.Evidence+more.Evidence
}

// Unsure lists the variables of a text that an unknown source may set.
func (v Variables) Unsure(text string) (names []string) {
	if len(v.Unknown) == 0 {
		return nil
	}
	for _, match := range variable.FindAllStringSubmatch(strings.ReplaceAll(text, "$$", ""), -1) {
		if !v.sure[match[1]] {
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Fits reports whether a text is certain to stay small once it is filled in.
func (v Variables) Fits(text string) bool {
	total := 0.0
	for line := range strings.Lines(text) {
		size, factor := float64(len(line)), 1.0
		for _, match := range variable.FindAllStringSubmatch(line, -1) {
			value := float64(len(v.Values[match[1]]))
			if size += value; match[2] == "//" {
				factor *= max(value, 1) // it may replace each letter with all the rest
			}
		}
		total += size*factor - float64(len(line))
	}
	return total <= maxFilled
}

// fill substitutes the variables in an object. A variable without a value stays, so that a plan that gets it reports it.
func (v Variables) fill(o Object) Object {
	if v.Off || !strings.Contains(o.JSON, "$") || !v.Fits(strings.ReplaceAll(o.JSON, `","`, "\n")) {
		return o
	}
	if len(v.Unsure(o.JSON)) > 0 {
		o.doubts = v.Doubts
	}
	values := map[string]any{}
	for _, match := range variable.FindAllStringSubmatch(o.JSON, -1) {
		if match[2] == "}" {
			values[match[1]] = match[0]
		}
	}
	for name, value := range v.Values {
		values[name] = value
	}
	settings := unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"postBuild": map[string]any{"substitute": values}}}}
	resource, err := provider.NewDefaultDepProvider().GetResourceFactory().FromBytes([]byte(o.JSON))
	if err == nil {
		resource, err = kustomize.SubstituteVariables(context.Background(), nil, settings, resource,
			kustomize.SubstituteWithDryRun(true), kustomize.SubstituteWithAlways(true))
	}
	if err == nil && resource != nil { // nil if the object has opted out
		if filled, err := resource.MarshalJSON(); err == nil {
			o.JSON = string(filled)
		}
	}
	return o
}

type postBuild struct {
	SubstituteStrategy string
	Substitute         map[string]string
	SubstituteFrom     []kustomize.SubstituteReference
}

// variables returns the variables of a Flux Kustomization. The tree's values override the user's, because Flux will use the tree's
// values. No Secret is read, because a diff would show its values.
func (r *resolver) variables(o Object, settings postBuild) Variables {
	v := Variables{Values: map[string]string{}, Doubts: o.doubts, sure: map[string]bool{}}
	maps.Copy(v.Values, r.Vars)
	set := func(from Object, values map[string]string) {
		for name, value := range values {
			v.Values[name], v.sure[name] = value, len(from.doubts.Unknown) == 0
			if !v.sure[name] && strings.Contains(value, "${") {
				delete(v.Values, name)
			}
		}
	}
	for _, reference := range settings.SubstituteFrom {
		source, found := r.find(o, reference.Kind, o.Metadata.Namespace, reference.Name)
		if found && r.servesAnother(o, source) {
			source, found = Object{}, false
		}
		var content struct{ Data map[string]string }
		if found && reference.Kind == "ConfigMap" && source.decode(&content) == nil && !strings.Contains(source.JSON, "ENC[") {
			v.add(source.doubts)
			set(source, content.Data)
			v.files = append(v.files, source.File)
			continue
		}
		v.add(Doubts{[]string{reference.Kind + " " + reference.Name}, source.JSON})
		clear(v.sure)
	}
	set(o, settings.Substitute)
	for name, value := range r.Vars {
		v.sure[name] = v.sure[name] || v.Values[name] == value
	}
	v.Off = len(v.Values)+len(v.Unknown) == 0 && settings.SubstituteStrategy != "Always"
	return v
}
