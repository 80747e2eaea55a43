package cli

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// seed is the database from which a rehearsal's clusters start. With the zero value, they start empty.
type seed struct{ path, scratchDir string }

// openSeed gets the point that --snapshot names, and checks that the first plan can start from it.
func openSeed(cmd *cobra.Command, flags rehearseFlags, first *v1.EtcdLifecyclePlan) (_ seed, err error) {
	if flags.snapshot == "" {
		return seed{}, nil
	}
	from := restore.From{Source: flags.snapshot}
	if from.Point, err = flags.points.point(time.Now()); err != nil {
		return seed{}, err
	}
	if from.Options, err = flags.keys.options(); err != nil {
		return seed{}, err
	}
	var s seed
	if s.scratchDir, err = newScratchDir(); err != nil {
		return seed{}, err
	}
	db, err := restore.Interruptible(cmd.Context(), func() (*restore.Opened, error) { return restore.Open(cmd.Context(), from, s.scratchDir) })
	if err == nil {
		err = db.CheckVersion(first.Spec.Upgrade.Version)
	}
	if err != nil {
		s.remove()
		return seed{}, fmt.Errorf("--snapshot: %w", err)
	}
	printNotes(cmd.ErrOrStderr(), db.Notes)
	say(cmd.ErrOrStderr(), "The cluster starts from %s.", describePoint(db.Revision, db.Time))
	s.path = db.Path
	return s, nil
}

func (s seed) remove() { _ = os.RemoveAll(s.scratchDir) }
