package render

import (
	"fmt"
	"strings"
	"text/tabwriter"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
)

var signs = map[preview.Verdict]string{preview.Added: "+", preview.Change: "~", preview.Refused: "!", preview.Orphaned: "-", preview.NoChange: "="}

// Text returns a block for each plan that changes or has a note, a block for each unread source, and a closing summary.
func Text(report preview.Report) string {
	var out strings.Builder
	for _, plan := range report.Plans {
		if isQuiet(plan) {
			continue
		}
		title := load.Printable(plan.Source)
		if plan.Name != "" {
			title = fmt.Sprintf("%s/%s in %s", plan.Namespace, plan.Name, title)
		}
		if plan.Via != "" {
			title += ", via " + load.Printable(plan.Via)
		}
		fmt.Fprintf(&out, "%s %s: %s\n", signs[plan.Verdict], title, outcome(plan))
		for _, paragraph := range []string{changeTable(plan), stepTable(plan), remarks(plan)} {
			for line := range strings.Lines(paragraph) {
				fmt.Fprintf(&out, "    %s\n", strings.TrimRight(line, " \n"))
			}
			if paragraph != "" {
				out.WriteString("\n")
			}
		}
	}
	for _, unread := range report.Unread {
		fmt.Fprintf(&out, "? %s: Not read\n    %s\n\n", load.Printable(unread.Source), load.Printable(unread.Message))
	}
	return out.String() + tally(report) + "\n"
}

func aligned(rows string) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, rows)
	_ = table.Flush() // a Builder takes everything
	return out.String()
}

func changeTable(plan preview.Plan) string {
	var rows strings.Builder
	for _, change := range plan.Changes {
		fmt.Fprintf(&rows, "%s\t%s -> %s\n", load.Printable(change.Field), load.Printable(value(change.Old)), load.Printable(value(change.New)))
	}
	return aligned(rows.String())
}

func stepTable(plan preview.Plan) string { return Steps(1, plan.Steps) }

// Steps returns a table of steps, of which the first has this number. `etcdplan status` shows the same table as a
// preview does.
func Steps(first int, steps []v1.Step) string {
	if len(steps) == 0 {
		return ""
	}
	var rows strings.Builder
	rows.WriteString("\tSTEP\tMEMBER\tVERSION\tVOTERS\tCAN LOSE\tCHANGE\n")
	for i, step := range steps {
		change := step.Description
		if risks := stepRisks(step); risks != "" {
			change += " (" + risks + ")"
		}
		fmt.Fprintf(&rows, "%d\t%s\t%s\t%s\t%d\t%s\t%s\n", first+i,
			load.Printable(string(step.Action)), load.Printable(step.Member), load.Printable(step.Version), step.Voters, canLose(step), load.Printable(change))
	}
	return aligned(rows.String())
}

func remarks(plan preview.Plan) string {
	var out strings.Builder
	for _, line := range messages(plan) {
		fmt.Fprintln(&out, load.Printable(line))
	}
	for _, loss := range plan.BackupLosses {
		fmt.Fprintln(&out, "Backups:", load.Printable(loss))
	}
	if len(plan.Images) > 0 {
		fmt.Fprintln(&out, "Images:", load.Printable(strings.Join(plan.Images, ", ")))
	}
	for _, note := range plan.Notes {
		fmt.Fprintln(&out, "Note:", load.Printable(note))
	}
	return out.String()
}
