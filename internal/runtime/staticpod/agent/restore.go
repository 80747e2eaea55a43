package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

const (
	// stopWithin is several times the grace period that the kubelet gives a pod.
	stopWithin = 5 * time.Minute
	// apiServerStopsWithin ends the wait for a port that may be a load balancer's.
	apiServerStopsWithin = time.Minute
)

// controlPlaneUsers are the common names that etcd's auth must accept. They are not read from the
// certificates, since every host must end with the same database.
var controlPlaneUsers = []string{"kube-apiserver-etcd-client", "kube-etcd-healthcheck-client", controllerName}

// Recovery asks for a host's etcd to start again from a backup. Hosts that are given the
// same point and Peers form one new cluster.
type Recovery struct {
	// Snapshot is one snapshot, or any other source of backups. Keys open it.
	Snapshot string
	Keys     export.Options
	Point    export.Point
	// Ago is set if the user gave Point.Time as a time ago.
	Ago time.Duration
	// Peers are the new cluster's peer URLs by name. If there are none, this host is the only member.
	Peers map[string]string
	// Attempt is how many bumps the revision is raised by, and also goes into the IDs. If it is 0, the host
	// chooses it.
	Attempt int
	// Version is etcd's version, for an image whose tag names none.
	Version string
	// Force restores even if the host's etcd has a quorum, or the snapshot has a CORRUPT alarm.
	Force bool
	// Progress is called with a description of each phase as it begins.
	Progress func(string)
}

// Recovered is what Restore has done.
type Recovered struct {
	Member   restore.Member
	Database *restore.Opened
	Attempt  int
	// Pinned is the point that other hosts must be given, if the point that was asked for may move.
	Pinned export.Point
	// Behind are the peers that were restored as a lower attempt, and so must be restored again.
	Behind []string
	// Already means that an earlier run had finished, and nothing was changed.
	Already bool
	// Aside is the backup directory to which this run has moved the former data, if there was any.
	Aside string
}

// recovery is one run of Restore.
type recovery struct {
	*agent
	Recovery
	Recovered
	// manifests holds the manifests of etcd and the API server, wherever they were found.
	manifests directory
	// unfinished is the note of an interrupted run, or nil.
	unfinished *restoreNote
	// noted is the revision of the last finished restore, until the agent has adopted that restore.
	noted int64
	// fromOwnData means that the source is the host's own database, which the restore moves to a backup directory.
	fromOwnData bool
	// backedUp has the highest revision in the source, by cluster ID.
	backedUp map[string]int64
}

// Restore replaces the host's etcd data with a backup's. It needs no API server, and the agent may be
// running or not. It stops nothing until the new data is ready, deletes no data, and continues where an
// interrupted run ended.
func Restore(ctx context.Context, options Options, wanted Recovery) (Recovered, error) {
	r := &recovery{agent: newAgent(options, nil), Recovery: wanted}
	defer r.close()
	unlock, err := awaitLock(ctx, func() (func(), error) { return fsutil.TryLock(r.ManifestsDir, syscall.LOCK_EX) })
	if err != nil {
		return Recovered{}, err
	}
	defer unlock()

	if err := r.findManifests(); err != nil {
		return Recovered{}, err
	}
	if err := r.identify(); err != nil {
		return Recovered{}, err
	}
	if err := os.RemoveAll(r.scratchDir()); err != nil {
		return Recovered{}, err
	}
	defer func() { _ = os.RemoveAll(r.scratchDir()) }() // if this fails, the next run removes it
	if err := r.openPoint(ctx); err != nil {
		return Recovered{}, err
	}
	if r.isOwnRestore() {
		r.Member.Token, r.Already = restore.Origin(r.DataDir), true
		return r.Recovered, nil
	}
	peers := r.peersClusters(ctx)
	if err := cmp.Or(r.checkNewestIsShared(ctx, peers), r.chooseAttempt(peers)); err != nil {
		return Recovered{}, err
	}
	err = r.run(ctx)
	return r.Recovered, err
}

// scratchDir is where the new data is prepared. It is inside the data directory, since that may be a disk of
// its own.
func (r *recovery) scratchDir() string { return filepath.Join(r.DataDir, ".restoring") }

// isOwnRestore reports whether the source is data that an earlier restore left on this host, with nothing for
// another restore to fix.
func (r *recovery) isOwnRestore() bool {
	db := r.Database
	return r.fromOwnData && r.unfinished == nil && r.Recovery.Attempt == 0 && restore.Origin(r.DataDir) != "" && db.Members == 1 && !db.NoSpace && !db.Corrupt
}

