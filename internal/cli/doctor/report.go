package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/redact"
)

// Check names what a finding is about.
type Check string

// The checks.
const (
	Recovery     Check = "Recovery"
	Certificates Check = "Certificates"
	FreeSpace    Check = "FreeSpace"
	Manifests    Check = "Manifests"
	Members      Check = "Members"
	Quorum       Check = "Quorum"
	Database     Check = "Database"
	APIServer    Check = "APIServer"
	Versions     Check = "Versions"
	Paths        Check = "Paths"
	Taints       Check = "Taints"
	Storage      Check = "Storage"
	Nodes        Check = "Nodes"
	Controller   Check = "Controller"
	Agents       Check = "Agents"
	Plans        Check = "Plans"
	Backups      Check = "Backups"
	Clocks       Check = "Clocks"
	DiskLatency  Check = "DiskLatency"
)

// Checks lists every check, with causes before their symptoms.
var Checks = []Check{
	Recovery, Certificates, FreeSpace, Manifests, Members, Quorum, Database, APIServer, Versions, Paths, Taints, Storage,
	Nodes, Controller, Agents, Plans, Backups, Clocks, DiskLatency,
}

// Result is the outcome of a check.
type Result string

// The results.
const (
	OK Result = "OK"
	// Skipped means that the facts for a check could not be read.
	Skipped Result = "Skipped"
	// Warning means that something works now, but needs a person soon.
	Warning Result = "Warning"
	// Problem means that something does not work.
	Problem Result = "Problem"
)

// results has the worst result last, where it stays on the screen.
var results = []Result{OK, Skipped, Warning, Problem}

// Finding is one result of one check. Its JSON is part of the command's interface.
type Finding struct {
	Check  Check  `json:"check"`
	Result Result `json:"result"`
	// Subjects name the nodes, members or plans for which the message holds.
	Subjects []string `json:"subjects,omitempty"`
	Message  string   `json:"message"`
	// Fix is empty only if the result is OK.
	Fix string `json:"fix,omitempty"`
}

// Report is the outcome of one run.
type Report struct {
	Problems int       `json:"problems"`
	Warnings int       `json:"warnings"`
	Skipped  int       `json:"skipped"`
	Findings []Finding `json:"findings"`
	// Next says what to do next. It is the fix of the first problem, if there is one.
	Next string `json:"next,omitempty"`
}

// judge collects the findings of one run.
type judge struct {
	Facts
	findings []Finding
	// passed has what each check says if it finds no problem and no warning.
	passed map[Check][]string
}

// Judge makes every check for which it has the facts.
func Judge(facts Facts) Report {
	j := &judge{Facts: facts, passed: map[Check][]string{}}
	for _, gap := range facts.Gaps {
		j.add(Skipped, gap.Check, gap.Subject, gap.Message, gap.Fix)
	}
	j.checkCertificates()
	j.checkFreeSpace()
	j.checkNodes()
	j.checkQuorum()
	j.checkDatabase()
	j.checkClocks()
	j.checkLatency()
	j.checkOutage()
	j.checkHere()
	if j.API != nil {
		j.checkKubernetes()
		j.checkPaths()
		j.checkAdoption()
		j.checkStorage()
		j.checkInstall()
		j.checkPlans()
	}
	return j.report()
}

func (j *judge) report() (report Report) {
	for check, notes := range j.passed {
		if !j.has(check, "", Warning, Problem) {
			j.add(OK, check, "", strings.Join(notes, "; "), "")
		}
	}
	report.Findings = []Finding{}
	for _, f := range j.findings {
		// A member that is down has its own finding, which explains why nothing else is known of it.
		if f.Result == Skipped && f.Check != Quorum && len(f.Subjects) > 0 {
			f.Subjects = slices.DeleteFunc(slices.Clone(f.Subjects), func(s string) bool { return j.has(Quorum, s, Problem) || j.has(Members, s, Problem) })
			if len(f.Subjects) == 0 {
				continue
			}
		}
		report.Findings = append(report.Findings, f)
	}
	slices.SortStableFunc(report.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(results, a.Result), slices.Index(results, b.Result)), cmp.Compare(slices.Index(Checks, a.Check), slices.Index(Checks, b.Check)))
	})
	for _, finding := range report.Findings {
		switch finding.Result {
		case Problem:
			report.Problems, report.Next = report.Problems+1, cmp.Or(report.Next, finding.Fix)
		case Warning:
			report.Warnings++
		case Skipped:
			report.Skipped++
		}
	}
	report.Next = cmp.Or(report.Next, sentence(j.nextStep()))
	return report
}

