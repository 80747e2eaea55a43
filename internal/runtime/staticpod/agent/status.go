package agent

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// crashLoopAfter is the number of restarts at which the kubelet's back-off has begun.
const crashLoopAfter = 2

func (a *agent) status(observed *observation) v1.EtcdMemberStatus {
	known := a.journal.Member
	status := v1.EtcdMemberStatus{
		State: v1.StateStopped, Incarnation: a.journal.Incarnation, ClusterID: known.ClusterID, MemberID: known.Peer.ID,
		Config: a.configOf(observed.etcd), Data: a.dataState(observed), DataVersion: a.last.dataVersion,
		DataRevision: a.dataRevision(observed), BeforeRestore: a.journal.BeforeRestore, Prepared: a.preparedStatus(),
		Sequence: a.journal.Sequence, Outcome: a.journal.Outcome, Detail: a.journal.Detail,
		Restarting:          a.journal.Step != nil || a.isDecommissioning() || a.isChanging(manifest.Etcd) || a.isChanging(manifest.APIServer),
		Joining:             a.joiner.mayStall(),
		Address:             a.address(observed),
		CertificateNotAfter: a.firstExpiry(), Manifest: a.manifestStatus(observed), APIServer: a.apiServerStatus(observed),
	}
	if known.Decommissioning != "" {
		// The decommission needs nothing more from the planner.
		status.ClusterID, status.MemberID = "", ""
	}
	if fault := a.fault(observed); fault != nil {
		status.Error = logs.PlainText(fault.Error())
	}

	switch {
	case observed.dataInUse || observed.etcdAnswers():
		status.State = v1.StateRunning
	case known.Decommissioning != "":
	case observed.etcd == nil && len(observed.faults) == 0:
		status.State = v1.StateAbsent
	}
	if step := a.journal.Step; step == nil || step.Program != manifest.Etcd || observed.etcdRun.pod != step.OldPod {
		status.Exits = int32(observed.etcdRun.restarts)
		if !observed.etcdAnswers() {
			status.LastExit = a.lastExit(observed)
			status.CrashLooping = status.LastExit != "" && observed.etcdRun.restarts >= crashLoopAfter
		}
	}
	return status
}

// dataState returns the state of the member's data, or "" if it is not known. Lost and None can get a member
// removed, so the agent reports neither for a host that it does not understand.
func (a *agent) dataState(observed *observation) v1.DataState {
	known := a.journal.Member
	switch {
	case observed.hasData && (!known.HadData || !a.restartedEmpty(observed)):
		return v1.DataPresent
	case len(observed.faults) > 0 || known.Unexplained:
		return ""
	case known.HadData:
		return v1.DataLost
	default:
		return v1.DataNone
	}
}

// restartedEmpty detects lost data that the kubelet has hidden by restarting etcd. On an empty directory, etcd
// writes a new log and database under its old ID, and dies when the leader names an entry that the member once
// had. A database with keys is not such a new database: its disk was mounted after that run.
func (a *agent) restartedEmpty(observed *observation) bool {
	return !observed.dataInUse && !observed.etcdAnswers() && a.storedRevision(observed) == 0 &&
		logs.LogIsEmpty(observed.etcdRun.terminationMessage())
}

// dataRevision returns the last known etcd revision of a member that does not answer. It is 0 while etcd
// answers, so that client traffic changes no status.
func (a *agent) dataRevision(observed *observation) int64 {
	known, answered := a.journal.Member, a.last.answered
	switch {
	case observed.etcdAnswers() || known.Peer.ID == "" || known.Decommissioning != "":
		return 0
	case answered.ClusterID == known.ClusterID && answered.MemberID == known.Peer.ID:
		return max(answered.Revision, a.storedRevision(observed))
	default:
		return a.storedRevision(observed)
	}
}

// storedRevision caches the etcd revision in a database file, until the file changes.
type storedRevision struct {
	database os.FileInfo
	revision int64
}

