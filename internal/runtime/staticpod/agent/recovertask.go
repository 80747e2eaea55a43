package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/internal/snapshot/task"
)

const (
	// preparedFor is how long prepared data waits for the task Recover.
	preparedFor = time.Hour
	// orderLasts is how long after the task Recover the agent may still replace the data. It outlasts a reboot. A node
	// that is away for longer may find that the cluster has gone on without it.
	orderLasts = 15 * time.Minute
	// specLagsBy is many times the age of the spec that a tick is given.
	specLagsBy = 30 * time.Second
)

var errPreparedIsGone = errors.New("the prepared data has been deleted from the node")

// prepared describes the data that the task Prepare has built. Its file is written last.
type prepared struct {
	newData
	// ID is the recovery's ID, and Instruction the sequence number of the task Prepare.
	ID          string    `json:"id"`
	Instruction int64     `json:"instruction"`
	At          time.Time `json:"at"`
	// Refusal says why the data could not be built, or why the task Recover has been given up.
	Refusal string `json:"refusal,omitempty"`
}

// background runs the tasks of a recovery beside the ticks, one at a time, so that the agent goes on reporting.
type background struct {
	busy atomic.Bool
	// failure is the error of a Prepare that could not even record its refusal.
	failure atomic.Pointer[error]
}

// start runs work, unless other work runs.
func (b *background) start(work func()) {
	if b.busy.CompareAndSwap(false, true) {
		go func() {
			defer b.busy.Store(false)
			work()
		}()
	}
}

func (o Options) preparedPath() string { return filepath.Join(o.DataDir, preparedDir, "prepared.json") }

// loadPrepared returns nil if no data is prepared.
func (o Options) loadPrepared() *prepared {
	data, _ := readJSON[prepared](o.preparedPath()) // data with a damaged description is built again
	return data
}

// discardPrepared removes the description first, so that it never outlasts a part of the data.
func (o Options) discardPrepared() error {
	if err := fsutil.RemoveDurably(o.preparedPath()); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Dir(o.preparedPath()))
}

// preparedStatus returns status.prepared.
func (o Options) preparedStatus() *v1.PreparedData {
	if data := o.loadPrepared(); data != nil && data.Token != "" {
		return &v1.PreparedData{ID: data.ID, ClusterID: data.Report.ClusterID, Revision: data.Report.Revision, Time: data.DataTime}
	}
	return nil
}

// spoolPath returns the path, with no extension, of the files in which a Job hands over a bucket's point.
func (o Options) spoolPath(id string) string {
	return filepath.Join(o.StateDir, "backup", "spool", "recovery-"+filepath.Base(id))
}

func (d driver) Prepare(ctx context.Context, in *v1.Instruction) error {
	a := d.agent
	if a.recovering.busy.Load() {
		return runner.ErrPending
	}
	if failure := a.recovering.failure.Swap(nil); failure != nil {
		return *failure
	}
	if data := a.loadPrepared(); data != nil && data.ID == in.Recovery.ID && data.Instruction == in.Sequence {
		return data.refusal()
	}
	var exported *task.Exported
	if in.Recovery.Snapshot == "" {
		var err error
		if exported, err = readJSON[task.Exported](a.spoolPath(in.Recovery.ID) + ".json"); exported == nil {
			return cmp.Or(err, runner.ErrPending)
		}
	}
	options, in := a.Options, in.DeepCopy()
	a.recovering.start(func() {
		data, err := options.prepare(ctx, in, exported)
		record := prepared{newData: data, ID: in.Recovery.ID, Instruction: in.Sequence, At: time.Now()}
		if err != nil {
			record.newData, record.Refusal = newData{}, errors.Join(err, options.discardPrepared()).Error()
		}
		if ctx.Err() != nil {
			return
		}
		if unsaved := writeJSON(options.preparedPath(), record); unsaved != nil {
			a.recovering.failure.Store(new(cmp.Or(err, unsaved)))
		}
	})
	return runner.ErrPending
}

func (p *prepared) refusal() error {
	if p.Refusal == "" {
		return nil
	}
	return errors.New(p.Refusal)
}

