package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// Recover, Restore and the task Recover all replace a cluster in these stages:
//
//  1. stage builds the new data beside the old data.
//  2. stopCluster stops etcd and the API server on every node that can be reached. For a member's log, it comes first.
//  3. switchOver sets the old data aside, and renames the new data into place.
//  4. startCluster records the epoch, tells the other nodes, and starts etcd and the API server.
//
// The rename is the point of no return. A run that fails before it is undone, and a run that is interrupted before
// it begins again. After it, the next run only starts the cluster.

// recovery is one run of those stages.
type recovery struct {
	*agent
	Recovery
	Recovered
	// unlock is nil until the run has taken the node over.
	unlock func()
	// scratch names the directory for the new data.
	scratch string
	// manifests holds the manifests of etcd and the API server, wherever they were found.
	manifests directory
	// earlier is the note that the run has found, or nil. unfinished is the same note if its run was interrupted.
	earlier, unfinished *restoreNote
	// note is nil until the run may have stopped something.
	note *restoreNote
	// heard are the epochs of the other nodes. stopFaults says why a node has not stopped, by address.
	heard      []*epoch
	stopFaults map[string]string

	// stored is what the control plane has stored about itself in the database.
	stored kubeadm.Stored
	// fromOwnData means that the source is the host's own database, which the restore moves to a backup directory.
	fromOwnData bool
	// backedUp has the highest revision in the source, by cluster ID.
	backedUp map[string]int64
}

func newRecovery(options Options, wanted Recovery) *recovery {
	if wanted.Progress == nil {
		wanted.Progress = func(phase string) { options.Log.Info("recovering", "phase", phase) }
	}
	return &recovery{agent: newAgent(options, nil), Recovery: wanted, scratch: restoringDir, stopFaults: map[string]string{}}
}

// newData describes the data of a new cluster.
type newData struct {
	Token string `json:"token"`
	// Sequence is the restored etcd revision. Every step writes to etcd, so no restored EtcdJournal has a sequence
	// this high.
	Sequence int64 `json:"sequence"`
	// Report lacks the epoch's number and time.
	Report   v1.RecoveryReport `json:"report,omitzero"`
	Founders []v1.Peer         `json:"founders,omitempty"`
	// DataTime is when the replaced cluster had this data, if the source records it.
	DataTime *metav1.Time `json:"dataTime,omitempty"`
}

// Outcome says what has become of the cluster and its nodes.
type Outcome struct {
	Report v1.RecoveryReport
	// Rejoining names the other nodes that have stopped, and Missed those that did not answer or did not stop.
	// Neither has the nodes that wait for their own restore.
	Rejoining, Missed []string
}

func (r *recovery) stagingDir() string { return filepath.Join(r.scratchDir(), "data") }

// describe returns the description of r.Database, restored as r.Member.
func (r *recovery) describe(found survey.Survey, source string) newData {
	var members []v1.Peer
	for _, n := range found.Nodes {
		members = append(members, n.Member)
	}
	db := r.Database
	data := newData{Token: r.Member.Token, Sequence: r.Member.Revision(db.Database), Founders: r.founders(members), Report: v1.RecoveryReport{
		ClusterID: r.Member.ClusterID(), Replaced: r.backedUpClusters(), Source: source, Revision: db.Revision,
		HighestRevision: max(db.Revision, r.backedUp[cmp.Or(found.ClusterID, db.ClusterID)]),
	}}
	if !db.Time.IsZero() {
		data.DataTime = new(metav1.NewTime(db.Time.Truncate(time.Second)))
	}
	return data
}

// stage builds r.Member's data from r.Database, in the staging directory.
func (r *recovery) stage(ctx context.Context, found survey.Survey, source string) (newData, error) {
	r.Progress("Preparing the new data")
	data := r.describe(found, source)
	// A manifest that cannot be edited must not show only after the point of no return.
	if _, _, err := r.startingManifests(data.Token, data.Founders); err != nil {
		return data, err
	}
	if err := cmp.Or(os.RemoveAll(r.stagingDir()), os.MkdirAll(r.stagingDir(), 0o700)); err != nil {
		return data, err
	}
	_, err := restore.Interruptible(ctx, func() (any, error) {
		return nil, restore.Stage(r.stagingDir(), r.Database.Database, r.Member, r.Member.Token)
	})
	return data, err
}

