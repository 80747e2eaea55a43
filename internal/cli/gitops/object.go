package gitops

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	fluxGroups = ".toolkit.fluxcd.io/"
	argoGroup  = "argoproj.io/"
)

// Object is a Kubernetes object that applies plans, or that such an object refers to.
type Object struct {
	JSON string
	// File is the real path of the file that declares it.
	File string

	head
	// doubts are the unreadable sources of the variables that were filled into the object.
	doubts Doubts
	// root is the path of the file or kustomization from which the object was reached.
	root string
}

type head struct {
	Kind     string
	Metadata struct{ Name, Namespace string }
}

// decode unmarshals the object. It fills in what it can, even if it returns an error.
func (o Object) decode(into any) error { return json.Unmarshal([]byte(o.JSON), into) }

func (o Object) String() string {
	return o.Kind + " " + strings.TrimPrefix(o.Metadata.Namespace+"/", "/") + o.Metadata.Name
}

// MentionsAppliers reports whether a text may hold an object of Flux or of Argo CD.
func MentionsAppliers(text string) bool {
	return strings.Contains(text, fluxGroups) || strings.Contains(text, argoGroup)
}

var applierKind = regexp.MustCompile(`kind["']?\s*[:=]\s*["']?(Kustomization|Application)\b`)

// NamesApplier reports whether a text, in whatever language, seems to make a Flux Kustomization or an Argo CD Application.
func NamesApplier(text string) bool {
	return (strings.Contains(text, "kustomize"+fluxGroups+"v") || strings.Contains(text, argoGroup+"v")) && applierKind.MatchString(text)
}

func mentionsSettings(text string) bool {
	return strings.Contains(text, "ConfigMap") || strings.Contains(text, "Secret")
}

// MayWant reports whether Wants could accept an object in a text. If not, the text need not be parsed.
func (t *Tree) MayWant(text string) bool {
	return MentionsAppliers(text) || (t.substitutions != "" && mentionsSettings(text))
}

// Wants reports whether Resolve needs an object. field returns the text at a path in the object.
func (t *Tree) Wants(field func(path ...string) string) bool {
	switch version := field("apiVersion"); field("kind") {
	case "Kustomization", "GitRepository", "OCIRepository", "Bucket":
		return strings.Contains(version, fluxGroups)
	case "HelmRelease":
		return field("spec", "chart", "spec", "sourceRef", "kind") == "GitRepository"
	case "Application", "ApplicationSet":
		return strings.HasPrefix(version, argoGroup)
	case "ConfigMap", "Secret":
		return version == "v1" && t.MaySubstitute(field("metadata", "name"))
	default:
		return false
	}
}

// MaySubstitute reports whether a ConfigMap or a Secret of some name may hold variables.
func (t *Tree) MaySubstitute(name string) bool {
	return name != "" && (t.variableNames || strings.Contains(t.substitutions, name))
}

// find looks for an object that another object refers to. A tree may serve many clusters, each with its own object of that name, so
// the nearest object counts. If several are equally near and differ, ok is false.
func (r *resolver) find(from Object, kind, namespace, name string) (found Object, ok bool) {
	best, nearest := -1, []Object(nil)
	for _, o := range r.known[kind+"/"+name] {
		if theirs := o.Metadata.Namespace; theirs != "" && theirs != cmp.Or(namespace, theirs) {
			continue
		}
		nearness := nearness(from, o)
		if nearness > best {
			best, nearest = nearness, nearest[:0]
		}
		if nearness == best {
			nearest = append(nearest, o)
		}
	}
	if len(nearest) == 0 {
		return found, false
	}
	var texts []string
	for _, o := range nearest {
		texts = append(texts, o.JSON)
	}
	// If the objects differ, found holds all their texts, so that a change to any of them is noticed.
	found, texts = nearest[0], slices.Compact(texts)
	found.JSON = strings.Join(texts, "")
	return found, len(texts) == 1
}

// nearness returns the length of the path that two objects' roots have in common.
func nearness(from, to Object) int {
	if from.root == to.root {
		return len(to.root) + 1
	}
	dir := to.root
	for !IsWithin(from.root, dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return len(dir)
}

// servesAnother reports whether a Kustomization that is nearer to o than from refers to o. In that case, o may belong to another
// cluster.
func (r *resolver) servesAnother(from, o Object) bool {
	own := nearness(from, o)
	return from.root != o.root && slices.ContainsFunc(r.known[from.Kind], func(other Object) bool {
		return strings.Contains(other.JSON, `"`+o.Metadata.Name+`"`) && nearness(other, o) > own
	})
}

// locate finds the directory that an object names by a path from the top of its repository. Outside a git checkout, any directory of
// the tree above the object may be that top.
func (r *resolver) locate(o Object, path string) (top, dir string) {
	last := cmp.Or(r.checkout, r.root)
	if !isDir(last) {
		last = filepath.Dir(last)
	}
	from := filepath.Dir(o.File)
	if !IsWithin(from, last) {
		from = last
	}
	for above := from; ; above = filepath.Dir(above) {
		if candidate := RealPath(filepath.Join(above, filepath.Join(separator, path))); isDir(candidate) && r.Allows(candidate) {
			if top, dir = above, candidate; above == r.root && r.Copy {
				break
			}
		}
		if above == last {
			break
		}
	}
	return top, dir
}