// prepare stages the data from the instruction's snapshot, or else from the exported point.
func (o Options) prepare(ctx context.Context, in *v1.Instruction, exported *task.Exported) (newData, error) {
	r := newRecovery(o, Recovery{})
	defer r.close()
	r.scratch = preparedDir
	if err := cmp.Or(r.discardPrepared(), r.readNode()); err != nil {
		return newData{}, err
	}
	order, opened := in.Recovery, &restore.Opened{}
	from, served := "the snapshot "+order.Snapshot+" on "+o.Node, max(r.highestRevision(), order.HighestRevision)
	var err error
	switch {
	case exported == nil:
		opened.ClusterID, opened.Time, _ = snapshot.ParseName(filepath.Base(order.Snapshot))
		opened.Database, err = r.openOwn(databaseRequest{Snapshot: order.Snapshot}, r.scratchDir())
	case exported.Error != "":
		err = errors.New(exported.Error)
	default:
		from, served = "the backups in "+cmp.Or(r.journal.BackupLocation, "the plan's bucket"), max(served, exported.HighestRevision)
		opened.ClusterID, opened.Time = exported.ClusterID, exported.Time
		opened.Database, err = source.Open(o.spoolPath(order.ID)+".db", r.scratchDir())
	}
	if err != nil {
		return newData{}, err
	}
	if r.Database = opened; opened.Corrupt {
		return newData{}, fmt.Errorf("%w; choose an earlier point", restore.ErrCorruptAlarm)
	}
	if err := r.fitToDatabase(); err != nil {
		return newData{}, err
	}
	data, err := r.stageAlone(ctx, survey.Survey{ClusterID: order.Replaces}, from, served)
	data.Report.Replaced = append(data.Report.Replaced, order.Replaces)
	data.Report.HighestRevision = max(data.Report.HighestRevision, order.HighestRevision)
	return data, err
}

// Recover answers only if the recovery is given up. Otherwise the API goes back in time, and the instruction with it.
func (d driver) Recover(ctx context.Context, in *v1.Instruction) error {
	a := d.agent
	data := a.loadPrepared()
	switch {
	case a.recovering.busy.Load():
		return runner.ErrPending
	case data == nil:
		return errPreparedIsGone
	case data.Refusal != "":
		return data.refusal()
	}
	a.Log.Info("replacing the cluster", "sequence", in.Sequence, "cluster", in.Recovery.Replaces, "newCluster", data.Report.ClusterID)
	if err := a.saveRestoreNote(&restoreNote{newData: data.newData, Task: data.ID, OrderedAt: time.Now()}); err != nil {
		return err
	}
	a.resumeRecovery(ctx)
	return runner.ErrPending
}

// resumeRecovery goes on with the task Recover in the background. It needs only the node's files.
func (a *agent) resumeRecovery(ctx context.Context) {
	options := a.Options
	a.recovering.start(func() {
		r := newRecovery(options, Recovery{})
		defer r.close()
		r.scratch = preparedDir
		err := r.carryOutOrder(ctx)
		if r.note != nil && r.note.Done {
			err = r.discardPrepared()
		}
		if err != nil && ctx.Err() == nil {
			r.Log.Error(err, "the recovery has not finished")
		}
	})
}

func (r *recovery) carryOutOrder(ctx context.Context) error {
	if err := r.takeOver(ctx); err != nil {
		return err
	}
	// The agent and the standby may both have begun.
	if r.unfinished == nil || r.unfinished.Task == "" {
		return nil
	}
	if r.note = r.unfinished; r.isInstalled(r.note) {
		return r.startCluster(ctx)
	}
	data := r.loadPrepared()
	giveUp := func(cause error) error {
		data.Refusal = cause.Error()
		return r.undoAfter(ctx, errors.Join(cause, writeJSON(r.preparedPath(), data)))
	}
	switch {
	case data == nil:
		return r.undoAfter(ctx, errPreparedIsGone)
	case data.Refusal != "":
		return r.undoAfter(ctx, data.refusal())
	case restore.Origin(r.stagingDir()) != r.note.Token:
		return giveUp(errPreparedIsGone)
	}

	found := r.look(ctx)
	// A node that an interrupted run has stopped may have been recovered since, so it must answer again.
	switch unfenced := found.CheckFenced(nil); {
	case r.hasHeardOfSuccessor():
		return errors.New("another recovery has replaced the cluster; waiting to be fenced")
	case unfenced != nil && unfenced.NeedsSilent && len(r.note.Told) > 0:
		// They may have stopped already, and nobody else would start them again.
		return fmt.Errorf("waiting for the agents of %s", strings.Join(unfenced.Silent, ", "))
	case slices.ContainsFunc(found.Nodes, func(n survey.Node) bool { return n.Foreign }):
		return giveUp(errors.New("a member's node is now in another cluster"))
	case time.Since(r.note.OrderedAt).Abs() > orderLasts:
		return giveUp(fmt.Errorf("the node could not carry the order out within %s, and the cluster may have gone on since", orderLasts))
	}
	err := r.replaceWithPrepared(ctx, found)
	if err == nil || ctx.Err() != nil || r.isInstalled(r.note) {
		return err
	}
	return giveUp(err)
}

