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
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

func (a *agent) legacyPath(file string) string { return filepath.Join(a.StateDir, "legacy", file) }

func (a *agent) successorOf(current *found) (*found, error) {
	peer := a.journal.Member.Peer
	content, err := manifest.FromLegacy(current.Program, manifest.Member{
		Name: peer.Name, PeerURL: peer.PeerURL, ClientURL: peer.ClientURL,
		Version: a.versionOf(current), DataDir: a.DataDir, PKIDir: a.PKIDir,
	})
	if err != nil {
		return nil, err
	}
	// Ours would start on these, whatever the legacy one used.
	for _, file := range []string{"server.crt", "server.key", "peer.crt", "peer.key"} {
		if _, err := os.Stat(a.pkiPath(file)); err != nil {
			return nil, err
		}
	}
	return side{File: etcdFile, Content: content}.parse(manifest.Etcd)
}

// keepLegacy saves a legacy manifest before it leaves the manifests directory.
func (a *agent) keepLegacy(from side) error {
	if err := writeAtomically(a.legacyPath(from.File), from.Content, private); err != nil {
		return err
	}
	kept := &legacy{File: from.File, Version: from.Config.Version}
	if earlier := a.journal.Member.Legacy; earlier != nil {
		kept.ReappearedAt = earlier.ReappearedAt
	}
	a.journal.Member.Legacy = kept
	return nil
}

// setAside is nil once the copy is gone, which is how a person gives up the way back.
func (a *agent) setAside() *v1.SetAsideManifest {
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

func (a *agent) setAsideSide(config v1.MemberConfig) (side, error) {
	kept := a.setAside()
	if kept == nil || kept.Config.Revision != config.Revision {
		return side{}, errors.New("this host has no such legacy manifest")
	}
	content, err := os.ReadFile(kept.Path)
	return side{File: filepath.Base(kept.Path), Content: content, Config: &config}, err
}

// guardLegacy leaves one manifest where a legacy one has come back, and reports whether it
// moved any. It stops no etcd that serves: after a reboot the legacy one may have won the
// ports, and then ours goes, to be brought back by a handover, through the gates.
func (a *agent) guardLegacy(seen *view) bool {
	// A standby with no step may have outlasted the controller, and leaves the manifests to their owner.
	if len(seen.reappeared) == 0 || !a.journal.Managed || a.link == nil && a.journal.Step == nil {
		return false
	}
	loser := seen.reappeared[0]
	if a.journal.Step == nil && a.legacyServes(seen, loser) {
		loser = seen.etcd
	}

	a.Log.Info("a legacy manifest has reappeared", "legacy", seen.reappeared[0].File, "settingAside", loser.File)
	a.journal.Member.Legacy.ReappearedAt = time.Now().Truncate(time.Second)
	if err := a.backUp(loser.File, loser.Content); err != nil {
		a.Log.Error(err, "could not back it up", "file", loser.File)
	}
	err := removeDurably(a.manifestPath(loser.File))
	seen.addFault(err)
	if loser == seen.etcd {
		delete(a.changes, manifest.Etcd)
	}
	return err == nil
}

// legacyServes needs proof that ours has died, as the second etcd to start does, at the ports.
func (a *agent) legacyServes(seen *view, legacy *found) bool {
	theirs := a.runOf(legacy)
	return seen.etcdAnswers() && seen.answer.Version == a.versionOf(legacy) && !samePod(legacy.Pod, seen.etcd) &&
		(seen.etcdRun.pod == "" || logs.Died(seen.etcdRun.output())) && theirs.pod != "" && !logs.Died(theirs.output())
}
