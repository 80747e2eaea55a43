package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/manifest"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

const (
	// stopWithin is several times the grace period that the kubelet gives a pod.
	stopWithin = 5 * time.Minute
	// apiServerStopsWithin ends the wait for a port that may be a load balancer's.
	apiServerStopsWithin = time.Minute
)

// Recovery asks for a host's etcd to start again from a snapshot. Hosts that are given the
// same snapshot, Peers and Attempt form one new cluster.
type Recovery struct {
	Snapshot string
	// Peers are the new cluster's peer URLs by name. With none, it is this host alone.
	Peers map[string]string
	// Attempt gives other IDs to a cluster that is restored from the same snapshot again.
	Attempt int
	// Version is etcd's, for an image whose tag does not say.
	Version string
	// Force goes ahead although the host's etcd has a quorum.
	Force bool
	// Progress is told of each part as it begins.
	Progress func(string)
}

// Recovered is what Restore has done.
type Recovered struct {
	Member restore.Member
	// Already means that an earlier run had finished, and nothing was changed.
	Already bool
	// Aside is where this run has put the former data, if there was any.
	Aside string
}

// recovery is one run of Restore.
type recovery struct {
	*agent
	Recovery
	Recovered
	// manifests has etcd's and the API server's, wherever they were found.
	manifests directory
	// unfinished is an earlier run's, or nil.
	unfinished *restoreNote
}

// Restore needs no API server, and the agent may be running or not. It stops nothing until
// the new data is ready, deletes no data, and carries on where an interrupted run ended.
func Restore(ctx context.Context, options Options, wanted Recovery) (Recovered, error) {
	r := &recovery{agent: newAgent(options, nil), Recovery: wanted}
	defer r.close()
	digest, err := snapshot.Digest(r.Snapshot)
	if snapshot.IsDamage(err) {
		return Recovered{}, fmt.Errorf("%w; copy it again, or use another", err)
	} else if err != nil {
		return Recovered{}, err
	}
	unlock, err := awaitLock(ctx, func() (func(), error) { return snapshot.TryLock(r.ManifestsDir, syscall.LOCK_EX) })
	if err != nil {
		return Recovered{}, err
	}
	defer unlock()

	if err := r.survey(); err != nil {
		return Recovered{}, err
	}
	if err := r.identify(digest); err != nil {
		return Recovered{}, err
	}
	err = r.run(ctx)
	return r.Recovered, err
}

