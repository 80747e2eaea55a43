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
	"strings"
	"sync"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// surveyWithin limits an inspection's survey, in which an agent may hang on its disk.
const surveyWithin = 15 * time.Second

// IsControlPlane reports whether the machine has, or may have, the files of a control-plane node.
func (o Options) IsControlPlane() bool {
	return slices.ContainsFunc([]string{o.manifestPath(etcdFile), o.manifestPath(apiServerFile), o.manifestPath(stopFile), o.manifestPath(standbyName + ".yaml")},
		func(path string) bool {
			_, err := os.Stat(path)
			return !errors.Is(err, fs.ErrNotExist)
		})
}

// Inspect gathers the facts about a node. It changes nothing, needs no API server, and may run beside the agent. If DataDir or
// PKIDir is empty, it is the directory that etcd's manifest uses.
func Inspect(ctx context.Context, host Options) (inspection.Node, error) {
	a, err := host.asVisitor()
	if err != nil {
		return inspection.Node{}, err
	}
	defer a.close()
	doubts := a.findDirs()
	observed := &observation{directory: a.readManifestsOrStopped()}
	if i := slices.IndexFunc(observed.faults, func(err error) bool { return errors.Is(err, fs.ErrPermission) }); i >= 0 {
		return inspection.Node{}, observed.faults[i]
	}
	a.addStoppedManifests(observed)
	a.Node = cmp.Or(a.Node, a.guessName(observed.etcd))

	_, noKey := os.Stat(a.pkiPath("ca.key"))
	found := inspection.Node{
		Name: a.Node, At: time.Now(), Managed: a.isManaged(), HasCAKey: noKey == nil,
		ManifestsDir: a.ManifestsDir, DataDir: a.DataDir, RecoverFlags: a.flagsFor(a.Dirs()), QuotaFlags: a.flagsFor(a.QuotaDirs()),
		Hold: a.inspectHold(), Manifest: a.inspectManifest(observed), Certificates: a.inspectCertificates(observed), Disks: a.inspectDisks(),
	}
	a.inspectMember(ctx, observed, &found)
	a.applyDoubts(doubts, &found)
	if found.Etcd == nil {
		return found, ctx.Err()
	}
	others := slices.DeleteFunc(slices.Clone(found.Etcd.Members), func(m v1.Peer) bool { return m.ID == found.Etcd.MemberID })
	if !found.Healthy {
		found.Survey, others = a.survey(ctx, observed), nil
		for _, n := range found.Survey.Nodes[1:] {
			others = append(others, n.Member)
		}
	}
	found.Others = a.inspectOthers(ctx, others)
	return found, ctx.Err()
}

// flagsFor returns the flags that set these directories and the agents' port, apart from the defaults.
func (o Options) flagsFor(dirs []Dir) (flags []string) {
	for _, dir := range dirs {
		if *dir.Path != dir.Default {
			flags = append(flags, "--"+dir.Flag+"="+*dir.Path)
		}
	}
	if o.PeerPort != peer.DefaultPort {
		flags = append(flags, fmt.Sprint("--peer-port=", o.PeerPort))
	}
	return flags
}

// guessName returns the node's name. kubeadm names a member after its node, but the kubelet's logs decide.
func (a *agent) guessName(etcd *staticPod) string {
	hostName, _ := os.Hostname() // the name is then empty, and no log is found
	if etcd == nil {
		return cmp.Or(a.journal.Member.Peer.Name, strings.ToLower(hostName))
	}
	if asHost := (Options{Node: hostName, PodLogsDir: a.PodLogsDir}); len(asHost.podLogDirs(etcd.Pod)) > 0 {
		return strings.ToLower(hostName)
	}
	return cmp.Or(etcd.Flags["name"], hostName)
}

