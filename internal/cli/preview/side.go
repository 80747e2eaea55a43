package preview

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/gitbase"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// Input says where the old or the new version is read from.
type Input struct {
	// Path is a path for load.Load. It is empty for a version that does not exist.
	Path    string
	Options load.Options
	// Show, if set, rewrites the paths in a text, for a side that is read from a copy.
	Show func(string) string
	// History, if set, has the commits that led to the old side.
	History *gitbase.History
}

// Load is load.Load, except that finding no plan is no problem: plans come and go.
func (in Input) Load() ([]load.Plan, []load.Problem, error) {
	if in.Path == "" {
		return nil, nil, nil
	}
	plans, problems, err := load.Load(in.Path, in.Options)
	problems = slices.DeleteFunc(problems, func(p load.Problem) bool {
		return p.File == in.Path && p.Line == 0 && strings.HasPrefix(p.Message, "holds no plan")
	})
	for i, p := range problems {
		problems[i] = in.showProblem(p)
	}
	return plans, problems, err
}

func (in Input) showProblem(p load.Problem) load.Problem {
	p.File, p.Message = in.show(p.File), in.show(p.Message)
	return p
}

func (in Input) show(text string) string {
	if in.Show == nil {
		return text
	}
	return in.Show(text)
}

// entry is a valid plan of one version. Its texts name files as the user would.
type entry struct {
	load.Plan
	// paths are the plan's files as a commit names them, if the version has a history.
	paths []string
	// inTree is true if the plan was read as its repository applies it. Only then does an empty Cluster mean that nothing applies it.
	inTree bool
	// path is Source, relative to the side's own path.
	path string
}

func (e *entry) id() string { return e.Object.Namespace + "/" + e.Object.Name }

func (e *entry) key() string { return e.id() + "/" + e.Place }

// side holds the old or the new version of the plans.
type side struct {
	load.Report
	// root is the side's path, as the user would name it.
	root    string
	isDir   bool
	entries []*entry
	byKey   map[string]*entry
	// claimed holds the faults that count against a plan of the other side.
	claimed map[load.Problem]bool
	// unread holds what could not be read, by place.
	unread map[string]*load.Problem
}

func (s *side) load(in Input) (err error) {
	*s = side{root: in.show(in.Path), byKey: map[string]*entry{}, claimed: map[load.Problem]bool{}, unread: map[string]*load.Problem{}}
	if in.Path == "" {
		return nil
	}
	if info, err := os.Stat(in.Path); err == nil {
		s.isDir = info.IsDir()
	}
	s.Report, err = load.Read(in.Path, in.Options)
	for i, problem := range s.Problems {
		s.Problems[i] = in.showProblem(problem)
	}
	for place, faults := range s.Faults {
		s.Faults[place] = make([]load.Problem, len(faults))
		for i, fault := range faults {
			s.Faults[place][i] = in.showProblem(fault)
		}
	}
	for i, unread := range s.Unread {
		s.Unread[i].Problem = in.showProblem(unread.Problem)
		s.unread[unread.Place] = &s.Unread[i].Problem
	}
	for _, plan := range s.Plans {
		e := &entry{inTree: s.isDir || in.Options.InPlace}
		e.path, _ = filepath.Rel(in.Path, plan.Source) // an empty path matches no other
		if in.History != nil && plan.Files != nil {
			e.paths = gitbase.FromTop(slices.Concat(plan.Files(), []string{plan.Source}))
		}
		plan.Source, plan.Via, plan.Notes = in.show(plan.Source), in.show(plan.Via), slices.Clone(plan.Notes)
		for i, note := range plan.Notes {
			plan.Notes[i] = in.show(note)
		}
		if plan.Twin != nil {
			plan.Twin = new(in.showProblem(*plan.Twin))
		}
		e.Plan = plan
		s.entries, s.byKey[e.key()] = append(s.entries, e), e
	}
	return err
}

// nameOf returns the name that a source of the other side would have on this side.
func (s *side) nameOf(source string, other *side) string {
	below, err := filepath.Rel(other.root, source)
	switch {
	case err != nil:
		return source
	case below == "." || !s.isDir:
		return s.root
	default:
		return filepath.Join(s.root, below)
	}
}

// faultsAt returns the faults of a place where the other side has a plan, and marks them as claimed.
func (s *side) faultsAt(place string) []load.Problem {
	for _, fault := range s.Faults[place] {
		s.claimed[fault] = true
	}
	return s.Faults[place]
}

// strayFaults returns the problems that faultsAt has not claimed, grouped by file.
func (s *side) strayFaults() [][]load.Problem {
	var files [][]load.Problem
	for _, problem := range s.Problems {
		switch last := len(files) - 1; {
		case s.claimed[problem]:
		case last >= 0 && files[last][0].File == problem.File:
			files[last] = append(files[last], problem)
		default:
			files = append(files, []load.Problem{problem})
		}
	}
	return files
}

// unreadOf lists the sources that could not be read and that differ between the sides. With all, it lists unchanged sources too.
func unreadOf(before, after *side, all bool) []Unread {
	keys := func(s *side) map[string]bool {
		set := map[string]bool{}
		for _, unread := range s.Unread {
			set[unread.Key] = true
		}
		return set
	}
	oldKeys, newKeys, named := keys(before), keys(after), map[string]bool{}
	found := []Unread{}
	add := func(p load.Problem, prefix string, changed bool) {
		message := strings.TrimPrefix(p.Field+": "+p.Message, ": ")
		if p.Line > 0 {
			prefix += fmt.Sprintf("line %d: ", p.Line)
		}
		found = append(found, Unread{Source: p.File, Message: prefix + redact.Text(message), Changed: changed})
	}
	for _, unread := range after.Unread {
		if changed := !oldKeys[unread.Key]; changed || all {
			add(unread.Problem, "", changed)
			named[unread.Place] = named[unread.Place] || changed
		}
	}
	for _, unread := range before.Unread {
		if !newKeys[unread.Key] && !named[unread.Place] {
			add(unread.Problem, "in the old version: ", true)
		}
	}
	slices.SortStableFunc(found, func(a, b Unread) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(found)
}
