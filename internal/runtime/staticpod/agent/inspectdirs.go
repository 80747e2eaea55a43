package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// findDirs fills in the directories that the options leave empty, from etcd's manifest or else from its newest backup. It
// returns the directories that are not etcd's, or are only a guess.
func (a *agent) findDirs() (doubts []inspection.Doubt) {
	observed := &observation{directory: a.readManifestsOrStopped()}
	a.addStoppedManifests(observed)
	etcd := observed.etcd
	if etcd == nil {
		etcd, _ = a.newestBackup()
	}
	var data, pki string
	if etcd != nil {
		data = kubeadm.DataDirOf(etcd.Program)
		if ca := etcd.HostPath(etcd.Flags["trusted-ca-file"]); filepath.Base(ca) == "ca.crt" && !etcd.isLegacy() {
			pki = filepath.Dir(ca)
		}
	}
	givenData, givenPKI := a.DataDir != "", a.PKIDir != ""
	a.DataDir, a.PKIDir = cmp.Or(a.DataDir, data), cmp.Or(a.PKIDir, pki)
	for _, dir := range a.Dirs() {
		*dir.Path = filepath.Clean(cmp.Or(*dir.Path, dir.Default))
	}

	// A backup may be out of date, so a person's flag overrules it. An agent's flag may be only a default.
	binds := observed.etcd != nil || (etcd != nil && a.Pod != "")
	if (binds && !etcd.KeepsDataIn(a.DataDir)) || (!givenData && data == "") {
		doubts = append(doubts, inspection.Doubt{Flag: "data-dir", Read: a.DataDir, Used: data})
	}
	_, err := os.Stat(a.pkiPath("ca.crt"))
	if (binds && pki != "" && pki != a.PKIDir) || (!givenPKI && etcd == nil && errors.Is(err, fs.ErrNotExist)) {
		doubts = append(doubts, inspection.Doubt{Flag: "pki-dir", Read: a.PKIDir, Used: pki})
	}
	return doubts
}

// applyDoubts records the doubts, and drops what was found in those directories.
func (a *agent) applyDoubts(doubts []inspection.Doubt, found *inspection.Node) {
	found.Doubts = doubts
	for _, doubt := range doubts {
		if doubt.Flag == "data-dir" {
			found.Data.Lost, found.Data.Error = false, ""
			found.Disks = slices.DeleteFunc(found.Disks, func(disk inspection.Disk) bool { return disk.Dir == a.DataDir })
		} else {
			found.Certificates = slices.DeleteFunc(found.Certificates, func(c inspection.Certificate) bool { return filepath.Dir(c.Path) == a.PKIDir })
		}
	}
}

// newestBackup returns the agent's newest copy of etcd.yaml with its path, or nil.
func (a *agent) newestBackup() (*staticPod, string) {
	dir := filepath.Join(a.StateDir, "backups")
	// The copies' names begin with their time.
	copies, _ := os.ReadDir(dir) // a node may have none
	for _, entry := range slices.Backward(copies) {
		path := filepath.Join(dir, entry.Name())
		content, _ := os.ReadFile(path) // a copy that cannot be read is not used
		if etcd, err := (manifestFile{File: etcdFile, Content: content}).parse(manifest.Etcd); err == nil && strings.HasSuffix(path, "Z-"+etcdFile) {
			return etcd, path
		}
	}
	return nil, ""
}
