// Package render shows a preview as text, Markdown or JSON.
//
// Sources, values and messages come from the files under review. They are escaped, so that they cannot control a terminal or add
// markup on GitHub.
package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
)

// JSON returns the report as JSON, including the plans that do not change.
func JSON(report preview.Report) string {
	var encoded, out strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(report) // plain data always encodes
	for _, r := range encoded.String() {
		if r == '\n' || strconv.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		// The encoder leaves the controls beyond ASCII as they are.
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func value(text string) string { return cmp.Or(text, "(unset)") }

// messages returns a line for each error of an invalid plan, and at most one line for any other plan.
func messages(plan preview.Plan) []string {
	if plan.Message == "" {
		return nil
	}
	return strings.Split(plan.Message, "\n")
}

func canLose(step v1.Step) string {
	if step.Tolerates < 0 {
		return "-"
	}
	return strconv.Itoa(int(step.Tolerates))
}

func stepRisks(step v1.Step) string {
	return strings.Join(risks(step.Tolerates < 0, step.Action == v1.ActionRecover, step.Irreversible), ", ")
}

func risks(outage, givesUpWrites, irreversible bool) []string {
	var found []string
	if outage {
		found = append(found, "outage")
	}
	if givesUpWrites {
		found = append(found, "gives up writes")
	}
	if irreversible {
		found = append(found, "point of no return")
	}
	return found
}

// outcome returns a text such as "Change, 5 steps, point of no return" or "Refused, InvalidFlags".
func outcome(plan preview.Plan) string {
	parts := []string{string(plan.Verdict)}
	switch {
	case len(plan.Steps) > 0:
		parts = append(parts, preview.Several(len(plan.Steps), "step"))
	case plan.Incomplete:
		parts = append(parts, "steps may follow")
	case plan.Verdict == preview.Change && len(plan.Changes) > 0 && plan.Reason == "" && len(plan.Notes) == 0:
		parts = append(parts, "no steps")
	}
	if plan.Reason != "" {
		parts = append(parts, plan.Reason)
	}
	if parts = append(parts, risks(plan.Outage(), plan.GivesUpWrites, plan.Irreversible())...); plan.Incomplete && len(plan.Steps) > 0 {
		parts = append(parts, "more steps may follow")
	}
	if len(plan.BackupLosses) > 0 {
		parts = append(parts, "reduces backups")
	}
	return strings.Join(parts, ", ")
}

// isQuiet reports whether a plan is only counted, and not shown.
func isQuiet(plan preview.Plan) bool { return plan.Verdict == preview.NoChange && len(plan.Notes) == 0 }

func tally(report preview.Report) string {
	unread := preview.Several(len(report.Unread), "source") + " could not be read, and may hold or change a plan."
	switch {
	case len(report.Plans) == 0 && len(report.Unread) == 0:
		return "Neither version holds a plan."
	case len(report.Plans) == 0:
		return unread
	case len(report.Unread) > 0:
		return unread + " Besides that, " + tallyOfPlans(report)
	default:
		return tallyOfPlans(report)
	}
}

func tallyOfPlans(report preview.Report) string {
	var counts []string
	for _, kind := range []struct {
		verdict preview.Verdict
		word    string
	}{{preview.Change, "changed"}, {preview.Added, "added"}, {preview.Refused, "refused"}, {preview.Orphaned, "orphaned"}, {preview.NoChange, "unchanged"}} {
		if n := report.Count(kind.verdict); n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, kind.word))
		}
	}
	sentence := preview.Several(len(report.Plans), "plan") + ": " + strings.Join(counts, ", ") + "."

	steps, outages, irreversible, incomplete, reduced, recovered := 0, 0, 0, 0, 0, 0
	for _, plan := range report.Plans {
		steps += len(plan.Steps)
		if plan.Outage() {
			outages++
		}
		if plan.Irreversible() {
			irreversible++
		}
		if plan.Incomplete {
			incomplete++
		}
		if len(plan.BackupLosses) > 0 {
			reduced++
		}
		if plan.GivesUpWrites {
			recovered++
		}
	}
	caveat := ""
	if incomplete > 0 {
		caveat = " In " + preview.Several(incomplete, "plan") + ", steps may follow that are not listed."
	}
	if reduced > 0 {
		caveat += " Backups are reduced in " + preview.Several(reduced, "plan") + "."
	}
	if recovered > 0 {
		caveat += " A recovery gives up writes in " + preview.Several(recovered, "plan") + "."
	}
	if steps == 0 {
		return sentence + caveat
	}
	risk := "no etcd outage"
	if outages > 0 {
		risk = "an etcd outage in " + preview.Several(outages, "plan")
	}
	if irreversible > 0 {
		risk += ", a point of no return in " + preview.Several(irreversible, "plan")
	}
	return fmt.Sprintf("%s %s, %s. Assumes healthy clusters.%s", sentence, preview.Several(steps, "step"), risk, caveat)
}