func (r *recovery) run(ctx context.Context) error {
	starting, err := r.startingManifest()
	if err != nil {
		return err
	}
	note := r.unfinished
	if restore.Origin(r.DataDir) != r.Member.Token {
		if err := r.admit(ctx); err != nil {
			return err
		}
		if note, err = r.replaceData(ctx); err != nil {
			return err
		}
	}
	if r.Already = note == nil; r.Already {
		return nil
	}

	r.Progress("Starting etcd and the API server")
	dir := r.restoreDir(r.Member.Token)
	if err := errors.Join(os.MkdirAll(dir, 0o700), fsutil.Sync(filepath.Dir(dir)), fsutil.Sync(r.StateDir)); err != nil {
		return err
	}
	if err := writeAtomically(r.manifestPath(etcdFile), starting, private); err != nil {
		return err
	}
	if server := r.manifests.apiServer; server != nil {
		if err := writeAtomically(r.manifestPath(server.File), server.Content, private); err != nil {
			return err
		}
	}
	note.Done = true
	return r.saveRestoreNote(note)
}

// findManifests loads the journal and finds the manifests, even if an earlier run or the agent's step has
// taken one out.
func (r *recovery) findManifests() (err error) {
	if r.journal, err = r.loadJournal(); err != nil {
		return err
	}
	// The file is left for the agent, which alone writes the journal.
	if _, err := os.Stat(filepath.Join(r.DataDir, useThisDisk)); err == nil {
		r.journal.OwnDisk = false
	}
	if err := r.missingDisk(); err != nil {
		return err
	}
	note, err := r.loadRestoreNote()
	if err != nil {
		return err
	}
	var away []manifestFile
	if note != nil && !note.Done {
		r.unfinished, away, r.noted = note, note.Manifests, note.Earlier
	} else if note != nil {
		r.noted = note.Sequence
	}
	if step := r.journal.Step; step != nil && step.RollingBack {
		away = append(away, step.To)
	} else if step != nil {
		away = append(away, step.From)
	}

	dir := r.readManifests()
	if dir.apiServer == nil {
		dir.apiServer = r.stoppedAPIServer()
	}
	for _, kept := range away {
		if kept.File == apiServerFile && dir.apiServer == nil {
			dir.apiServer, _ = kept.parse(manifest.APIServer) // it was parsed before it was moved
		} else if kept.File != apiServerFile && dir.etcd == nil {
			dir.etcd, _ = kept.parse(manifest.Etcd)
		}
	}
	switch r.manifests = dir; {
	case len(dir.faults) > 0:
		return dir.faults[0]
	case dir.etcd == nil:
		return fmt.Errorf("there is no %s; restore on the nodes that have this manifest, or put it back from %s", r.manifestPath(etcdFile), filepath.Join(r.StateDir, "backups"))
	case dir.etcd.isLegacy():
		return fmt.Errorf("%s is another tool's manifest of etcd; restore with that tool", dir.etcd.File)
	case dir.etcd.Flags["wal-dir"] != "":
		return fmt.Errorf("%s has --wal-dir, where the old log would stay; remove the flag", etcdFile)
	default:
		return nil
	}
}

// identify reads from the manifest which member the host is to be.
func (r *recovery) identify() error {
	etcd := r.manifests.etcd
	name, peerURL := etcd.Flags["name"], etcd.FirstURL("initial-advertise-peer-urls")
	if name == "" || peerURL == "" {
		return fmt.Errorf("%s does not say which member it runs; give it --name and --initial-advertise-peer-urls", etcdFile)
	}
	if r.Member = restore.Alone(name, peerURL, ""); len(r.Peers) > 0 {
		r.Member.Peers = r.Peers
	}
	if r.Member.Peers[name] != peerURL {
		return fmt.Errorf("the peers do not include this node; add --peer %s=%s on every node", name, peerURL)
	}
	r.Member.Admins, r.Member.Quota, r.Member.Owner = controlPlaneUsers, etcdflags.QuotaBytes(etcd.Flags), r.etcdUser()
	// kubeadm names a member after its node.
	r.Node = cmp.Or(r.Node, name)
	return nil
}