func (r *recovery) run(ctx context.Context) error {
	starting, err := r.startingManifest()
	if err != nil {
		return err
	}
	note := r.unfinished
	if !restore.IsFrom(r.DataDir, r.Member.Token) {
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
	if err := errors.Join(os.MkdirAll(dir, 0o700), snapshot.Sync(filepath.Dir(dir)), snapshot.Sync(r.StateDir)); err != nil {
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

// survey finds the manifests, also while an earlier run or the agent's step has one out.
func (r *recovery) survey() (err error) {
	if r.journal, err = r.loadJournal(); err != nil {
		return err
	}
	note, err := r.loadRestoreNote()
	if err != nil {
		return err
	}
	var away []side
	if note != nil && !note.Done {
		r.unfinished, away = note, note.Manifests
	}
	if step := r.journal.Step; step != nil && step.Undoing {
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
			dir.apiServer, _ = kept.parse(manifest.APIServer) // it was parsed before it left
		} else if kept.File != apiServerFile && dir.etcd == nil {
			dir.etcd, _ = kept.parse(manifest.Etcd)
		}
	}
	switch r.manifests = dir; {
	case len(dir.faults) > 0:
		return dir.faults[0]
	case dir.etcd == nil:
		return fmt.Errorf("there is no %s; restore on the hosts that have one, or put it back from %s", r.manifestPath(etcdFile), filepath.Join(r.StateDir, "backups"))
	case dir.etcd.isLegacy():
		return fmt.Errorf("%s is another tool's manifest of etcd; restore with that tool", dir.etcd.File)
	case dir.etcd.Flags["wal-dir"] != "":
		return fmt.Errorf("%s has --wal-dir, where the old log would stay; remove the flag", etcdFile)
	default:
		return nil
	}
}

// identify derives the token, so that hosts agree on it without a word between them.
func (r *recovery) identify(digest string) error {
	etcd := r.manifests.etcd
	name, peerURL := etcd.Flags["name"], etcd.FirstURL("initial-advertise-peer-urls")
	if name == "" || peerURL == "" {
		return fmt.Errorf("%s does not say which member it runs; give it --name and --initial-advertise-peer-urls", etcdFile)
	}
	if r.Member = restore.Alone(name, peerURL, ""); len(r.Peers) > 0 {
		r.Member.Peers = r.Peers
	}
	if r.Member.Peers[name] != peerURL {
		return fmt.Errorf("the peers lack this host; add --peer %s=%s, on every host", name, peerURL)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", digest, r.Member.Cluster(), r.Attempt))
	r.Member.Token = fmt.Sprintf("restored-%x", sum[:12])
	r.Member.Lead = uint64(max(r.Attempt-1, 0)) * restore.RevisionBump
	// kubeadm names a member after its node.
	r.Node = cmp.Or(r.Node, name)
	return nil
}

// startingManifest can neither found a cluster nor rejoin one, should the data go. The token
// means nothing to an etcd with data, but makes it another pod, with no back-off to wait out.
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
	if err := snapshot.CheckVersion(r.Snapshot, runs); err != nil {
		return err
	}
	if _, err := os.Stat(r.restoreDir(r.Member.Token)); err == nil {
		return fmt.Errorf("this host was restored in just this way before, and would vote under the same ID; run it with --attempt %d, on every host", r.Attempt+1)
	}
	if !r.Force && r.connect() == nil && r.etcd.Ask(ctx, r.clientURL(&view{directory: r.manifests})).Quorate {
		return errors.New("etcd on this host has a quorum, and a restore discards every write since the snapshot; if you mean that, add --force")
	}
	return nil
}

func (r *recovery) replaceData(ctx context.Context) (*restoreNote, error) {
	// Inside the data directory, since that may be a disk of its own.
	staged := filepath.Join(r.DataDir, ".restoring")
	defer func() { _ = os.RemoveAll(staged) }() // or else the next run does
	note, err := r.stageData(staged)
	if err != nil {
		return nil, err
	}
	if err := r.stopPods(ctx, note); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(restore.MemberDir(r.DataDir)); err == nil {
		r.Aside = filepath.Join(r.DataDir, "before-restore-"+time.Now().UTC().Format("20060102T150405.000Z"))
		if err := r.moveDataTo(r.Aside); err != nil {
			return nil, err
		}
	}
	return note, restore.Install(staged, r.DataDir)
}

func (r *recovery) stageData(dir string) (*restoreNote, error) {
	r.Progress("Preparing the new data")
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	file, err := os.Stat(r.Snapshot)
	if err != nil {
		return nil, err
	}
	if err := snapshot.NeedRoomFor("the restored data", r.DataDir, file.Size()); err != nil {
		return nil, err
	}
	if err := restore.Stage(dir, r.Snapshot, r.Member, r.Member.Token); err != nil {
		return nil, err
	}
	revision, err := restore.Revision(dir)
	return &restoreNote{Token: r.Member.Token, Sequence: revision}, err
}

// stopPods takes the API server down too, so that it serves nothing from its caches.
func (r *recovery) stopPods(ctx context.Context, note *restoreNote) error {
	r.Progress("Stopping etcd and the API server")
	for _, pod := range []*found{r.manifests.etcd, r.manifests.apiServer} {
		if pod != nil {
			note.Manifests = append(note.Manifests, side{File: pod.File, Content: pod.Content})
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
	var pods release
	for began := time.Now(); time.Since(began) < stopWithin; {
		seen := &view{directory: r.manifests}
		r.inspectData(seen)
		// An etcd whose data was deleted under it holds only its ports.
		runs := seen.dataInUse || listens(r.clientURL(seen)) ||
			seen.apiServer != nil && time.Since(began) < apiServerStopsWithin && listens(r.apiServerURL(seen.apiServer))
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
