package preview

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/review"
)

// Input is where one side is read from.
type Input struct {
	// Path is as review.Load takes it, or empty for a side that does not exist.
	Path    string
	Options review.Options
	// Show, if set, rewrites the paths in a text, for a side that is read from a copy.
	Show func(string) string
}

// Load is review.Load, except that finding no plan is no problem: plans come and go.
func (in Input) Load() ([]review.Plan, []review.Problem, error) {
	if in.Path == "" {
		return nil, nil, nil
	}
	plans, problems, err := review.Load(in.Path, in.Options)
	problems = slices.DeleteFunc(problems, func(p review.Problem) bool {
		return p.File == in.Path && p.Line == 0 && strings.HasPrefix(p.Message, "holds no plan")
	})
	for i, p := range problems {
		problems[i].File, problems[i].Message = in.show(p.File), in.show(p.Message)
	}
	return plans, problems, err
}

func (in Input) show(text string) string {
	if in.Show == nil {
		return text
	}
	return in.Show(text)
}

// wholeSide is the place of a source that is the Path itself.
const wholeSide = "."

// entry is a valid plan of one side.
type entry struct {
	// source is as the user would name it. place is below the side's Path, and so alike on both sides.
	source, place string
	object        *v1.EtcdLifecyclePlan
}

func (e entry) id() string { return e.object.Namespace + "/" + e.object.Name }

type side struct {
	Input
	entries  []*entry
	problems []review.Problem
	// faults holds the problems of each place that was asked about.
	faults map[string][]review.Problem
}

func (s *side) load(in Input) error {
	plans, problems, err := in.Load()
	*s = side{Input: in, problems: problems, faults: map[string][]review.Problem{}}
	for _, plan := range plans {
		place, err := filepath.Rel(in.Path, plan.Source)
		if err != nil {
			place = plan.Source
		}
		s.entries = append(s.entries, &entry{source: in.show(plan.Source), place: place, object: plan.Object})
	}
	return err
}

// pathOf finds the source that would hold a plan from a place on the other side.
func (s *side) pathOf(place string) string {
	if info, err := os.Stat(s.Path); place == wholeSide || s.Path == "-" || err != nil || !info.IsDir() {
		return s.Path
	}
	return filepath.Join(s.Path, place)
}

// faultsAt reads a source again by itself, since a problem names the file to correct,
// which may be a base, and not the plans that it breaks.
func (s *side) faultsAt(place string) []review.Problem {
	if len(s.problems) == 0 {
		return nil
	}
	faults, known := s.faults[place]
	if !known {
		source := s.Input
		if faults, source.Path = s.problems, s.pathOf(place); source.Path != s.Path {
			_, faults, _ = source.Load() // a source that is gone has no faults
		}
		s.faults[place] = faults
	}
	return faults
}

// strayFaults are the problems of no place that was asked about, by file.
func (s *side) strayFaults() [][]review.Problem {
	placed := map[review.Problem]bool{}
	for _, faults := range s.faults {
		for _, fault := range faults {
			placed[fault] = true
		}
	}
	var files [][]review.Problem
	for _, problem := range s.problems {
		switch last := len(files) - 1; {
		case placed[problem]:
		case last >= 0 && files[last][0].File == problem.File:
			files[last] = append(files[last], problem)
		default:
			files = append(files, []review.Problem{problem})
		}
	}
	return files
}