func (a *agent) inspectHold() (hold inspection.Hold) {
	stop, stopErr := a.loadStopNote()
	note, noteErr := a.loadRestoreNote()
	hold.Error, hold.Rejoining = textOf(cmp.Or(stopErr, noteErr)), a.rejoinedCluster() != ""
	if stop != nil {
		hold.Stopped, hold.By, hold.Starting = true, stop.By, stop.Starting
		if stop.Replaced != nil && stop.Replaced.ClusterID != a.dataCluster() {
			hold.ReplacedBy, hold.AwaitsRestore = stop.Replaced.ClusterID, stop.Replaced.awaitsRestoreAt(a.ownAddress())
		}
	}
	switch {
	case note == nil || note.Done || a.isOvertaken(note) || a.holdsNothing(note):
		if a.restartIsUnfinished() {
			hold.Command = renewalCommand
		}
	case note.Task != "":
		hold.Ordered = true
	case note.Recovers:
		hold.Command = "recover"
	default:
		hold.Command = "restore"
	}
	unlock, err := fsutil.TryLock(a.ManifestsDir, syscall.LOCK_SH)
	if hold.Locked = unlock == nil && err == nil; unlock != nil {
		unlock()
	}
	if step := a.journal.Step; step != nil && step.Program == manifest.Etcd {
		hold.RestartBegan = &step.BeganAt
	}
	return hold
}

func (a *agent) inspectManifest(observed *observation) (found inspection.Manifest) {
	for _, fault := range observed.faults {
		// findDirs reports that fault as a doubt.
		if !errors.As(fault, &otherDataDirError{}) {
			found.Faults = append(found.Faults, textOf(fault))
		}
	}
	if etcd := observed.etcd; etcd != nil {
		if found.File = etcd.File; etcd.Flags["force-new-cluster"] == "true" {
			found.Faults = append(found.Faults, textOf(forcesNewCluster(etcd)))
		}
		return found
	}

	known := a.journal.Member
	found.Expected = known.Peer.ID != "" && known.Decommissioning == ""
	if server := observed.apiServer; server != nil && !a.journal.Managed {
		found.Expected = found.Expected || server.Flags["etcd-servers"] == manifest.LoopbackURL(server.Flags["etcd-servers"])
	}
	if backup, path := a.newestBackup(); backup != nil {
		found.Backup, found.BackupImage = path, backup.Container.Image
	}
	return found
}

func (a *agent) inspectCertificates(observed *observation) (found []inspection.Certificate) {
	add := func(path, name string) {
		cert, err := pki.LoadCertificate(path)
		if err != nil {
			// The agent mounts only etcd's own certificates.
			unseen := a.Pod != "" && errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != a.PKIDir
			found = append(found, inspection.Certificate{Path: path, Name: name, Error: textOf(err), Unseen: unseen})
		} else {
			found = append(found, inspection.Certificate{Path: path, Name: name, NotBefore: cert.NotBefore, NotAfter: cert.NotAfter})
		}
	}
	add(a.pkiPath("ca.crt"), "")
	for _, file := range leaves {
		// The agent issues a new member's certificates when the member joins.
		if _, err := os.Stat(a.pkiPath(file)); err == nil || (observed.etcd != nil && !observed.etcd.isLegacy()) {
			add(a.pkiPath(file), "etcd-"+strings.TrimSuffix(file, ".crt"))
		}
	}
	if server := observed.apiServer; server != nil {
		for _, used := range []struct{ flag, name string }{{"etcd-certfile", "apiserver-etcd-client"}, {"tls-cert-file", "apiserver"}} {
			if path := server.Flags[used.flag]; path != "" {
				add(cmp.Or(server.HostPath(path), path), used.name)
			}
		}
	}
	return found
}

// inspectDisks returns the data's disk first. It leaves the state directory out if that is on the same disk, or does not
// exist yet.
func (a *agent) inspectDisks() (disks []inspection.Disk) {
	for _, dir := range []string{a.DataDir, a.StateDir} {
		if dir == a.DataDir || !fsutil.SameDisk(a.DataDir, dir) {
			free, total, err := fsutil.Space(dir)
			disks = append(disks, inspection.Disk{Dir: dir, Free: free, Total: total, Error: textOf(err)})
		}
	}
	return disks
}

