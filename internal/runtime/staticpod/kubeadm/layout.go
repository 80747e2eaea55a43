package kubeadm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// These are kubeadm's default directories, and also the agent's.
const (
	defaultDataDir = "/var/lib/etcd"
	defaultPKIDir  = "/etc/kubernetes/pki/etcd"
)

// Dir is one of etcd's directories on the nodes. If it differs from the agent's default, the agent's DaemonSet needs a
// patch.
type Dir struct {
	// Flag and Volume name the agent's flag and the DaemonSet's volume for the directory.
	Flag, Volume  string
	Path, Default string
}

// agentDir describes a directory that the agent needs. Its path must be the same on every node.
type agentDir struct {
	contents, flag, volume, defaultPath string
	// onHost returns the path on a member's node, or "" if the manifest does not show it.
	onHost func(*manifest.Program) string
	// setting names the field of kubeadm's configuration that sets the path.
	setting string
	// joining returns the path that kubeadm would use on a node that joins.
	joining func(*Config) string
}

var agentDirs = []agentDir{
	{"data", "data-dir", "data", defaultDataDir, DataDirOf, "etcd.local.dataDir", func(c *Config) string {
		return cmp.Or(c.args(etcdArgs)["data-dir"], c.text("etcd", "local", "dataDir"), defaultDataDir)
	}},
	{"certificates", "pki-dir", "pki", defaultPKIDir, pkiDirOf, "certificatesDir", func(c *Config) string {
		return path.Join(cmp.Or(c.text("certificatesDir"), path.Dir(defaultPKIDir)), "etcd")
	}},
}

// DirFor describes the directory that this flag of the agent sets, if etcd has it at this path.
func DirFor(flag, onHost string) Dir {
	for _, p := range agentDirs {
		if p.flag == flag {
			return Dir{Flag: flag, Volume: p.volume, Path: onHost, Default: p.defaultPath}
		}
	}
	return Dir{Flag: flag, Path: onHost}
}

// DirsOf returns each directory that a member's mirror pod shows, even if it has the default path.
func DirsOf(etcd *manifest.Program) (dirs []Dir) {
	for _, p := range agentDirs {
		if onHost := p.onHost(etcd); onHost != "" {
			dirs = append(dirs, DirFor(p.flag, onHost))
		}
	}
	return dirs
}

// literal returns a flag's value, or "" if a script or the kubelet computes the value.
func literal(etcd *manifest.Program, flag string) string {
	if strings.ContainsAny(etcd.Flags[flag], "$`") {
		return ""
	}
	return etcd.Flags[flag]
}

// DataDirOf returns the path of a member's data on its node, or "" if the manifest does not show it.
func DataDirOf(etcd *manifest.Program) string {
	if etcd.KeepsDataIn(defaultDataDir) {
		return defaultDataDir
	}
	return etcd.HostPath(literal(etcd, "data-dir"))
}

func pkiDirOf(etcd *manifest.Program) string {
	// The certificates in another tool's manifest do not count, because a takeover switches the member to the
	// agent's certificates.
	if file := etcd.HostPath(literal(etcd, "trusted-ca-file")); file != "" && !isLegacy(etcd) {
		return path.Dir(file)
	}
	return ""
}

// locate records where the nodes keep a directory, and warns if kubeadm would use another path on the next node.
func (d *Description) locate(p agentDir, members map[string]*manifest.Program, config *Config) error {
	nodesBy := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(members)) {
		dir := p.onHost(members[node])
		nodesBy[dir] = append(nodesBy[dir], node)
	}
	if unknown := nodesBy[""]; len(unknown) > 0 {
		d.Assumptions = append(d.Assumptions, fmt.Sprintf("The agent's --%s must hold etcd's %s on %s.", p.flag, p.contents, strings.Join(unknown, ", ")))
		delete(nodesBy, "")
	}
	dirs := slices.Sorted(maps.Keys(nodesBy))
	if len(dirs) == 0 {
		return nil
	}
	if len(dirs) > 1 {
		for i, dir := range dirs {
			dirs[i] = dir + " on " + strings.Join(nodesBy[dir], ", ")
		}
		return fmt.Errorf("etcd keeps its %s in %s, but the agents have one --%s; give every node the same path, for example with a bind mount",
			p.contents, strings.Join(dirs, " and in "), p.flag)
	}

	if dirs[0] != p.defaultPath {
		d.Dirs = append(d.Dirs, Dir{Flag: p.flag, Volume: p.volume, Path: dirs[0], Default: p.defaultPath})
	}
	if config.hasLocalEtcd() && path.Clean(p.joining(config)) != dirs[0] {
		d.Warnings = append(d.Warnings, fmt.Sprintf(
			"etcd keeps its %s in %s, but kubeadm's next join or upgrade would use %s; correct %s in the ConfigMap %s, unless you give kubeadm --patches for that",
			p.contents, dirs[0], p.joining(config), p.setting, ConfigMap))
	}
	return nil
}

// unmanageable returns why the agent could not restart this member under any settings of the agent, or nil.
func unmanageable(etcd *manifest.Program) error {
	switch data := literal(etcd, "data-dir"); {
	case etcd.Flags["config-file"] != "":
		return fmt.Errorf("has --config-file=%s, and only flags can be managed; put that file's settings into the manifest as flags", etcd.Flags["config-file"])
	case etcd.Flags["force-new-cluster"] == "true":
		return errors.New("has --force-new-cluster, with which its next start would drop its peers; remove that flag")
	case data != "" && etcd.HostPath(data) == "":
		return fmt.Errorf("keeps its data in %s, which is on no hostPath volume; move the data to a directory of the node", data)
	case etcd.Flags["wal-dir"] != "" && path.Clean(etcd.Flags["wal-dir"]) != path.Join(data, "member", "wal"):
		return fmt.Errorf("has --wal-dir=%s, and the agent needs the write-ahead log in the data directory; move it to member/wal there", etcd.Flags["wal-dir"])
	case strings.HasPrefix(etcd.Flags["advertise-client-urls"], "http://"):
		return fmt.Errorf("serves %s with no TLS; set up mutual TLS as kubeadm does", etcd.Flags["advertise-client-urls"])
	case isLegacy(etcd):
		return canBeTakenOver(etcd)
	}
	if ca := literal(etcd, "trusted-ca-file"); ca != "" && path.Base(ca) != "ca.crt" {
		return fmt.Errorf("trusts %s, and the agent needs kubeadm's files; issue them with `kubeadm init phase certs`, and name those in the manifest", ca)
	}
	return nil
}

func canBeTakenOver(etcd *manifest.Program) error {
	anywhere := manifest.DefaultURL("192.0.2.1", manifest.ClientPort)
	if _, err := manifest.FromLegacy(etcd, manifest.Member{ClientURL: anywhere, PeerURL: anywhere}); err != nil {
		return fmt.Errorf("cannot be taken over: %w", err)
	}
	return nil
}
