package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// A command builds the new data in restoringDir, and the task Prepare builds it in preparedDir.
const restoringDir, preparedDir = ".restoring", ".prepared"

// controlPlaneUsers are the common names that etcd's auth must accept. They are not read from the
// certificates, since every host must end with the same database.
var controlPlaneUsers = []string{"kube-apiserver-etcd-client", "kube-etcd-healthcheck-client", controllerName}

// takeOver keeps the agent and every other run off the node until handBack, and reads the node afresh.
func (r *recovery) takeOver(ctx context.Context) (err error) {
	if r.unlock != nil {
		return nil
	}
	// A new machine may have no such directory yet.
	if _, err := os.Stat(r.PKIDir); err == nil {
		if err := os.MkdirAll(r.ManifestsDir, 0o755); err != nil {
			return err
		}
	}
	try := func() (func(), error) { return fsutil.TryLock(r.ManifestsDir, syscall.LOCK_EX) }
	if r.unlock, err = try(); r.unlock == nil && err == nil {
		r.Progress("Waiting for the agent, or for another etcdplan command on this node")
		r.unlock, err = awaitLock(ctx, try)
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(r.readNode(), os.RemoveAll(filepath.Join(r.DataDir, restoringDir))); err != nil {
		return err
	}
	return r.bringDataBack()
}

// handBack lets the agent work on the node again.
func (r *recovery) handBack() {
	if r.unlock != nil {
		_ = os.RemoveAll(filepath.Join(r.DataDir, restoringDir)) // if this fails, the next run removes it
		r.unlock()
		r.unlock = nil
	}
}

func (r *recovery) close() {
	r.handBack()
	r.agent.close()
}

// scratchDir is where the new data is prepared. It is inside the data directory, since that may be a disk of
// its own.
func (r *recovery) scratchDir() string { return filepath.Join(r.DataDir, r.scratch) }

// readNode loads the journal and the notes, and finds the manifests, even if an earlier run or the agent's step has
// taken one out.
func (r *recovery) readNode() (err error) {
	if r.journal, err = r.readJournal(); err != nil {
		return err
	}
	// The file is left for the agent, which alone writes the journal.
	if _, err := os.Stat(filepath.Join(r.DataDir, useThisDisk)); err == nil {
		r.journal.OwnDisk = false
	}
	if err := r.missingDisk(); err != nil {
		return err
	}
	if r.earlier, err = r.loadRestoreNote(); err != nil {
		return err
	}
	var away []manifestFile
	if r.unfinished = nil; r.earlier != nil && !r.earlier.Done {
		r.unfinished, away = r.earlier, r.earlier.Manifests
	}
	if step := r.journal.Step; step != nil && step.RollingBack {
		away = append(away, step.To)
	} else if step != nil {
		away = append(away, step.From)
	}

	dir := r.readManifestsOrStopped()
	if dir.apiServer == nil {
		dir.apiServer = r.stoppedAPIServer()
	}
	hasData, _ := datadir.HasData(r.DataDir) // the data is read later
	// The journal survives `kubeadm reset`, after which the node is a new machine.
	if former := r.journal.Former; former != nil && !hasData && dir.apiServer != nil {
		away = append(away, *former)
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
	case dir.etcd == nil && hasData:
		return fmt.Errorf("there is no %s, although %s has a member's data; put the manifest back, for example from %s", r.manifestPath(etcdFile), r.DataDir, filepath.Join(r.StateDir, "backups"))
	case dir.etcd == nil:
		return r.nameNewMember()
	case dir.etcd.isLegacy():
		return fmt.Errorf("%s is another tool's manifest of etcd; restore with that tool", dir.etcd.File)
	case dir.etcd.Flags["wal-dir"] != "":
		return fmt.Errorf("%s has --wal-dir, where the old log would stay; remove the flag", etcdFile)
	default:
		return r.identify()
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
	r.Node, r.Address = cmp.Or(r.Node, name), cmp.Or(r.Address, hostOf(peerURL))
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

// checkVersion returns an error unless the manifest's etcd can start from the database.
func (r *recovery) checkVersion() error {
	runs := cmp.Or(r.versionOf(r.manifests.etcd).String(), r.Version)
	if runs == "" {
		return fmt.Errorf("the image %s does not say which etcd it has; give --etcd-version", r.manifests.etcd.Container.Image)
	}
	return r.Database.CheckVersion(runs)
}

// founders returns the members that the new cluster starts with. old is the replaced cluster's member list.
func (r *recovery) founders(old []v1.Peer) (founders []v1.Peer) {
	for _, name := range slices.Sorted(maps.Keys(r.Member.Peers)) {
		founder := v1.Peer{Name: name, PeerURL: r.Member.Peers[name]}
		if i := slices.IndexFunc(old, func(member v1.Peer) bool { return member.PeerURL == founder.PeerURL }); name == r.Member.Name {
			founder.ClientURL = r.clientURL(&observation{directory: r.manifests})
		} else if i >= 0 {
			founder.ClientURL = old[i].ClientURL
		}
		founder.ClientURL = cmp.Or(founder.ClientURL, manifest.DefaultURL(hostOf(founder.PeerURL), manifest.ClientPort))
		founders = append(founders, founder)
	}
	return founders
}

func clientURLsOf(members []v1.Peer) (clientURLs []string) {
	for _, member := range members {
		clientURLs = append(clientURLs, member.ClientURL)
	}
	return clientURLs
}

// startingManifests returns the manifests for the new cluster. If the data is lost, etcd's manifest can neither
// bootstrap a cluster nor rejoin one. An etcd with data ignores the token, but the token makes a new pod, with
// no back-off to wait out.
func (r *recovery) startingManifests(token string, founders []v1.Peer) (etcd, apiServer []byte, err error) {
	current, own := r.manifests.etcd, r.Member.Name
	flags := maps.Clone(current.Flags)
	delete(flags, "force-new-cluster")
	flags["initial-cluster-state"], flags[initialCluster], flags["initial-cluster-token"] = "existing", own+"="+r.Member.Peers[own], token
	etcd, etcdErr := manifest.Edit(current.Content, manifest.Etcd, current.Container.Image, flags)
	apiServer, err = apiServerFor(r.manifests.apiServer, clientURLsOf(founders))
	return etcd, apiServer, errors.Join(etcdErr, err)
}