// nextStep says how a cluster with no problem gets its first plan.
func (j *judge) nextStep() string {
	switch api := j.API; {
	case api == nil || api.Install == nil:
		return ""
	case api.Install.Manager == nil:
		return "install etcdplan, and run this command again"
	case api.Adoption != nil && !api.hasStaticPods():
		return fmt.Sprintf("print the plan with %s, read it, and apply it", j.command("import"))
	default:
		return ""
	}
}

// add records a finding. Findings that differ only in their subject become one.
func (j *judge) add(result Result, check Check, subject, message, fix string) {
	found := Finding{Check: check, Result: result, Message: redact.Text(strings.TrimSuffix(message, ".")), Fix: sentence(redact.Text(fix))}
	i := slices.IndexFunc(j.findings, func(f Finding) bool {
		return f.Check == check && f.Result == result && f.Message == found.Message && f.Fix == found.Fix
	})
	if i < 0 {
		i, j.findings = len(j.findings), append(j.findings, found)
	}
	if subject != "" && !slices.Contains(j.findings[i].Subjects, subject) {
		j.findings[i].Subjects = append(j.findings[i].Subjects, subject)
	}
}

// quote records a message of another part of etcdplan. Such a message usually ends in its fix, after a semicolon or in a
// sentence of its own. If it does not, the finding has the fix otherwise.
func (j *judge) quote(result Result, check Check, subject, message, otherwise string) {
	outsideBrackets := brackets.ReplaceAllStringFunc(message, func(aside string) string { return strings.Repeat("_", len(aside)) })
	for _, separator := range []string{"; ", ". "} {
		if i := strings.LastIndex(outsideBrackets, separator); i > 0 {
			j.add(result, check, subject, message[:i], message[i+len(separator):])
			return
		}
	}
	j.add(result, check, subject, message, otherwise)
}

var (
	brackets  = regexp.MustCompile(`\((?:[^()]|\([^()]*\))*\)`)
	plainWord = regexp.MustCompile(`^[\w/.,:=@-]+$`)
)

func (j *judge) pass(check Check, format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(j.passed[check], note) {
		j.passed[check] = append(j.passed[check], note)
	}
}

// has reports whether a check has found one of these results for the subject. An empty subject matches any finding.
func (j *judge) has(check Check, subject string, results ...Result) bool {
	return slices.ContainsFunc(j.findings, func(f Finding) bool {
		return f.Check == check && slices.Contains(results, f.Result) && (subject == "" || slices.Contains(f.Subjects, subject))
	})
}

// command returns a command of etcdplan that acts on the cluster that was checked.
func (j *judge) command(words ...string) string {
	if j.API != nil {
		words = slices.Concat(words, j.API.Target)
	}
	return shell(append([]string{"etcdplan"}, words...)...)
}

// kubectl is like command, for kubectl.
func (j *judge) kubectl(words ...string) string {
	return shell(slices.Concat([]string{"kubectl"}, words, j.API.Target)...)
}

// shell returns a command line in backticks. A name from a cluster stays one word in it.
func shell(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return "`" + strings.Join(quoted, " ") + "`"
}

// sentence begins a text with a capital, unless it begins with a name, and ends it with a full stop.
func sentence(text string) string {
	if text == "" {
		return ""
	}
	if first, _, _ := strings.Cut(text, " "); strings.Trim(first, "abcdefghijklmnopqrstuvwxyz,") == "" && !strings.HasPrefix(first, "etcd") {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return strings.TrimSuffix(text, ".") + "."
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// list joins names, and shortens a long list.
func list(names []string) string {
	const most = 5
	if len(names) > most+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func date(at time.Time) string { return at.UTC().Format(time.RFC3339) }

func size(bytes int64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// Lines returns the report as text. The lines may hold any character that a cluster has sent.
func (r Report) Lines() (lines []string) {
	const row = "%-7s  %-12s  %s"
	for i, f := range r.Findings {
		if f.Result != OK && i > 0 {
			lines = append(lines, "")
		}
		if len(f.Subjects) > 0 {
			f.Message = list(f.Subjects) + ": " + f.Message
		}
		if lines = append(lines, fmt.Sprintf(row, f.Result, f.Check, f.Message)); f.Fix != "" {
			lines = append(lines, fmt.Sprintf(row, "", "", "Fix: "+f.Fix))
		}
	}
	tally := fmt.Sprintf("%s, %s, %d skipped.", count(r.Problems, "problem"), count(r.Warnings, "warning"), r.Skipped)
	if r.Problems > 1 {
		tally += " Begin with the first problem, which may cause the others."
	} else if r.Problems == 0 && r.Next != "" {
		tally += " Next: " + r.Next
	}
	return append(lines, "", tally)
}