func (r *recovery) replaceWithPrepared(ctx context.Context, found survey.Survey) error {
	if err := cmp.Or(ctx.Err(), found.CheckAlone(), r.checkFenced(found)); err != nil {
		return err
	}
	if err := r.stopCluster(ctx, &found); err != nil {
		return err
	}
	if err := r.checkFenced(found); err != nil {
		return err
	}
	// Clients have written until the stop.
	if revision, _, err := source.Applied(r.DataDir); err == nil {
		r.note.Report.HighestRevision = max(r.note.Report.HighestRevision, revision)
	}
	return r.switchOver(ctx, r.note.newData, found)
}

// checkFenced returns an error if the voting members that the agent cannot stop could form a quorum.
func (r *recovery) checkFenced(found survey.Survey) error {
	switch unfenced := found.CheckFenced(r.stoppedNames()); {
	case unfenced == nil:
		return nil
	case unfenced.NeedsSilent:
		return fmt.Errorf("this node cannot stop %s, which could form a quorum; let it reach their agents' port %d", strings.Join(append(unfenced.Silent, unfenced.Running...), ", "), r.PeerPort)
	default:
		return unfenced
	}
}

// expirePrepared deletes the data that no recovery will use any more: data that was withdrawn, refused or left
// waiting, and exported points that no open instruction names.
func (a *agent) expirePrepared(in *v1.Instruction) {
	if note, err := a.loadRestoreNote(); a.recovering.busy.Load() || note != nil || err != nil {
		return
	}
	open := ""
	if in != nil && in.Recovery != nil && in.Sequence > a.journal.Sequence && (in.Task == v1.TaskPrepare || in.Task == v1.TaskRecover) {
		open = in.Recovery.ID
	}
	errs := []error{a.clearSending()}
	data := a.loadPrepared()
	isWaiting := data != nil && data.Refusal == "" && a.journal.Sequence == data.Instruction && a.journal.Outcome == v1.OutcomeDone &&
		time.Since(data.At) < preparedFor && (in == nil || in.Task != v1.TaskNone)
	// A standby does not know the instruction.
	isWanted := isWaiting || (data != nil && (data.ID == open || (a.link == nil && time.Since(data.At) < preparedFor)))
	if _, err := os.Stat(filepath.Dir(a.preparedPath())); err == nil && !isWanted {
		errs = append(errs, a.discardPrepared())
	}

	spooled, _ := filepath.Glob(filepath.Join(filepath.Dir(a.spoolPath("")), "*recovery-*")) // the pattern is valid
	for _, path := range spooled {
		isOf := func(id string) bool { return strings.Contains(filepath.Base(path), "recovery-"+id+".") }
		if !isOf(open) && ((data != nil && isOf(data.ID) && a.journal.Sequence >= data.Instruction) || a.hasReadSpecSince(modifiedAt(path))) {
			errs = append(errs, os.RemoveAll(path))
		}
	}
	if err := errors.Join(errs...); err != nil {
		a.Log.Error(err, "cannot delete the data of a recovery that is over")
	}
}

// hasReadSpecSince reports whether the tick's spec is newer than a moment. A Job may begin before the agent has read
// the Job's instruction.
func (a *agent) hasReadSpecSince(moment time.Time) bool {
	if a.link == nil {
		return false
	}
	syncedAt := a.link.syncedAt.Load()
	return syncedAt != nil && syncedAt.Sub(moment) > specLagsBy
}
