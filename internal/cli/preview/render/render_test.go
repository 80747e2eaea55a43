package render_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
)

// outsideCode drops a line's code spans as CommonMark finds them: each ends at the next run of as many backquotes.
func outsideCode(line string) string {
	var out strings.Builder
	runs, from := regexp.MustCompile("`+").FindAllStringIndex(line, -1), 0
	for i := 0; i < len(runs); i++ {
		for j := i + 1; j < len(runs); j++ {
			if runs[j][1]-runs[j][0] == runs[i][1]-runs[i][0] {
				out.WriteString(line[from:runs[i][0]])
				from, i = runs[j][1], j
				break
			}
		}
	}
	return out.String() + line[from:]
}

func reportOf(text string) preview.Report {
	return preview.Report{Plans: []preview.Plan{{
		Source: text, Via: text, Namespace: "default", Name: "main", Verdict: preview.Change, Message: strings.ReplaceAll(text, "\n", "\r"),
		Changes: []preview.FieldChange{{Field: text, Old: text, New: text}}, Images: []string{text}, Notes: []string{text},
	}}, Unread: []preview.Unread{{Source: text, Message: text}}}
}

func FuzzNothingIsInjected(f *testing.F) {
	for _, text := range []string{
		"@team", "#12 GH-12", "<img src=x>", "</details>", "[a](https://example.com) www.example.com", "a\n# heading\n```", "` @team `` @team",
		"\x1b[2J\u009b2J\u202e\x7f", "**bold** _a_ ~~b~~ $c$ :tada: &lt;", "a | b", `\`, "`a`b`", "(`)", "\xff", strings.Repeat("`@a ", 200),
	} {
		f.Add(text)
	}
	plain := reportOf("x")
	markup := regexp.MustCompile("[@#<>\\[\\]*_~$&|`\\\\/-]|:\\w|\\w\\.[a-z]")
	markupOf := func(report preview.Report) (found []string) {
		for line := range strings.Lines(render.Markdown(report)) {
			found = append(found, markup.FindAllString(outsideCode(line), -1)...)
		}
		return found
	}
	f.Fuzz(func(t *testing.T, text string) {
		report := reportOf("x" + text)
		for _, format := range []func(preview.Report) string{render.Text, render.Markdown, render.JSON} {
			out := format(report)
			if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }) {
				t.Errorf("a control character got through: %q", out)
			}
			if strings.Count(out, "\n") != strings.Count(format(plain), "\n") {
				t.Errorf("a line break got through:\n%s", out)
			}
		}
		if got, want := markupOf(report), markupOf(plain); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("markup %q, want %q, in:\n%s", got, want, render.Markdown(report))
		}
		var decoded preview.Report
		if err := json.Unmarshal([]byte(render.JSON(report)), &decoded); err != nil || decoded.Plans[0].Source != string([]rune("x"+text)) {
			t.Errorf("the JSON does not give the source back: %+v, %v", decoded, err)
		}
	})
}

func fleet(plans int, value func(i int) string) preview.Report {
	var report preview.Report
	for i := range plans {
		plan := preview.Plan{
			Source: fmt.Sprintf("clusters/c%04d", i), Namespace: "default", Name: fmt.Sprint("etcd", i), Verdict: preview.Change,
			Changes: []preview.FieldChange{{Field: "flags.cors", New: value(i)}},
		}
		for member := range 5 {
			plan.Steps = append(plan.Steps, v1.Step{Action: v1.ActionRestart, Member: fmt.Sprint(plan.Name, "-", member), Voters: 5, Tolerates: 1})
		}
		report.Plans = append(report.Plans, plan)
	}
	report.Plans = append(report.Plans, preview.Plan{Source: "last", Verdict: preview.Refused, Reason: v1.ReasonInvalidPlan, Message: "the cause"})
	return report
}

func TestMarkdownFitsAComment(t *testing.T) {
	const limit = 65_000
	for name, c := range map[string]struct {
		report preview.Report
		want   []string
	}{
		"alike":       {fleet(500, func(int) string { return "a" }), []string{"and 499 alike: Change, 5 steps"}},
		"different":   {fleet(300, strconv.Itoa), []string{"#### In brief", "- `default/etcd299` in `clusters/c0299`: Change, 5 steps\n"}},
		"thousands":   {fleet(5000, strconv.Itoa), []string{"5001 plans: 5000 changed, 1 refused.", " more plans\n"}},
		"long values": {fleet(500, func(i int) string { return strconv.Itoa(i) + strings.Repeat("é`", 2000) }), []string{"..."}},
	} {
		out := render.Markdown(c.report)
		if len(out) > limit || !strings.HasPrefix(out, render.Marker+"\n") || strings.Count(out, "<details>") != strings.Count(out, "</details>") {
			t.Errorf("%s: %d bytes, which start with %.40q, are no whole comment", name, len(out), out)
		}
		if _, first, _ := strings.Cut(out, "#### "); !strings.HasPrefix(first, "`last`: Refused") {
			t.Errorf("%s: the refusal is not first, but %.80q", name, first)
		}
		for _, part := range c.want {
			if !strings.Contains(out, part) {
				t.Errorf("%s: %q is missing", name, part)
			}
		}
	}
}

func TestAnEmptyReportSaysSo(t *testing.T) {
	for _, format := range []func(preview.Report) string{render.Text, render.Markdown} {
		if out := format(preview.Report{}); !strings.HasSuffix(out, "Neither version holds a plan.\n") {
			t.Errorf("got %q", out)
		}
	}
}

func TestWhatWasNotReadComesFirstAndFits(t *testing.T) {
	report := fleet(300, strconv.Itoa)
	for i := range 5000 {
		report.Unread = append(report.Unread, preview.Unread{Source: fmt.Sprint("charts/", i), Message: "is a Helm template"})
	}
	out := render.Markdown(report)
	if _, first, _ := strings.Cut(out, "#### "); len(out) > 65_000 || !strings.HasPrefix(first, "Not read") || !strings.Contains(out, " more sources\n") {
		t.Errorf("%d bytes, whose first section is %.80q", len(out), first)
	}
}
