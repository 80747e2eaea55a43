package gitops

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"

	"github.com/fluxcd/pkg/sourceignore/gitignore"
)

const (
	// maxFollowed bounds the Kustomizations and Applications of a tree, which can apply each other.
	maxFollowed = 20_000
	// maxRounds is how long a chain of ConfigMaps may be, in which each gives the variables for the next.
	maxRounds = 4
)

// Options is what Resolve needs besides a tree.
type Options struct {
	// Read is called once for each target. It may be called from several goroutines.
	Read func(Target) Source
	// Vars are the values of variables that the tree does not give.
	Vars map[string]string
	// Copy is set if the tree may be a copy of a repository that lies inside another.
	Copy bool
}

type resolver struct {
	*Tree
	Options
	opened  map[[2]string]Source
	ignores map[string][]gitignore.Pattern
	// known holds the objects that the previous round found, by kind and by kind/name. found holds this round's objects.
	known, found map[string][]Object
	followed     int
}

// root is a file or a kustomization as it is written, with every unit that its objects apply.
type root struct {
	*Unit
	applied []*Unit
	// unlisted is set for a file beside a kustomization that does not list it.
	unlisted bool
	seen     map[string]bool
}

// Resolve lists what would be applied from the tree, in the order of the paths.
func (t *Tree) Resolve(opts Options) ([]*Unit, error) {
	r := &resolver{Tree: t, Options: opts, opened: map[[2]string]Source{}, ignores: map[string][]gitignore.Pattern{}}
	if opts.Copy {
		// A program outside a copy belongs to the repository around the copy.
		t.programs = slices.DeleteFunc(t.programs, func(path string) bool { return !IsWithin(path, t.root) })
	}
	roots := r.roots()
	for round := 0; round == 0 || (round < maxRounds && !reflect.DeepEqual(r.known, r.found)); round++ {
		r.known, r.found, r.followed = r.found, map[string][]Object{}, 0
		for _, from := range roots {
			if from.applied, from.seen = nil, map[string]bool{}; from.Standing < Base {
				r.follow(from, from.Unit, nil)
			}
		}
		if r.followed > maxFollowed {
			return nil, fmt.Errorf("%s: Kustomizations and Applications apply more than %d others; name a part of it", t.name, maxFollowed)
		}
	}
	units := r.choose(roots)
	for _, set := range r.found["ApplicationSet"] {
		r.noteApplicationSet(set, units)
	}
	return units, nil
}

func (r *resolver) open(settings, dir string, target func() Target) Source {
	key := [2]string{settings, dir}
	if r.opened[key] == nil {
		t := target()
		t.Path, t.Settings = dir, settings
		r.opened[key] = r.Read(t)
	}
	return r.opened[key]
}

var baseName = regexp.MustCompile(`(?i)(^|[/_.-])(bases?|common|shared|templates?)($|[/_.-])`)

// roots reads each kustomization, and each file that none includes.
func (r *resolver) roots() []*root {
	newRoot := func(path, target string, outside bool) *root {
		return &root{Unit: &Unit{Name: r.Show(path), Place: r.Place(path), path: target, asked: !outside, Vars: Variables{Values: r.Vars}}}
	}
	read := func(roots []*root) {
		for i, source := range InParallel(roots, func(from *root) Source { return r.Read(Target{Path: from.path}) }) {
			roots[i].Source = source
		}
	}
	var builds, files []*root
	byPath := map[string][]*root{}
	for _, f := range r.files {
		if dir := filepath.Dir(f.Path); f.kustomization && KustomizationFile(dir) == f.Path {
			from := newRoot(dir, RealPath(dir), f.outside)
			builds, byPath[from.path] = append(builds, from), append(byPath[from.path], from)
		}
	}
	read(builds)

	listed := map[string]bool{}
	for _, outer := range builds {
		for path := range outer.Source.Includes() {
			// A path that the user named stays a source, even if a kustomization elsewhere includes it.
			listed[path] = listed[path] || outer.asked || !IsWithin(path, r.root)
			for _, inner := range byPath[path] {
				if (outer.asked || !inner.asked) && !inner.covers(outer.path) {
					inner.Standing = max(inner.Standing, r.standingIn(outer.Unit, inner.Unit))
				}
			}
		}
		if outer.Source.Component() && outer.path != r.root {
			outer.Standing = part
		}
	}
	for _, f := range r.files {
		if f.manifest && !listed[f.Real] {
			from := newRoot(f.Path, f.Real, f.outside)
			from.unlisted = f.Path != r.root && len(byPath[RealPath(filepath.Dir(f.Path))]) > 0
			files = append(files, from)
		}
	}
	read(files)
	return slices.SortedStableFunc(slices.Values(slices.Concat(builds, files)), func(a, b *root) int { return compareNames(a.Unit, b.Unit) })
}

// standingIn returns the standing of a kustomization that another unit includes.
func (r *resolver) standingIn(outer, inner *Unit) Standing {
	nested, named := IsWithin(inner.path, outer.path), baseName.MatchString(inner.Place)
	switch {
	case inner.path == r.root && outer.Via != "", outer.Via != "" && (nested || named || IsRegular(inner.path)), nested && outer.Source.OnlyGathers():
		return part
	case outer.Via != "", nested, named:
		return Base
	default:
		return Included
	}
}

