package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/preview"
)

// Marker starts every Markdown report, so that a workflow can find its earlier comment.
const Marker = "<!-- etcdplan diff -->"

// The budgets are in bytes. A comment holds 65,536 characters, and a workflow may add its own.
const (
	commentBudget = 60_000
	// detailBudget applies if not all details fit. It leaves room for one line on each remaining plan.
	detailBudget = 30_000
	alikeBudget  = 15_000
	unreadBudget = 10_000
	// openSections is the largest number of sections for which the tables of steps are shown unfolded.
	openSections = 3
)

// Markdown returns a comment for a pull request. Plans that change in the same way share a section. The most severe come first,
// because a plan that does not fit gets one line, or is only counted.
func Markdown(report preview.Report) string {
	groups := groupAlike(report.Plans)
	sections, size := make([]string, len(groups)), 0
	for i, group := range groups {
		sections[i] = section(group, len(groups) > openSections)
		size += len(sections[i])
	}
	unread := unreadSection(report.Unread)
	budget := commentBudget - len(unread)
	if size > budget {
		budget = detailBudget
	}

	var out strings.Builder
	fmt.Fprintf(&out, "%s\n### etcdplan diff\n\n%s\n%s", Marker, tally(report), unread)
	var rest [][]preview.Plan
	for i, used := 0, 0; i < len(groups); i++ {
		if used+len(sections[i]) > budget {
			rest = append(rest, groups[i])
			continue
		}
		used += len(sections[i])
		out.WriteString(sections[i])
	}
	if len(rest) == 0 {
		return out.String()
	}

	out.WriteString("\n#### In brief\n\nA comment cannot hold more; `etcdplan diff` prints everything.\n\n")
	unlisted := 0
	for _, group := range rest {
		if line := "- " + headline(group) + "\n"; unlisted == 0 && out.Len()+len(line) <= commentBudget {
			out.WriteString(line)
		} else {
			unlisted += len(group)
		}
	}
	if unlisted > 0 {
		fmt.Fprintf(&out, "- and %s\n", preview.Several(unlisted, "more plan"))
	}
	return out.String()
}

func unreadSection(unread []preview.Unread) string {
	if len(unread) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("\n#### Not read\n\n")
	for i, u := range unread {
		line := fmt.Sprintf("- %s: %s\n", code(u.Source), prose(u.Message))
		if out.Len()+len(line) > unreadBudget {
			fmt.Fprintf(&out, "- and %s\n", preview.Several(len(unread)-i, "more source"))
			break
		}
		out.WriteString(line)
	}
	return out.String()
}

func groupAlike(plans []preview.Plan) [][]preview.Plan {
	var groups [][]preview.Plan
	index := map[string]int{}
	for _, plan := range plans {
		if isQuiet(plan) {
			continue
		}
		steps := slices.Clone(plan.Steps)
		for i := range steps {
			steps[i].Member = strings.TrimPrefix(steps[i].Member, plan.Name)
		}
		key := fmt.Sprintf("%q %v", []any{plan.Verdict, plan.Reason, plan.Message, plan.Changes, plan.Images, plan.Notes, plan.BackupLosses}, steps)
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], plan)
	}
	slices.SortStableFunc(groups, func(a, b []preview.Plan) int { return cmp.Compare(severity(b[0]), severity(a[0])) })
	return groups
}

func severity(plan preview.Plan) int {
	switch {
	case plan.GivesUpWrites:
		return 5
	case plan.Verdict == preview.Refused:
		return 4
	case plan.Outage():
		return 3
	case plan.Verdict == preview.Orphaned, len(plan.BackupLosses) > 0:
		return 2
	case plan.Irreversible(), plan.Incomplete:
		return 1
	case plan.Verdict == preview.NoChange:
		return -1
	default:
		return 0
	}
}

func title(plan preview.Plan) string {
	if plan.Name == "" {
		return code(plan.Source)
	}
	text := code(plan.Namespace+"/"+plan.Name) + " in " + code(plan.Source)
	if plan.Via != "" {
		text += ", via " + code(plan.Via)
	}
	return text
}

func headline(group []preview.Plan) string {
	line := title(group[0])
	if len(group) > 1 {
		line += fmt.Sprintf(" and %d alike", len(group)-1)
	}
	return line + ": " + outcome(group[0])
}

func section(group []preview.Plan, folded bool) string {
	plan := group[0]
	var changes, after strings.Builder
	for _, change := range plan.Changes {
		fmt.Fprintf(&changes, "- %s: %s → %s\n", code(change.Field), code(value(change.Old)), code(value(change.New)))
	}
	for _, line := range messages(plan) {
		fmt.Fprintf(&changes, "- **%s:** %s\n", cmp.Or(plan.Reason, string(plan.Verdict)), prose(line))
	}
	for _, loss := range plan.BackupLosses {
		fmt.Fprintf(&changes, "- **Backups:** %s\n", prose(loss))
	}
	if len(plan.Images) > 0 {
		images := make([]string, len(plan.Images))
		for i, image := range plan.Images {
			images[i] = code(image)
		}
		fmt.Fprintf(&after, "- Images: %s\n", strings.Join(images, ", "))
	}
	for _, note := range plan.Notes {
		fmt.Fprintf(&after, "- Note: %s\n", prose(note))
	}

	steps := markdownSteps(plan)
	if folded {
		steps = fold("Steps", steps)
	}
	blocks := []string{"\n#### " + headline(group) + "\n", changes.String(), steps, after.String(), fold("The plans alike", alike(group[1:]))}
	return strings.Join(slices.DeleteFunc(blocks, func(block string) bool { return block == "" }), "\n")
}

func fold(summary, body string) string {
	if body == "" {
		return ""
	}
	return "<details><summary>" + summary + "</summary>\n\n" + body + "\n</details>\n"
}

func markdownSteps(plan preview.Plan) string {
	if len(plan.Steps) == 0 {
		return ""
	}
	var table strings.Builder
	table.WriteString("| | Step | Member | Version | Voters | Can lose | Change |\n|--:|---|---|---|--:|--:|---|\n")
	for i, step := range plan.Steps {
		member, risk := "", stepRisks(step)
		if step.Member != "" {
			member = code(step.Member) // a valid name has no bar
		}
		if risk != "" {
			risk = " (**" + risk + "**)"
		}
		fmt.Fprintf(&table, "| %d | %s | %s | %s | %d | %s | %s%s |\n", i+1, step.Action, member, step.Version, step.Voters, canLose(step), prose(step.Description), risk)
	}
	return table.String()
}

func alike(plans []preview.Plan) string {
	var list strings.Builder
	for i, plan := range plans {
		if list.Len() > alikeBudget {
			fmt.Fprintf(&list, "- and %s\n", preview.Several(len(plans)-i, "more plan"))
			break
		}
		fmt.Fprintf(&list, "- %s\n", title(plan))
	}
	return list.String()
}
