package load

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
)

// tree checks everything that would be applied from a path. It also names the files that mention plans but yield no plan.
func (l loader) tree(path string) (all Report, err error) {
	tree, err := gitops.Open(path)
	if err != nil {
		return all, err
	}
	holders := &sync.Map{}
	units, err := tree.Resolve(gitops.Options{Vars: l.Vars, Copy: l.Copy, Read: func(target gitops.Target) gitops.Source {
		if gitops.IsRegular(target.Path) {
			return newLooseFile(tree, target.Path)
		}
		return newSurvey(tree, target, holders)
	}})
	type result struct {
		Report
		explained map[string]bool
		err       error
	}
	explained := map[string]bool{}
	for _, r := range gitops.InParallel(units, func(u *gitops.Unit) (r result) {
		var src source
		if u.Source != nil {
			src, r.err = u.Source.(reader).read()
		}
		r.Report, r.explained = l.unit(u, src), src.explained
		return r
	}) {
		all.add(r.Report)
		for file, is := range r.explained {
			explained[file] = explained[file] || is
		}
		err = cmp.Or(err, r.err)
	}
	for _, f := range tree.Suspects() {
		if !explained[f.Real] {
			all.Unread = append(all.Unread, Unread{Problem{File: tree.Show(f.Path), Message: f.Suspicion}, tree.Place(f.Path), tree.KeyOf(f), !f.Likely})
		}
	}
	markTwins(all.Plans)
	return all, err
}

// unit checks each document that is meant as a plan.
func (l loader) unit(u *gitops.Unit, src source) Report {
	found := Report{Problems: slices.Clip(src.problems), Warnings: slices.Clip(src.warnings), Unread: src.unread}
	documents := slices.DeleteFunc(planDocuments(src.documents), func(document *node) bool {
		if document.get("sops") != nil {
			found.Unread = append(found.Unread, Unread{Problem: document.problem("", "is encrypted; decrypt it, and pass the result"), Key: digest(document.json())})
			return true
		}
		return u.Only != nil && document.file != u.Name && !u.Only[gitops.RealPath(document.file)]
	})
	notes := slices.Clip(u.Notes)
	for _, c := range u.Caveats {
		if notes = append(notes, u.Via+" "+c.Message); u.Source == nil || len(documents) > 0 {
			found.Unread = append(found.Unread, Unread{Problem{File: u.Holder, Message: u.Object + " " + c.Message}, "", digest(u.Place + c.Evidence), true})
		}
	}
	if u.Standing == gitops.Base {
		notes = append(notes, "other kustomizations include this kustomization, so it may not be applied anywhere by itself")
	}

	declared := declarations{}
	for i, v := range gitops.InParallel(documents, func(document *node) checkResult { return l.document(document, u) }) {
		plan := Plan{Source: u.Name, Via: u.Via, Cluster: u.Cluster, Repository: u.Repository, Place: u.Place,
			Base: u.Standing == gitops.Base, Notes: notes, HeldBy: u.HeldBy, Files: u.Files, Object: v.plan}
		if len(v.unsure) > 0 {
			doubt := fmt.Sprintf("may take ${%s} from %s, which cannot be read offline; pass --var %s=VALUE",
				strings.Join(v.unsure, "} and ${"), oneOf(u.Vars.Unknown), strings.Join(v.unsure, "=VALUE --var "))
			unread := Unread{Problem{File: u.Holder, Message: u.Object + " " + doubt}, "", digest(u.Place + doubt + u.Vars.Evidence), true}
			if plan.Notes = append(slices.Clip(notes), u.Via+" "+doubt); v.unset {
				// The plan's problems may all follow from the missing value, so the plan counts as unread.
				unread.Key, unread.quiet = digest(unread.Key+documents[i].json()), false
				found.Unread = append(found.Unread, unread)
				continue
			}
			found.Unread = append(found.Unread, unread)
		}
		if v.problems = append(v.problems, declared.add(documents[i])...); len(v.problems) == 0 {
			plan.named = documents[i].get("metadata", "name").position
			plan.loose = u.Via == "" && plan.named.file == u.Name
			found.Plans = append(found.Plans, plan)
		}
		found.Problems, found.Warnings = append(found.Problems, v.problems...), append(found.Warnings, v.warnings...)
	}

	if len(found.Problems) > 0 && src.ifFaulty != nil {
		found = Report{Unread: []Unread{*src.ifFaulty}}
	}
	if found.Problems = inReadingOrder(found.Problems); len(found.Problems) > 0 {
		found.Faults = map[string][]Problem{u.Place: found.Problems}
		if src.neighbour {
			found.Unread = append(found.Unread, Unread{Problem: found.Problems[0], Key: digest(u.Place + src.key)})
		}
		if src.neighbour || u.Standing != gitops.Whole {
			found.Problems = nil
		}
	}
	if u.Standing == gitops.Base {
		found.Warnings, found.Unread = nil, nil // whatever includes it has the same
	}
	for i, unread := range found.Unread {
		// If all plans were read, a caveat gets a place of its own, so that diff does not take a deleted plan for unread.
		if found.Unread[i].Place = u.Place; unread.quiet && unread.File == u.Holder && u.Source != nil {
			found.Unread[i].Place += " (caveat)"
		}
	}
	return found
}

// declarations holds where each plan of one source is named.
type declarations map[string]position

func (d declarations) add(plan *node) []Problem {
	name := plan.get("metadata", "name")
	if name.scalarText() == "" {
		return nil
	}
	id := cmp.Or(plan.get("metadata", "namespace").scalarText(), metav1.NamespaceDefault) + "/" + name.text
	if first, twice := d[id]; twice {
		return []Problem{givenTwice(id, name.position, first)}
	}
	d[id] = name.position
	return nil
}

func givenTwice(id string, at, first position) Problem {
	return at.problem("metadata.name", fmt.Sprintf("the plan %s is given twice, first at %s; remove or rename one", abridge(id), first))
}

// markTwins finds the plans of which `kubectl apply -f DIRECTORY` would keep only one.
func markTwins(plans []Plan) {
	firsts := map[[2]string]*Plan{}
	for i := range plans {
		plan := &plans[i]
		id := plan.Object.Namespace + "/" + plan.Object.Name
		key := [2]string{filepath.Dir(plan.Source), id}
		if first := firsts[key]; plan.loose && first != nil {
			plan.Twin = new(givenTwice(id, plan.named, first.named))
			first.Twin = cmp.Or(first.Twin, plan.Twin)
		} else if plan.loose {
			firsts[key] = plan
		}
	}
}