// follow adds to a root the units that the objects of parent apply, recursively.
func (r *resolver) follow(from *root, parent *Unit, chain []string) {
	var units []*Unit
	var names []string
	for _, o := range parent.Source.Objects() {
		if parent.Via != "" || len(r.Vars) > 0 {
			o = parent.Vars.fill(o)
		}
		o.root = from.path
		_ = o.decode(&o.head) // what is malformed has no name, and is never found
		for _, key := range []string{o.Kind, o.Kind + "/" + o.Metadata.Name} {
			r.found[key] = append(r.found[key], o)
		}
		if slices.Contains(chain, o.String()) || from.seen[o.JSON] || r.followed > maxFollowed {
			continue
		}
		for i, u := range r.unitsOf(o) {
			r.followed++
			u.Object, u.Holder = o.String(), r.Show(o.File)
			u.parent, u.Standing, u.asked = parent, from.Standing, IsWithin(o.File, r.root) || parent.asked
			u.Place, u.Via = fmt.Sprintf("%s > %s %d", parent.Place, o, i), fmt.Sprintf("%s in %s", o, u.Holder)
			if u.Name = u.Holder; u.Source != nil {
				u.Name = r.Show(u.path)
			}
			if top := from.top(); !IsWithin(o.File, top) {
				u.Via += ", for " + r.Show(top)
			}
			u.HeldBy = cmp.Or(u.HeldBy, parent.HeldBy)
			appliesItself, home := parent == from.Unit && u.covers(from.path), from.path
			if appliesItself {
				home = u.path
			} else if IsRegular(home) {
				home = filepath.Dir(home)
			}
			if o.Kind == "Application" {
				u.Cluster = cmp.Or(u.Cluster, parent.Cluster, argoLocalName)
			} else {
				u.Cluster = cmp.Or(u.Cluster, parent.Cluster, "Flux in "+r.Place(home))
			}
			if appliesItself {
				// The Kustomization applies its own directory, as after `flux bootstrap`, so it also applies the objects beside it.
				from.applied, from.seen = []*Unit{u}, map[string]bool{o.JSON: true}
				r.follow(from, u, []string{o.String()})
				return
			}
			from.seen[o.JSON] = true
			units, names = append(units, u), append(names, o.String())
		}
	}
	from.applied = append(from.applied, units...)
	for i, u := range units {
		if u.Source != nil {
			r.follow(from, u, append(slices.Clip(chain), names[i]))
		}
	}
}

// top returns the directory of a root's cluster.
func (from *root) top() string {
	if len(from.applied) > 0 && from.applied[0].covers(from.path) {
		return from.applied[0].path
	}
	return from.path
}

func (r *resolver) unitsOf(o Object) []*Unit {
	switch o.Kind {
	case "Kustomization":
		return r.followFlux(o)
	case "HelmRelease":
		return r.followRelease(o)
	case "Application":
		return r.followArgo(o)
	case "ApplicationSet":
		return r.followApplicationSet(o)
	default:
		return nil
	}
}

// choose returns the units to report. It leaves out a root that another root applies, since the other root may add settings.
func (r *resolver) choose(roots []*root) (units []*Unit) {
	type cover struct {
		by   int
		unit *Unit
	}
	covers, asked := map[string][]cover{}, map[string]bool{}
	for i, from := range roots {
		for _, u := range from.applied {
			if u.Source != nil {
				for _, path := range append(slices.Collect(maps.Keys(u.Source.Includes())), u.path) {
					covers[path] = append(covers[path], cover{i, u})
				}
			}
		}
		if from.asked {
			asked[from.path] = true
			maps.Copy(asked, from.Source.Includes())
		}
	}
	coveredBy := func(inner, outer int) bool {
		return slices.ContainsFunc(covers[roots[inner].path], func(c cover) bool { return c.by == outer })
	}
	duplicate := make([]bool, len(roots))
	for i, from := range roots {
		// If roots apply each other, the first root stays.
		duplicate[i] = slices.ContainsFunc(covers[from.path], func(c cover) bool { return c.by != i && (c.by < i || !coveredBy(c.by, i)) })
	}

	for i, from := range roots {
		for _, c := range covers[from.path] {
			if !duplicate[c.by] {
				from.Standing = max(from.Standing, r.standingIn(c.unit, from.Unit))
			}
		}
		if from.asked && from.Standing != part && !from.unlisted {
			units = append(units, from.Unit)
		}
		if duplicate[i] {
			continue
		}
		for _, u := range from.applied {
			if !u.asked && u.Source != nil && !IsWithin(u.path, r.root) {
				u.Only = asked
			}
			if u.asked || (u.Source != nil && (u.Only == nil || r.reaches(u))) {
				units = append(units, u)
			}
		}
	}
	slices.SortStableFunc(units, compareNames)
	return units
}

// reaches reports whether a unit that is declared elsewhere builds anything of the tree.
func (r *resolver) reaches(u *Unit) bool {
	for path := range u.Source.Includes() {
		if IsWithin(path, r.root) {
			return true
		}
	}
	return false
}