// etcdUser returns the user that etcd runs as: the manifest's user, or else the owner of the data, since an
// image can name a user too. It returns nil if the restore itself runs as that user.
func (r *recovery) etcdUser() *restore.Owner {
	own := restore.Owner{User: os.Geteuid(), Group: os.Getegid()}
	owner := own
	for _, dir := range []string{r.DataDir, restore.MemberDir(r.DataDir)} {
		if info, err := os.Stat(dir); err == nil && info.Sys().(*syscall.Stat_t).Uid != 0 {
			owner = restore.Owner{User: int(info.Sys().(*syscall.Stat_t).Uid), Group: int(info.Sys().(*syscall.Stat_t).Gid)}
		}
	}
	pod := cmp.Or(r.manifests.etcd.Pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	container := cmp.Or(r.manifests.etcd.Container.SecurityContext, &corev1.SecurityContext{})
	owner.User = int(ptr.Deref(cmp.Or(container.RunAsUser, pod.RunAsUser), int64(owner.User)))
	owner.Group = int(ptr.Deref(cmp.Or(container.RunAsGroup, pod.RunAsGroup), int64(owner.Group)))
	if owner == own {
		return nil
	}
	return &owner
}

// startingManifest returns the manifest for the restored etcd. If the data is lost, that manifest can neither
// bootstrap a cluster nor rejoin one. An etcd with data ignores the token, but the token makes a new pod, with
// no back-off to wait out.
func (r *recovery) startingManifest() ([]byte, error) {
	etcd, own := r.manifests.etcd, r.Member.Name
	flags := maps.Clone(etcd.Flags)
	delete(flags, "force-new-cluster")
	flags["initial-cluster-state"], flags[initialCluster], flags["initial-cluster-token"] = "existing", own+"="+r.Member.Peers[own], r.Member.Token
	content, err := manifest.Edit(etcd.Content, manifest.Etcd, etcd.Container.Image, flags)
	if err == nil && etcd.Pod.UID != "" {
		return manifest.Unpin(content)
	}
	return content, err
}

// admit returns why the host's data must not be replaced, or nil.
func (r *recovery) admit(ctx context.Context) error {
	runs := cmp.Or(r.versionOf(r.manifests.etcd).String(), r.Version)
	if runs == "" {
		return fmt.Errorf("the image %s does not say which etcd it has; give --etcd-version", r.manifests.etcd.Container.Image)
	}
	if err := r.Database.CheckVersion(runs); err != nil || r.Force {
		return err
	}
	// --force overrides both problems, so both are reported at once.
	var alarmed, quorate error
	if r.Database.Corrupt {
		alarmed = fmt.Errorf("%w; use an earlier snapshot, or add --force if this snapshot is from a healthy member", restore.ErrCorruptAlarm)
	}
	if r.probeOwnEtcd(ctx).HasQuorum {
		quorate = errors.New("etcd on this node has a quorum, and a restore discards every write since the snapshot; if you mean that, add --force")
	}
	return errors.Join(alarmed, quorate)
}

// probeOwnEtcd asks the host's etcd about itself. The answer is empty if etcd cannot be reached.
func (r *recovery) probeOwnEtcd(ctx context.Context) cluster.EndpointStatus {
	if r.connect() != nil {
		return cluster.EndpointStatus{}
	}
	return r.etcd.Probe(ctx, r.clientURL(&observation{directory: r.manifests}))
}

func (r *recovery) replaceData(ctx context.Context) (*restoreNote, error) {
	r.Progress("Preparing the new data")
	staged := filepath.Join(r.scratchDir(), "data")
	if err := os.MkdirAll(staged, 0o700); err != nil {
		return nil, err
	}
	if _, err := restore.Interruptible(ctx, func() (any, error) { return nil, restore.Stage(staged, r.Database.Database, r.Member, r.Member.Token) }); err != nil {
		return nil, err
	}
	// The directory of a new disk belongs to root.
	if owner := r.Member.Owner; owner != nil && owner.User != 0 {
		if err := os.Chown(r.DataDir, owner.User, owner.Group); err != nil {
			return nil, err
		}
	}
	note := &restoreNote{Token: r.Member.Token, Sequence: r.Member.Revision(r.Database.Database), Earlier: r.noted}
	note.Asked, note.Time, note.Revision = r.asked(), r.Pinned.Time, r.Pinned.Revision
	aside := filepath.Join(r.DataDir, "before-restore-"+time.Now().UTC().Format("20060102T150405.000Z"))
	if r.fromOwnData {
		note.OwnData, note.Aside = r.Snapshot, aside
	} else if r.unfinished != nil {
		note.OwnData, note.Aside = r.unfinished.OwnData, r.unfinished.Aside
	}
	if err := r.stopPods(ctx, note); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(restore.MemberDir(r.DataDir)); err == nil {
		r.Aside = aside
		if err := r.moveDataTo(r.Aside); err != nil {
			return nil, err
		}
	}
	return note, restore.Install(staged, r.DataDir)
}

// stopPods stops etcd and the API server. The API server stops too, so that it serves nothing from its caches.
func (r *recovery) stopPods(ctx context.Context, note *restoreNote) error {
	r.Progress("Stopping etcd and the API server")
	for _, pod := range []*staticPod{r.manifests.etcd, r.manifests.apiServer} {
		if pod != nil {
			note.Manifests = append(note.Manifests, manifestFile{File: pod.File, Content: pod.Content})
			if err := r.backUp(pod.File, pod.Content); err != nil {
				return err
			}
		}
	}
	if err := r.saveRestoreNote(note); err != nil {
		return err
	}
	for _, pod := range note.Manifests {
		if err := removeDurably(r.manifestPath(pod.File)); err != nil {
			return err
		}
	}
	return r.awaitStop(ctx)
}

func (r *recovery) awaitStop(ctx context.Context) error {
	var pods idleTimer
	for began := time.Now(); time.Since(began) < stopWithin; {
		observed := &observation{directory: r.manifests}
		r.inspectData(observed)
		// An etcd whose data was deleted under it holds only its ports.
		runs := observed.dataInUse || listens(r.clientURL(observed)) ||
			(observed.apiServer != nil && time.Since(began) < apiServerStopsWithin && listens(r.apiServerURL(observed.apiServer)))
		if pods.freeFor(runs, r.quietBeforeMoving()) {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.New("interrupted while etcd and the API server were stopping; run the command again to finish")
		case <-time.After(busyInterval):
		}
	}
	return errors.New("etcd still runs, although its manifest is gone; see that the kubelet runs, and then run the command again")
}
