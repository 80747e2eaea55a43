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
	// Path is real.
	Path string
	// Kustomization, if set, takes the place of the directory's own.
	Kustomization *types.Kustomization
	// Settings is the text of the object that made Kustomization, Holder its file, and Err what is wrong with it.
	Settings, Holder string
	Err              error
	// Ignored are the files in the directory that those settings leave out.
	Ignored []string
}

// Source is a Target that has been read.
type Source interface {
	// Includes holds the real paths of the files and directories that building it reads.
	Includes() map[string]bool
	// Objects are those that the tree Wants, as they are built.
	Objects() []Object
	// Component reports whether it can be built only as a part of another.
	Component() bool
	// OnlyGathers reports whether its own kustomization leaves its resources as they are.
	OnlyGathers() bool
}

// Standing says how sure it is that something applies a unit.
type Standing int

// The standings, from the surest.
const (
	// Whole is what Flux or Argo CD applies, or what nothing else includes.
	Whole Standing = iota
	// Included is a kustomization that another includes. It may be applied as well, or be incomplete.
	Included
	// Base is included too, and by its name or its place is there only for that.
	Base
	// part is of no interest by itself.
	part
)

// Unit is what is applied in one go.
type Unit struct {
	// Source is nil for an object that could not be followed. Caveats say why.
	Source Source
	// Name is the path as the user would name it, and Place is the same in a copy of the tree.
	Name, Place string
	// Object names what applies it, if anything does, and Holder is that object's file. Via has both.
	Object, Holder, Via string
	// HeldBy names the nearest suspended Flux Kustomization, of Object and those that apply Object.
	HeldBy   string
	Standing Standing
	// Only, if set, holds the files whose plans were asked for. The unit is larger than the tree.
	Only map[string]bool

	// These apply after the build. Namespace is for an object without one.
	Vars                Variables
	Namespace           string
	Labels, Annotations map[string]string

	Caveats []Caveat

	path   string
	parent *Unit
	// asked is set if the tree holds it, or holds an object that leads to it.
	asked bool
}

// Caveat is something about a unit that cannot be known offline.
type Caveat struct {
	// Message goes on from the name of the object that applies the unit.
	Message string
	// Evidence changes when the unknown may have. It may be secret, and is only for Key.
	Evidence string
}

// Files lists the real paths of the files that decide what it holds.
func (u *Unit) Files() (files []string) {
	for ; u != nil && u.Source != nil; u = u.parent {
		files = append(slices.AppendSeq(append(files, u.path), maps.Keys(u.Source.Includes())), u.Vars.files...)
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(path string) bool { return !IsRegular(path) })
}

func (u *Unit) doubt(evidence, format string, args ...any) {
	u.Caveats = append(u.Caveats, Caveat{fmt.Sprintf(format, args...), evidence})
}

func (u *Unit) covers(path string) bool {
	return u.Source != nil && (u.path == path || u.Source.Includes()[path])
}

func compareNames(a, b *Unit) int { return strings.Compare(a.Name, b.Name) }