// storedRevision returns the etcd revision in the member's database. While an etcd that does not answer has
// the database open, it returns the last value that it read.
func (a *agent) storedRevision(observed *observation) int64 {
	stored := &a.last.stored
	info, err := os.Stat(datadir.Database(a.DataDir))
	if err != nil || !observed.hasData || !os.SameFile(info, stored.database) {
		*stored = storedRevision{}
	}
	if err == nil && observed.hasData && !observed.dataInUse && (stored.database == nil || !info.ModTime().Equal(stored.database.ModTime())) {
		stored.database = info
		if stored.revision, err = source.Revision(datadir.Database(a.DataDir)); err != nil {
			a.Log.Error(err, "cannot read the revision of the stopped etcd's database")
		}
	}
	return stored.revision
}

func (a *agent) lastExit(observed *observation) string {
	if a.last.exitOfPod != observed.etcdRun.pod {
		a.last.exit, a.last.exitOfPod = "", observed.etcdRun.pod
	}
	if !observed.dataInUse {
		a.last.exit = cmp.Or(observed.etcdRun.terminationMessage(), a.last.exit)
	}
	return a.last.exit
}

// fault returns the first reason not to restart anything on this host.
func (a *agent) fault(observed *observation) error {
	known := a.journal.Member
	faults := slices.Clone(observed.faults)
	switch {
	case observed.etcd == nil && known.Unexplained:
		faults = append(faults, fmt.Errorf("an etcd has run here, but no manifest in %s runs one", a.ManifestsDir))
	case observed.etcd == nil && observed.hasData && known.Decommissioning == "":
		faults = append(faults, fmt.Errorf("%s holds data, but no manifest in %s runs etcd", a.DataDir, a.ManifestsDir))
	case observed.etcd != nil && observed.etcd.Flags["force-new-cluster"] == "true":
		faults = append(faults, forcesNewCluster(observed.etcd))
	case observed.etcd != nil && observed.etcdServes() && !observed.hasData:
		faults = append(faults, fmt.Errorf("etcd serves, but %s holds no data", a.DataDir))
	case observed.etcd != nil && observed.etcdServes() && observed.etcdRun.pod == "" && a.journal.Step == nil && !a.isChanging(manifest.Etcd):
		faults = append(faults, fmt.Errorf("etcd serves, but %s has no log of the pod in %s; set the agent's --pod-logs-dir, or under Docker use the log driver json-file",
			a.PodLogsDir, observed.etcd.File))
	case observed.etcdServes() && observed.dataInUse && a.journal.Step == nil:
		faults = append(faults, observed.etcdRun.unreachable())
	}
	return cmp.Or(append(faults,
		fsutil.NeedRoom(a.StateDir, roomForManifests), fsutil.NeedRoom(a.ManifestsDir, roomForManifests), fsutil.NeedRoom(a.DataDir, fsutil.RoomForEtcd))...)
}

func (a *agent) manifestStatus(observed *observation) *v1.ManifestStatus {
	known, etcd := a.journal.Member, observed.etcd
	if etcd == nil {
		if known.Peer.ID == "" {
			return nil
		}
		// The member still belongs to this host, even though its manifest is gone.
		return &v1.ManifestStatus{File: etcdFile, PeerURL: known.Peer.PeerURL, ClientURL: observed.clientURL}
	}

	status := &v1.ManifestStatus{
		File: etcd.File, ClientURL: observed.clientURL, Image: etcd.Container.Image, Flags: manifest.Settable(etcd.Flags), HealthURL: etcd.HealthURL(),
		PeerURL:  cmp.Or(known.Peer.PeerURL, etcd.FirstURL("initial-advertise-peer-urls"), manifest.DefaultURL(a.Address, manifest.PeerPort)),
		CanFound: etcd.CanBootstrap(), InitialMembers: int32(etcd.InitialMembers()), Changing: a.isChanging(manifest.Etcd),
	}
	status.AdoptedFlags = status.Flags
	if !etcd.isLegacy() {
		status.AdoptedFlags, _ = etcdflags.Overlay(status.Flags, known.Declaration.Displaced, nil, a.versionOf(etcd).Minor)
		status.SetAside = a.legacyBackup()
	}
	return status
}
