package agent

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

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

func (a *agent) status(seen *view) v1.EtcdMemberStatus {
	known := a.journal.Member
	status := v1.EtcdMemberStatus{
		State: v1.StateStopped, Incarnation: a.journal.Incarnation, ClusterID: known.ClusterID, MemberID: known.Peer.ID,
		Config: a.configOf(seen.etcd), Data: a.dataState(seen), DataVersion: a.last.dataVersion,
		DataRevision: a.dataRevision(seen), BeforeRestore: a.journal.BeforeRestore,
		Sequence: a.journal.Sequence, Outcome: a.journal.Outcome, Detail: a.journal.Detail,
		Restarting:          a.journal.Step != nil || a.isRetiring() || a.isChanging(manifest.Etcd) || a.isChanging(manifest.APIServer),
		Joining:             a.joiner.mayStall(),
		Address:             a.address(seen),
		CertificateNotAfter: a.firstExpiry(), Manifest: a.manifestStatus(seen), APIServer: a.apiServerStatus(seen),
	}
	if known.Retiring != "" {
		// Its retirement needs nothing more from the planner.
		status.ClusterID, status.MemberID = "", ""
	}
	if fault := a.fault(seen); fault != nil {
		status.Error = logs.PlainText(fault.Error())
	}

	switch {
	case seen.dataInUse || seen.etcdAnswers():
		status.State = v1.StateRunning
	case known.Retiring != "":
	case seen.etcd == nil && len(seen.faults) == 0:
		status.State = v1.StateAbsent
	}
	if step := a.journal.Step; step == nil || step.Program != manifest.Etcd || seen.etcdRun.pod != step.OldPod {
		status.Exits = int32(seen.etcdRun.restarts)
		if !seen.etcdAnswers() {
			status.LastExit = a.lastExit(seen)
			status.CrashLooping = status.LastExit != "" && seen.etcdRun.restarts >= crashLoopAfter
		}
	}
	return status
}

// dataState is empty when it is not known. Lost and None can get a member removed, so a
// host that the agent does not understand has neither.
func (a *agent) dataState(seen *view) v1.DataState {
	known := a.journal.Member
	switch {
	case seen.hasData && (!known.HadData || !a.startedOver(seen)):
		return v1.DataPresent
	case len(seen.faults) > 0 || known.Unexplained:
		return ""
	case known.HadData:
		return v1.DataLost
	default:
		return v1.DataNone
	}
}

// startedOver finds a loss that the kubelet has covered up. On an empty directory etcd writes a
// new log and database under its old ID, and dies when the leader names an entry that it once had.
// A database with keys is not that one: its disk was mounted after that run.
func (a *agent) startedOver(seen *view) bool {
	return !seen.dataInUse && !seen.etcdAnswers() && a.storedRevision(seen) == 0 &&
		strings.Contains(seen.etcdRun.lastWords(), "is out of range [lastIndex(0)]")
}

// dataRevision is 0 while etcd answers, so that client traffic changes no status.
func (a *agent) dataRevision(seen *view) int64 {
	known, answered := a.journal.Member, a.last.answered
	switch {
	case seen.etcdAnswers() || known.Peer.ID == "" || known.Retiring != "":
		return 0
	case answered.ClusterID == known.ClusterID && answered.MemberID == known.Peer.ID:
		return max(answered.Revision, a.storedRevision(seen))
	default:
		return a.storedRevision(seen)
	}
}

// storedRevision is that of a database, as it was when it last changed.
type storedRevision struct {
	database os.FileInfo
	revision int64
}

// storedRevision keeps what it has read while an etcd that does not answer has the database open.
func (a *agent) storedRevision(seen *view) int64 {
	stored := &a.last.stored
	info, err := os.Stat(datadir.Database(a.DataDir))
	if err != nil || !seen.hasData || !os.SameFile(info, stored.database) {
		*stored = storedRevision{}
	}
	if err == nil && seen.hasData && !seen.dataInUse && (stored.database == nil || !info.ModTime().Equal(stored.database.ModTime())) {
		stored.database = info
		if stored.revision, err = source.Revision(datadir.Database(a.DataDir)); err != nil {
			a.Log.Error(err, "cannot read the revision of the stopped etcd's database")
		}
	}
	return stored.revision
}

func (a *agent) lastExit(seen *view) string {
	if a.last.exitOfPod != seen.etcdRun.pod {
		a.last.exit, a.last.exitOfPod = "", seen.etcdRun.pod
	}
	if !seen.dataInUse {
		a.last.exit = cmp.Or(seen.etcdRun.lastWords(), a.last.exit)
	}
	return a.last.exit
}

// fault is the first reason not to restart anything on this host.
func (a *agent) fault(seen *view) error {
	known := a.journal.Member
	faults := slices.Clone(seen.faults)
	switch {
	case seen.etcd == nil && known.Unexplained:
		faults = append(faults, fmt.Errorf("an etcd has run here, but no manifest in %s runs one", a.ManifestsDir))
	case seen.etcd == nil && seen.hasData && known.Retiring == "":
		faults = append(faults, fmt.Errorf("%s holds data, but no manifest in %s runs etcd", a.DataDir, a.ManifestsDir))
	case seen.etcd != nil && seen.etcd.Flags["force-new-cluster"] == "true":
		faults = append(faults, fmt.Errorf("%s has --force-new-cluster, with which its next start would drop its peers", seen.etcd.File))
	case seen.etcd != nil && seen.etcdServes() && !seen.hasData:
		faults = append(faults, fmt.Errorf("etcd serves, but %s holds no data", a.DataDir))
	case seen.etcd != nil && seen.etcdServes() && seen.etcdRun.pod == "" && a.journal.Step == nil && !a.isChanging(manifest.Etcd):
		faults = append(faults, fmt.Errorf("etcd serves, but %s has no log of the pod in %s; set the agent's --pod-logs-dir, or under Docker use the log driver json-file",
			a.PodLogsDir, seen.etcd.File))
	case seen.etcdServes() && seen.dataInUse && a.journal.Step == nil:
		faults = append(faults, seen.etcdRun.unreachable())
	}
	return cmp.Or(append(faults,
		fsutil.NeedRoom(a.StateDir, roomForManifests), fsutil.NeedRoom(a.ManifestsDir, roomForManifests), fsutil.NeedRoom(a.DataDir, fsutil.RoomForEtcd))...)
}

func (a *agent) manifestStatus(seen *view) *v1.ManifestStatus {
	known, etcd := a.journal.Member, seen.etcd
	if etcd == nil {
		if known.Peer.ID == "" {
			return nil
		}
		// The member is still this host's, whatever has become of its manifest.
		return &v1.ManifestStatus{File: etcdFile, PeerURL: known.Peer.PeerURL, ClientURL: seen.clientURL}
	}

	status := &v1.ManifestStatus{
		File: etcd.File, ClientURL: seen.clientURL, Image: etcd.Container.Image, Flags: manifest.Settable(etcd.Flags), HealthURL: etcd.HealthURL(),
		PeerURL:  cmp.Or(known.Peer.PeerURL, etcd.FirstURL("initial-advertise-peer-urls"), manifest.DefaultURL(a.Address, manifest.PeerPort)),
		CanFound: etcd.Flags["initial-cluster-state"] != "existing", Changing: a.isChanging(manifest.Etcd),
	}
	status.AdoptedFlags = status.Flags
	if !etcd.isLegacy() {
		status.AdoptedFlags, _ = etcdflags.Overlay(status.Flags, known.Declaration.Displaced, nil, a.versionOf(etcd).Minor)
		status.SetAside = a.setAside()
	}
	return status
}
