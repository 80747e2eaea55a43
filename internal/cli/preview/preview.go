// Package preview says what the controller would do about a change to plans.
//
// It runs the real planner on a model of a healthy cluster, and decides nothing itself. The model matches the old version of a plan,
// or an earlier version if the old version was held back. Equal inputs give equal reports. Text in a report may come from the files
// under review, so whoever shows the text must escape it, as the package render does.
package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Verdict is what becomes of a plan.
type Verdict string

// The verdicts.
const (
	NoChange Verdict = "NoChange"
	Added    Verdict = "Added"
	Change   Verdict = "Change"
	Refused  Verdict = "Refused"
	Orphaned Verdict = "Orphaned"
)

// Report has every plan of either version, sorted by source, namespace and name. Its JSON is a released interface, so keys may only be
// added.
type Report struct {
	Plans []Plan `json:"plans"`
	// Unread has the sources that changed and could not be read. If no plan was read, it also has the unchanged sources.
	Unread []Unread `json:"unread"`
}

// Unread is a file or a directory that may hold or change a plan.
type Unread struct {
	Source  string `json:"source"`
	Message string `json:"message"`
	Changed bool   `json:"changed"`
}

// Plan is the preview of one plan. Its slices are never nil.
type Plan struct {
	// Source is the plan's file or directory. If no plan could be read, Source is the file with the errors, and Name is empty.
	Source string `json:"source"`
	// Via names the Flux Kustomization or the Argo CD Application that applies it, if one does.
	Via       string  `json:"via"`
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Verdict   Verdict `json:"verdict"`
	// Reason is the reason of the Ready condition, if the plan would not become Ready.
	Reason string `json:"reason"`
	// Message has a line for each error of an invalid plan.
	Message string        `json:"message"`
	Changes []FieldChange `json:"changes"`
	// Steps are the controller's steps, without drains.
	Steps []v1.Step `json:"steps"`
	// Incomplete is true if other steps may follow. A note says why.
	Incomplete bool     `json:"incomplete"`
	Images     []string `json:"images"`
	// Notes say what a real control plane adds, and what cannot be known offline.
	Notes []string `json:"notes"`
	// BackupLosses say how the change shortens or ends what can be restored.
	BackupLosses []string `json:"backupLosses"`
	// GivesUpWrites is true if the change orders a recovery. The first note says which writes are given up.
	GivesUpWrites bool `json:"givesUpWrites"`
	// Stages are the plans that rehearse the change, in order. There are none if no step can follow.
	Stages []*v1.EtcdLifecyclePlan `json:"-"`
}

// Outage reports whether etcd stops serving during a step.
func (p Plan) Outage() bool {
	return slices.ContainsFunc(p.Steps, func(step v1.Step) bool { return step.Tolerates < 0 })
}

// Irreversible reports whether a step is a point of no return.
func (p Plan) Irreversible() bool {
	return slices.ContainsFunc(p.Steps, func(step v1.Step) bool { return step.Irreversible })
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// noteIncomplete adds a note on steps that cannot be listed, and marks the plan as Incomplete.
func (p *Plan) noteIncomplete(format string, args ...any) {
	p.Incomplete = true
	p.note(format, args...)
}

// Count returns the number of plans with a verdict.
func (r Report) Count(verdict Verdict) (n int) {
	for _, plan := range r.Plans {
		if plan.Verdict == verdict {
			n++
		}
	}
	return n
}

// Compare reads the old and the new version, and previews each plan. An error means that a version could not be read. If neither
// version has a plan, the report is empty.
func Compare(ctx context.Context, old, next Input) (Report, error) {
	var before, after side
	var loading errgroup.Group
	loading.Go(func() error { return before.load(old) })
	if err := errors.Join(after.load(next), loading.Wait()); err != nil {
		return Report{}, err
	}

	pairs := pairUp(&before, &after)
	past := history{History: old.History, options: old.Options, base: &before, sides: map[string]*side{}}
	for i := range pairs {
		past.trace(ctx, &pairs[i]) // one by one, so that the same plans get what the history's limit allows
	}
	report := Report{Plans: make([]Plan, len(pairs))}
	var previews errgroup.Group
	previews.SetLimit(runtime.GOMAXPROCS(0))
	for i, p := range pairs {
		previews.Go(func() error {
			if ctx.Err() == nil {
				report.Plans[i] = p.preview()
			}
			return ctx.Err()
		})
	}
	if err := previews.Wait(); err != nil {
		return Report{}, err
	}
	report.Plans = withoutBases(pairs, report.Plans)
	report.Unread = unreadOf(&before, &after, len(report.Plans) == 0)
	slices.SortStableFunc(report.Plans, func(a, b Plan) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Via, b.Via), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return report, nil
}