// begin makes the run's note. The note takes over the nodes that an interrupted run has told to stop. They no longer
// count as stopped, since a person may have started or recovered them meanwhile.
func (r *recovery) begin(note restoreNote) {
	r.note, note.Earlier, note.Previous = &note, r.earlier.served(), r.earlier
	if fence := r.replacedBy(); fence != nil {
		note.Despite = fence.ClusterID
	}
	if interrupted := r.unfinished; interrupted != nil && !r.isInstalled(interrupted) {
		note.Previous, note.Told, note.Despite, note.Manifests = interrupted.Previous, interrupted.Told, interrupted.Despite, interrupted.Manifests
	}
}

// stoppedNames names the members that are known to be off, or that this run has stopped.
func (r *recovery) stoppedNames() []string {
	if r.note != nil {
		return slices.Concat(r.Stopped, r.note.Stopped)
	}
	return r.Stopped
}

// stopCluster stops this node and every other node that it can reach. It marks the nodes that do not stop.
func (r *recovery) stopCluster(ctx context.Context, found *survey.Survey) error {
	// A founder that runs its own restore stops itself.
	others := slices.DeleteFunc(slices.Clone(found.Nodes[1:]), func(n survey.Node) bool { return !n.IsReached() || (n.Founder && n.Report.Recovering) })
	where := r.Member.Name
	for _, n := range others {
		r.note.Told, where = distinct(append(r.note.Told, node{Name: n.Name, Address: n.Address})), where+", "+n.Name
	}
	r.Progress("Stopping etcd and the API server on " + where)
	if err := r.saveRestoreNote(r.note); err != nil {
		return err
	}
	// This node's stop is recorded first, so a run that has no such record has stopped no node.
	own, err := r.recordStop(r.Node, r.manifests)
	if err != nil {
		return err
	}

	order := stopOrder{By: r.Node, Replaces: slices.Concat(found.ClusterIDs(), r.note.Report.Replaced), Starts: r.note.Report.ClusterID}
	errs := make([]error, len(others))
	var stopping sync.WaitGroup
	for i, n := range others {
		stopping.Go(func() { _, errs[i] = stopCall.Do(ctx, r.Client(), n.Address, order) })
	}
	err = r.finishStop(ctx, own)
	stopping.Wait()
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	for i, n := range others {
		if errs[i] != nil {
			r.stopFaults[n.Address] = errs[i].Error()
		} else if !slices.Contains(r.note.Stopped, n.Name) {
			r.note.Stopped = append(r.note.Stopped, n.Name)
		}
	}
	for i := range found.Nodes {
		found.Nodes[i].StopFault = r.stopFaults[found.Nodes[i].Address]
	}
	return r.saveRestoreNote(r.note)
}

// epochOf returns the epoch with which new data replaces the surveyed cluster.
func (r *recovery) epochOf(data newData, found survey.Survey) *epoch {
	report := data.Report
	report.Replaced, report.HighestRevision = slices.Concat(report.Replaced, found.ClusterIDs()), max(report.HighestRevision, found.HighestRevision())
	var others []node
	for _, n := range found.Nodes[1:] {
		if !n.Foreign {
			others = append(others, node{Name: n.Name, Address: n.Address})
		}
	}
	next := r.newEpoch(report, data.Founders, others, r.heard...)
	next.FirstRevision = data.Sequence
	next.presumeLost(found, append([]*epoch{r.loadEpoch()}, r.heard...)...)
	return next
}

// switchOver replaces the node's data with the staged data, and starts the new cluster.
func (r *recovery) switchOver(ctx context.Context, data newData, found survey.Survey) error {
	r.Progress("Moving the new data into place")
	note := r.note
	note.newData, note.Epoch, note.Aside = data, r.epochOf(data, found), ""
	if _, err := os.Lstat(restore.MemberDir(r.DataDir)); err == nil {
		note.Aside = filepath.Join(r.DataDir, "before-restore-"+time.Now().UTC().Format("20060102T150405.000Z"))
	}
	if err := cmp.Or(ctx.Err(), r.saveRestoreNote(note)); err != nil {
		return err
	}
	// The directory of a new disk belongs to root.
	if owner := r.Member.Owner; owner != nil && owner.User != 0 {
		if err := os.Chown(r.DataDir, owner.User, owner.Group); err != nil {
			return err
		}
	}
	if note.Aside != "" {
		if err := r.moveDataTo(note.Aside); err != nil {
			return err
		}
	}
	if err := restore.Install(r.stagingDir(), r.DataDir); err != nil {
		return err
	}
	for _, n := range found.Nodes[1:] {
		if n.Member.ID != "" && !n.Founder && !n.Foreign && !slices.Contains(note.Stopped, n.Name) {
			r.Missed = append(r.Missed, n.Name)
		}
	}
	return r.startCluster(ctx)
}

