package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

func (a *agent) legacyPath(file string) string { return filepath.Join(a.StateDir, "legacy", file) }

// successorOf returns the kubeadm-style manifest that takes over from a legacy manifest.
func (a *agent) successorOf(current *staticPod) (*staticPod, error) {
	peer := a.journal.Member.Peer
	content, err := manifest.FromLegacy(current.Program, manifest.Member{
		Name: peer.Name, PeerURL: peer.PeerURL, ClientURL: peer.ClientURL,
		Version: a.versionOf(current), DataDir: a.DataDir, PKIDir: a.PKIDir,
	})
	if err != nil {
		return nil, err
	}
	// The new manifest uses these files, whichever files the legacy manifest used.
	for _, file := range []string{"server.crt", "server.key", "peer.crt", "peer.key"} {
		if _, err := os.Stat(a.pkiPath(file)); err != nil {
			return nil, err
		}
	}
	return manifestFile{File: etcdFile, Content: content}.parse(manifest.Etcd)
}

// keepLegacy saves a legacy manifest before it leaves the manifests directory.
func (a *agent) keepLegacy(from manifestFile) error {
	if err := fsutil.WriteAtomically(a.legacyPath(from.File), from.Content, private); err != nil {
		return err
	}
	kept := &legacy{File: from.File, Version: from.Config.Version}
	if earlier := a.journal.Member.Legacy; earlier != nil {
		kept.ReappearedAt = earlier.ReappearedAt
	}
	a.journal.Member.Legacy = kept
	return nil
}

// legacyBackup describes the saved legacy manifest. It returns nil once the copy is gone: deleting the copy is
// how a person gives up the way back.
func (a *agent) legacyBackup() *v1.SetAsideManifest {
	kept := a.journal.Member.Legacy
	if kept == nil {
		return nil
	}
	if _, err := os.Stat(a.legacyPath(kept.File)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	report := &v1.SetAsideManifest{Path: a.legacyPath(kept.File), Config: plan.LegacyConfig(kept.Version)}
	if !kept.ReappearedAt.IsZero() {
		report.ReappearedAt = new(metav1.NewTime(kept.ReappearedAt))
	}
	return report
}

func (a *agent) legacyManifest(config v1.MemberConfig) (manifestFile, error) {
	kept := a.legacyBackup()
	if kept == nil || kept.Config.Revision != config.Revision {
		return manifestFile{}, errors.New("this node has no backup of another tool's manifest with that configuration")
	}
	content, err := os.ReadFile(kept.Path)
	return manifestFile{File: filepath.Base(kept.Path), Content: content, Config: &config}, err
}

// guardLegacy removes one of the two manifests if another tool's etcd manifest has reappeared, and reports whether it
// did. It never stops an etcd that serves. After a reboot the legacy etcd may have won the ports; then the
// agent's manifest goes, and a new takeover brings it back through the gates.
func (a *agent) guardLegacy(observed *observation) bool {
	// A standby with no step may have outlasted the controller, and leaves the manifests to their owner.
	if len(observed.reappeared) == 0 || !a.journal.Managed || (a.link == nil && a.journal.Step == nil) {
		return false
	}
	loser := observed.reappeared[0]
	if a.journal.Step == nil && a.legacyServes(observed, loser) {
		loser = observed.etcd
	}

	a.Log.Info("another tool's etcd manifest has reappeared", "legacy", observed.reappeared[0].File, "removing", loser.File)
	a.journal.Member.Legacy.ReappearedAt = time.Now().Truncate(time.Second)
	if err := a.backUp(loser.File, loser.Content); err != nil {
		a.Log.Error(err, "could not back up a manifest", "file", loser.File)
	}
	err := fsutil.RemoveDurably(a.manifestPath(loser.File))
	observed.addFault(err)
	if loser == observed.etcd {
		delete(a.changes, manifest.Etcd)
	}
	return err == nil
}

// legacyServes reports whether the etcd that answers is the legacy manifest's. It needs proof that the agent's
// etcd has died, as the second etcd to start does when it finds the ports taken.
func (a *agent) legacyServes(observed *observation, legacy *staticPod) bool {
	theirs := a.runOf(legacy)
	return observed.etcdAnswers() && observed.etcdStatus.Version == a.versionOf(legacy) && !samePod(legacy.Pod, observed.etcd) &&
		(observed.etcdRun.pod == "" || logs.Died(observed.etcdRun.output())) && theirs.pod != "" && !logs.Died(theirs.output())
}