func (a *agent) inspectMember(ctx context.Context, observed *observation, found *inspection.Node) {
	observed.clientURL = a.clientURL(observed)
	found.ClientURL = observed.clientURL
	if observed.etcd != nil {
		_, observed.etcdRun = a.latestInstance(observed.etcd)
	}
	observed.etcdStatus = cluster.EndpointStatus{Error: "was not asked"}
	if found.NoClient = textOf(a.connect()); found.NoClient == "" && hostOf(observed.clientURL) != "" {
		observed.etcdStatus = a.etcd.Probe(ctx, observed.clientURL)
		found.Etcd = &observed.etcdStatus
	}
	plain := etcd.NewClient(nil)
	defer plain.Close()
	member := a.healthOf(ctx, observed, found.Etcd, plain)
	found.Healthy, found.CureReason, found.CureMessage = member.Healthy, member.CureReason, member.CureMessage

	// The data's faults are told apart from the manifests' faults.
	observed.faults = nil
	a.inspectData(observed)
	found.Data.Error = textOf(errors.Join(observed.faults...))
	// Another directory than etcd's says nothing of the member's data.
	if observed.etcd == nil || observed.etcd.KeepsDataIn(a.DataDir) {
		state := a.dataState(observed)
		found.Data.Present, found.Data.Lost = state == v1.DataPresent, state == v1.DataLost
	}
	found.Process = inspection.Process{Running: observed.dataInUse, Log: observed.etcdRun.log, Restarts: observed.etcdRun.restarts}
	if !member.Up {
		found.Process.LastExit = a.lastExit(observed)
		return
	}
	found.Vitals = a.vitals(ctx, observed, plain)
}

// inspectOthers asks the voting members among these members at once.
func (a *agent) inspectOthers(ctx context.Context, members []v1.Peer) []inspection.Other {
	members = slices.DeleteFunc(members, func(m v1.Peer) bool { return m.ID == "" || m.Learner })
	others := make([]inspection.Other, len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() {
			clientURL := cmp.Or(member.ClientURL, manifest.DefaultURL(hostOf(member.PeerURL), manifest.ClientPort))
			if others[i] = (inspection.Other{Name: cmp.Or(member.Name, member.ID), Etcd: a.etcd.Probe(ctx, clientURL)}); others[i].Etcd.Error == "" {
				others[i].Clock = new(a.etcd.Clock(ctx, clientURL))
			}
		})
	}
	asking.Wait()
	slices.SortFunc(others, func(a, b inspection.Other) int { return cmp.Compare(a.Name, b.Name) })
	return others
}

// survey makes the survey with which a recovery begins.
func (a *agent) survey(ctx context.Context, observed *observation) *survey.Survey {
	ctx, cancel := context.WithTimeout(ctx, surveyWithin)
	defer cancel()
	name, peerURL := a.Node, cmp.Or(a.journal.Member.Peer.PeerURL, manifest.DefaultURL(hostOf(observed.clientURL), manifest.PeerPort))
	if etcd := observed.etcd; etcd != nil {
		name, peerURL = cmp.Or(etcd.Flags["name"], name), cmp.Or(etcd.FirstURL("initial-advertise-peer-urls"), peerURL)
	}
	a.Address = cmp.Or(a.Address, hostOf(peerURL))
	looker := &recovery{agent: a, manifests: observed.directory, Recovered: Recovered{Member: restore.Alone(name, peerURL, "")}}
	found := looker.look(ctx)
	for _, n := range found.Nodes {
		if n.Report != nil {
			// A URL may hold a key.
			n.Report.BackupLocation = ""
		}
	}
	return &found
}

func forcesNewCluster(etcd *staticPod) error {
	return fmt.Errorf("%s has --force-new-cluster, with which its next start would drop its peers", etcd.File)
}

// textOf returns "" if there is no error.
func textOf(err error) string {
	if err == nil {
		return ""
	}
	return logs.PlainText(err.Error())
}