// startCluster starts the data that is in place.
func (r *recovery) startCluster(ctx context.Context) error {
	r.Progress("Starting etcd and the API server")
	note := r.note
	etcd, apiServer, err := r.startingManifests(note.Token, note.Epoch.Founders)
	if err != nil {
		return err
	}
	dir := r.restoreDir(note.Token)
	if err := errors.Join(os.MkdirAll(dir, 0o700), fsutil.Sync(filepath.Dir(dir)), fsutil.Sync(r.StateDir), r.saveEpoch(note.Epoch)); err != nil {
		return err
	}
	// The agent and the standby go on telling the nodes that this call misses.
	var telling sync.WaitGroup
	messenger := &agent{Options: r.Options, journal: r.journal}
	telling.Go(func() { messenger.announce(ctx, note.Epoch, note.Told) })
	err = r.startNode(ctx, etcd, apiServer)
	if telling.Wait(); err != nil {
		return err
	}

	r.Report, r.Aside = note.Epoch.RecoveryReport, note.Aside
	r.Rejoining = slices.DeleteFunc(slices.Clone(note.Stopped), func(name string) bool { return r.Member.Peers[name] != "" })
	note.Done, note.Previous = true, nil
	return r.saveRestoreNote(note)
}

// bringDataBack undoes a switch that has set the old data aside, and has not put the new data in its place.
func (r *recovery) bringDataBack() error {
	note := cmp.Or(r.note, r.unfinished)
	if note == nil || note.Aside == "" {
		return nil
	}
	_, noData := os.Lstat(restore.MemberDir(r.DataDir))
	_, neverVoted := os.Stat(r.restoreDir(note.Token))
	if noData == nil || neverVoted == nil {
		return nil
	}
	if err := os.Rename(note.Aside, restore.MemberDir(r.DataDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fsutil.Sync(r.DataDir)
}

// hasHeardOfSuccessor reports whether another node has said that a recovery has replaced this node's cluster.
func (r *recovery) hasHeardOfSuccessor() bool {
	own := r.ownCluster()
	return slices.ContainsFunc(r.heard, func(e *epoch) bool { return e.replaces(own) })
}

// undoAfter starts the old cluster's members again if a run has failed before its point of no return. It returns the
// failure, with what has become of the members.
func (r *recovery) undoAfter(ctx context.Context, failure error) error {
	note := r.note
	switch {
	case failure == nil || note == nil:
		return failure
	case !r.isInstalled(note) && (r.isOvertaken(note) || (note.Recovers && r.hasHeardOfSuccessor())):
		// The old members must stay stopped. The agent drops the note once the node is fenced.
		return failure
	case ctx.Err() != nil:
		return errors.New("interrupted while etcd and the API server are stopped; run the command again to finish")
	case r.isInstalled(note) || (r.isInstalled(note.Previous) && !note.Previous.Done):
		return fmt.Errorf("%w; etcd on this node stays stopped until you run the command again", failure)
	}
	r.Progress("Starting the stopped members again, with their old data")
	errs := make([]error, len(note.Told))
	var starting sync.WaitGroup
	for i, n := range note.Told {
		starting.Go(func() {
			if _, err := resumeCall.Do(ctx, r.Client(), n.Address, resumeOrder{By: r.Node}); err != nil && r.stopFaults[n.Address] == "" {
				errs[i] = fmt.Errorf("%s may still be stopped (%w); to start it, run 'etcdplan recover' there", n.Name, err)
			}
		})
	}
	err := r.bringDataBack()
	if err == nil && r.replacedBy() == nil {
		err = r.resumeNode(ctx, r.Node)
	}
	if starting.Wait(); err == nil {
		err = r.dropRestoreNote(note)
	}
	if err = errors.Join(append(errs, err)...); err != nil {
		return fmt.Errorf("%w; no data has changed, but %w", failure, err)
	}
	return fmt.Errorf("%w; no data has changed, and the members that were stopped have been started again", failure)
}
