package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// A node whose cluster was replaced becomes a node with no member, to which the planner adds a learner. That needs
// the agent, which a kubelet starts only once it has an API server, and kubeadm points the kubelet at the node's own.
// So the node first starts its API server afresh, on the new cluster's members.

// rejoinFile holds the ID of the cluster that the node's API server uses, from the fence until the node has a voter.
// It lies among the manifests, so that `kubeadm reset` removes it.
const rejoinFile = ".etcdplan-rejoining"

// rejoinedCluster returns the cluster in rejoinFile, or "".
func (o Options) rejoinedCluster() string {
	content, _ := os.ReadFile(o.manifestPath(rejoinFile)) // the file is written atomically
	return strings.TrimSpace(string(content))
}

// followStop goes on with whatever a stop has begun. It returns why the node is still stopped, or nil.
func (a *agent) followStop(ctx context.Context) error {
	note, err := a.loadStopNote()
	if note == nil {
		return err
	}
	a.snapshots.Cancel()
	a.closeRelay()
	a.progress, a.changes = progress{}, map[string]*change{}
	if note.Starting {
		return a.finishStart(ctx, note)
	}
	data := a.dataCluster()
	hasOtherData := data != "" && note.ClusterID != "" && data != note.ClusterID
	if etcd := a.readManifests().etcd; hasOtherData && etcd != nil && etcd.Container.Image != manifest.NoImage {
		a.Log.Info("another tool has started a member of another cluster, so the stop is over", "cluster", data)
		return fsutil.RemoveDurably(a.manifestPath(stopFile))
	}

	// Another tool may have put a manifest back.
	if note, err = a.beginStop(directory{}); err != nil {
		return err
	}
	if err := cmp.Or(a.saveStopNote(note), a.finishStop(ctx, note)); err != nil {
		return err
	}
	switch {
	case note.isForRenewal():
		// The command was interrupted, or it would hold this tick off.
		return a.undoStop(ctx, note)
	case note.Replaced == nil || hasOtherData:
		return fmt.Errorf("a recovery on %s has stopped etcd and the API server; if it was interrupted, run it again", note.By)
	case note.Replaced.ClusterID == data:
		// A peer has run another restore, and then this node's restore after all.
		if err := a.saveEpoch(note.Replaced); err != nil {
			return err
		}
		return a.undoStop(ctx, note)
	case note.Replaced.awaitsRestoreAt(a.ownAddress()):
		return errors.New("a restore has replaced the cluster, and lists this node as a member; run the same restore on this node")
	}
	if err := a.leaveCluster(note); err != nil {
		return err
	}
	return a.startOnNewCluster(ctx, note)
}

// leaveCluster sets the member's data aside, and starts a new journal. The new incarnation makes the agent reject
// the old cluster's instructions.
func (a *agent) leaveCluster(note *stopNote) error {
	if err := a.moveDataTo(filepath.Join(a.DataDir, "before-restore-"+time.Now().UTC().Format("20060102T150405.000Z"))); err != nil {
		return err
	}
	old := a.journal
	if old.FencedAt.Equal(note.StoppedAt) {
		return nil
	}
	if old.Step != nil {
		a.end(old.Step)
	}
	next := &journal{
		Format: journalFormat, Incarnation: rand.Text(), Managed: true, BackupLocation: old.BackupLocation, OwnDisk: old.OwnDisk,
		Sequence: old.Sequence, FencedAt: note.StoppedAt, Former: old.Former, path: old.path,
		Space: space{NoCure: old.Space.NoCure, RaisedQuota: old.Space.RaisedQuota},
	}
	if etcd := note.pod(manifest.Etcd); etcd != nil && !etcd.isLegacy() {
		content, err := unpinned(etcd, manifest.Etcd)
		if err != nil {
			return err
		}
		next.Former = &manifestFile{File: etcd.File, Content: content, Declaration: old.Member.Declaration}
	}
	if err := next.save(); err != nil {
		return err
	}
	a.journal, a.last, a.joiner = next, lastObserved{}, joiner{}
	return nil
}

// startOnNewCluster starts the API server once a voter of the new cluster answers. Any sooner, it would crash, and
// then wait out a back-off.
func (a *agent) startOnNewCluster(ctx context.Context, note *stopNote) error {
	replaced := note.Replaced
	if a.rejoinedCluster() != replaced.ClusterID {
		if err := fsutil.WriteAtomically(a.manifestPath(rejoinFile), []byte(replaced.ClusterID+"\n"), private); err != nil {
			return err
		}
	}
	if err := errors.Join(a.saveEpoch(replaced), a.changeRoster(func(known *roster) { known.ClusterID, known.Members = replaced.ClusterID, nil })); err != nil {
		return err
	}
	server := note.pod(manifest.APIServer)
	if server == nil {
		return a.startNode(ctx, nil, nil)
	}
	if err := a.connect(); err != nil {
		return fmt.Errorf("the agent has no client certificate for etcd: %w", err)
	}
	voters := a.votersOf(ctx, replaced)
	if len(voters) == 0 {
		return fmt.Errorf("the cluster %s has replaced this node's cluster, and the API server waits until a voting member of it answers", replaced.ClusterID)
	}

	content, endpoint := server.Content, server.Flags[etcdServersFlag]
	var err error
	if len(a.acceptedAs(ctx, voters, endpoint)) == 0 {
		content, err = withEndpoints(server, voters)
	} else if !listens(endpoint) {
		return fmt.Errorf("the cluster %s has replaced this node's cluster, and the API server waits for the relay at %s", replaced.ClusterID, endpoint)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", server.File, err)
	}
	a.noteAPIServerOutage()
	return a.startNode(ctx, nil, content)
}

// votersOf returns the client URLs of the members that confirm a quorum of the epoch's cluster. An address alone
// proves nothing, since a member of the old cluster may still run there.
func (a *agent) votersOf(ctx context.Context, e *epoch) (voters []string) {
	var listed []string
	for _, member := range e.Members {
		if member.ClientURL != "" && !member.Learner {
			listed = append(listed, member.ClientURL)
		}
	}
	for clientURL, answer := range a.etcd.Observe(ctx, listed) {
		if answer.HasQuorum && !answer.Learner && answer.ClusterID == e.ClusterID {
			voters = append(voters, clientURL)
		}
	}
	slices.Sort(voters)
	return voters
}

// endRejoin removes rejoinFile once the node has a voter.
func (a *agent) endRejoin(observed *observation) {
	if observed.etcd != nil && observed.etcdStatus.HasQuorum && !observed.etcdStatus.Learner && a.rejoinedCluster() != "" {
		observed.addFault(fsutil.RemoveDurably(a.manifestPath(rejoinFile)))
	}
}

// stoppedStatus is the status of a node on which a recovery or a restore keeps the agent from acting.
func (a *agent) stoppedStatus(why error) v1.EtcdMemberStatus {
	return v1.EtcdMemberStatus{
		State: v1.StateStopped, Incarnation: a.journal.Incarnation, Sequence: a.journal.Sequence, Outcome: a.journal.Outcome, Detail: a.journal.Detail,
		ClusterID: a.journal.Member.ClusterID, MemberID: a.journal.Member.Peer.ID, Restarting: true, Error: logs.PlainText(why.Error()),
		Snapshots: a.snapshots.List(a.snapshotsDir()), SnapshotAnswer: a.journal.Snapshots.Answer, Recovered: a.recoveryReport(),
	}
}
