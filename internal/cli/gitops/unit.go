package gitops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
)

// Target is a file, or a directory to build.
type Target struct {
	// Path is absolute and has no links.
	Path string
	// Kustomization, if set, takes the place of the directory's own.
	Kustomization *types.Kustomization
	// Settings is the text of the object that made Kustomization. Holder is the object's file, and Err is its error, if any.
	Settings, Holder string
	Err              error
	// Ignored are the files in the directory that those settings leave out.
	Ignored []string
}

// Source is a Target that has been read.
type Source interface {
	// Includes holds the real paths of the files and directories that building it reads.
	Includes() map[string]bool
	// Objects returns the built objects that Tree.Wants accepts.
	Objects() []Object
	// Component reports whether the source is a kustomize component, which cannot be built alone.
	Component() bool
	// OnlyGathers reports whether the source's own kustomization leaves its resources unchanged.
	OnlyGathers() bool
}

// Standing says how certain it is that something applies a unit.
type Standing int

// The standings, from the most certain to the least.
const (
	// Whole is what Flux or Argo CD applies, or what nothing else includes.
	Whole Standing = iota
	// Included is a kustomization that another includes. It may be applied as well, or be incomplete.
	Included
	// Base is an included kustomization whose name or location shows that it exists only to be included.
	Base
	// part is a piece of another unit, and is never reported by itself.
	part
)

// Unit is a set of objects that are applied together.
type Unit struct {
	// Source is nil for an object that could not be followed. Caveats say why.
	Source Source
	// Name is the path as the user would name it, and Place is the same in a copy of the tree.
	Name, Place string
	// Object names the Kustomization or Application that applies the unit, if any. Holder is that object's file. Via names both.
	Object, Holder, Via string
	// HeldBy names the nearest suspended Flux object among Object, its source, and the objects that apply Object.
	HeldBy   string
	Standing Standing
	// Cluster names the cluster that Object applies the unit to. It is the same in a copy of the tree.
	Cluster string
	// Repository is the owner and name of the repository that Object reads, if the tree tells.
	Repository string
	// Only is set if the unit reaches beyond the tree. It holds the files whose plans were asked for.
	Only map[string]bool

	// Vars, Namespace, Labels and Annotations apply after the build. Namespace is for an object that has no namespace.
	Vars                Variables
	Namespace           string
	Labels, Annotations map[string]string

	Caveats []Caveat
	// Notes are sentences to show with each of the unit's plans.
	Notes []string

	// overrides are the files that change the settings of Object.
	overrides []string
	path      string
	parent    *Unit
	// asked is true if the tree holds the unit, or holds an object that leads to the unit.
	asked bool
}

// Caveat is something about a unit that cannot be known offline.
type Caveat struct {
	// Message is the rest of a sentence that starts with the name of the object that applies the unit.
	Message string
	// Evidence is a text that changes whenever the unknown part may have changed. It may be secret, so only hash it.
	Evidence string
}

// Files lists the real paths of the files that determine the unit's content.
func (u *Unit) Files() (files []string) {
	for ; u != nil && u.Source != nil; u = u.parent {
		files = slices.Concat(slices.AppendSeq(append(files, u.path), maps.Keys(u.Source.Includes())), u.Vars.files, u.overrides)
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(path string) bool { return !IsRegular(path) })
}

func (u *Unit) addCaveat(evidence, format string, args ...any) {
	u.Caveats = append(u.Caveats, Caveat{fmt.Sprintf(format, args...), evidence})
}

func (u *Unit) covers(path string) bool {
	return u.Source != nil && (u.path == path || u.Source.Includes()[path])
}

func compareNames(a, b *Unit) int { return strings.Compare(a.Name, b.Name) }
