package cli

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/examples/tour"
	"github.com/etcdplan/etcdplan/internal/cli/load"
)

// errPlanRemoved means that the path held a plan at --base, and holds none now.
var errPlanRemoved = errors.New("the plan is gone")

// loadStages reads the plan of every stage before the rehearsal starts, and prints every problem that it finds.
func loadStages(cmd *cobra.Command, flags rehearseFlags, paths []string) ([]load.Plan, error) {
	if flags.tour {
		return loadTour()
	}
	options := loadOptions(cmd, flags.vars)
	var stages []load.Plan
	var invalid error
	add := func(path string, plans []load.Plan, problems []load.Problem, err error) error {
		for _, problem := range problems {
			fmt.Fprintln(cmd.ErrOrStderr(), problem.Error())
			invalid = errPlan
		}
		if len(plans) > 1 {
			return fmt.Errorf("%s holds %d plans, but each PATH must hold one plan; name a file or a kustomization for each stage, in order", path, len(plans))
		}
		stages = append(stages, plans...)
		return err
	}

	if cmd.Flags().Changed("base") {
		plans, problems, err := loadBaseStage(cmd, flags.base, paths[0], options)
		if err := add(flags.base+":"+paths[0], plans, problems, err); err != nil {
			return nil, err
		}
	}
	for _, path := range paths {
		plans, problems, err := load.Load(path, options)
		if err := add(path, plans, problems, err); err != nil {
			return nil, err
		}
	}
	return stages, invalid
}

// loadTour reads the plans that are built into the command.
func loadTour() (stages []load.Plan, err error) {
	files, err := tour.Plans.ReadDir(".")
	for _, file := range files {
		text, unreadable := tour.Plans.ReadFile(file.Name())
		plans, problems, unloadable := load.Load("-", load.Options{Stdin: bytes.NewReader(text)})
		if err := errors.Join(unreadable, unloadable); err != nil || len(plans) != 1 {
			return nil, errors.Join(fmt.Errorf("the tour's %s holds no valid plan: %v", file.Name(), problems), err)
		}
		plans[0].Source = file.Name()
		stages = append(stages, plans[0])
	}
	return stages, err
}

// loadBaseStage reads the plan at the git commit ref. It returns no plan if the plan is new since that commit.
func loadBaseStage(cmd *cobra.Command, ref, path string, options load.Options) ([]load.Plan, []load.Problem, error) {
	old, next, remove, err := inputsAtBase(cmd.Context(), ref, path, options)
	if err != nil {
		return nil, nil, err
	}
	defer remove()
	plans, problems, err := old.Load()
	if err != nil {
		return nil, nil, err
	}
	if len(plans)+len(problems) == 0 {
		say(cmd.ErrOrStderr(), "%s has no plan at %s, so this is a new cluster and not a change.", path, ref)
	} else if now, faults, err := next.Load(); err == nil && len(now)+len(faults) == 0 {
		return nil, nil, errPlanRemoved
	}
	for i := range plans {
		plans[i].Source = ref + ":" + old.Show(plans[i].Source)
	}
	for i := range problems {
		problems[i].File = ref + ":" + problems[i].File
	}
	return plans, problems, nil
}
