// Package inspection describes one control-plane node, as `etcdplan doctor` finds it. It holds facts, and judges none.
//
// An inspection travels as JSON from an agent's pod to a command of any release, so the fields keep their names. It holds
// no key and no stored value.
package inspection

import (
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
)

// Node is one inspection.
type Node struct {
	// ClientURL is where the node's member serves clients, or would serve them.
	Name, ClientURL string
	// At is the node's own time.
	At time.Time
	// Managed is true if a plan has adopted the node, and has not released it.
	Managed               bool
	ManifestsDir, DataDir string
	// RecoverFlags and QuotaFlags are what `etcdplan recover` and `etcdplan quota` need on this node, if it differs from
	// their defaults.
	RecoverFlags, QuotaFlags []string
	// Doubts has each of etcd's directories that the inspection may have missed. It reports no fault of such a directory.
	Doubts []Doubt
	// ByAgent is true if the directories are the agent's, and false if they are the command's. The command sets it.
	ByAgent bool `json:"-"`

	Hold     Hold
	Manifest Manifest
	Data     Data
	Process  Process

	// Etcd is the answer of the node's member. It is nil if the node has no address or no client certificate to ask with.
	// NoClient then says what is wrong with the certificate.
	Etcd     *cluster.EndpointStatus
	NoClient string
	// Others are the other voting members, as far as the node knows them.
	Others []Other
	// Healthy is true if the member completes a read that needs the quorum, if only on its metrics listener.
	Healthy bool
	// CureReason and CureMessage are set if the node's agent is in charge of curing NOSPACE.
	CureReason, CureMessage string
	// Survey has the other nodes' answers. It is set only if the member is not healthy.
	Survey *survey.Survey

	Certificates []Certificate
	// HasCAKey is false under an external CA.
	HasCAKey bool
	Disks    []Disk
	// Vitals are set only if the member answers.
	Vitals *cluster.Vitals
}

// Doubt is a directory that is not etcd's, or is only a guess.
type Doubt struct {
	// Flag sets the directory, and Read is the path that the inspection had.
	Flag, Read string
	// Used is the path in etcd's manifest. It is empty if no manifest shows the path.
	Used string
}

// Other is another member, as this node finds it.
type Other struct {
	Name string
	Etcd cluster.EndpointStatus
	// Clock is nil if the member does not answer.
	Clock *cluster.Clock
}

// Hold says what etcdplan itself does to the node that keeps etcd from running.
type Hold struct {
	// Error says why the records of a stop or a recovery cannot be read.
	Error string
	// Command is recover, restore or renew-certificates, if that command has begun on the node, and has not finished.
	// Ordered is true if the agent recovers for spec.recovery.
	Command string
	Ordered bool
	// Locked is true while a recovery, a restore or a stop is at work on the node.
	Locked bool
	// Stopped is true while a recovery keeps etcd and the API server stopped. By names the node that recovers.
	Stopped bool
	By      string
	// Starting is true once the stopped pods are to run again.
	Starting bool
	// ReplacedBy is the ID of the cluster that has replaced the node's cluster. AwaitsRestore is true if that cluster
	// expects a restore on this node.
	ReplacedBy    string
	AwaitsRestore bool
	// Rejoining is true from the end of such a fence until the node has a voting member.
	Rejoining bool
	// RestartBegan is set while the agent restarts etcd.
	RestartBegan *time.Time
}

// Manifest describes etcd's manifest.
type Manifest struct {
	// File is empty if no manifest runs etcd.
	File string
	// Faults say why the manifests cannot be read or managed.
	Faults []string
	// Expected is true if the node has had a member, or if its API server uses only a member on this node.
	Expected bool
	// Backup is the path of the agent's newest copy of etcd.yaml, and BackupImage is the image in that copy.
	Backup, BackupImage string
}

// Data describes etcd's data directory.
type Data struct {
	Present bool
	// Lost is true if the member has had data, and has it no longer.
	Lost bool
	// Error says why the directory cannot be read.
	Error string
}

// Process describes the latest start of etcd's container.
type Process struct {
	// Running is true if a process has the database open.
	Running bool
	// Log is the path of the container's log. It is empty if the kubelet has started no container.
	Log      string
	Restarts int
	// LastExit is the reason in the log. It is empty while the process runs.
	LastExit string
}

// Certificate is one certificate's file.
type Certificate struct {
	Path string
	// Name is the certificate's name in `kubeadm certs renew`. It is empty for a CA.
	Name                string
	NotBefore, NotAfter time.Time
	// Error says why the file cannot be read. Unseen is true instead if the file's directory is not mounted in the agent.
	Error  string
	Unseen bool
}

// Disk is the file system that holds a directory.
type Disk struct {
	Dir         string
	Free, Total int64
	Error       string
}
