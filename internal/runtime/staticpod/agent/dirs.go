package agent

import "slices"

// Dir is one of the host's directories, with the flag that sets it.
type Dir struct {
	Path                 *string
	Flag, Default, Holds string
}

// Dirs lists the directories in the options. The defaults are kubeadm's paths.
func (o *Options) Dirs() []Dir {
	return []Dir{
		{&o.ManifestsDir, "manifests-dir", "/etc/kubernetes/manifests", "the kubelet's static pods"},
		{&o.PKIDir, "pki-dir", "/etc/kubernetes/pki/etcd", "etcd's certificates"},
		{&o.DataDir, "data-dir", "/var/lib/etcd", "etcd's data"},
		{&o.StateDir, "state-dir", "/var/lib/etcdplan", "the agent's journal, backups and snapshots"},
		{&o.PodLogsDir, "pod-logs-dir", "/var/log/pods", "the kubelet's logs of pods"},
	}
}

// UsageDirs lists the directories that Usage reads.
func (o *Options) UsageDirs() []Dir {
	return slices.DeleteFunc(o.Dirs(), func(dir Dir) bool { return dir.Path != &o.ManifestsDir && dir.Path != &o.PKIDir })
}
