package agent

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/wal"
)

// epoch is the latest recovery or restore that a node knows of. Each node keeps it in epoch.json, and passes it on.
type epoch struct {
	v1.RecoveryReport
	// FirstRevision is the revision at which the new cluster has started.
	FirstRevision int64 `json:"firstRevision,omitempty"`
	// Founders are the members that the new cluster started with. Each gets its data from a restore on its own node.
	Founders []v1.Peer `json:"founders"`
	// Members are the new cluster's members, as last heard from one of them.
	Members []v1.Peer `json:"members"`
	// Former are the nodes of the replaced clusters, which are told for ever.
	Former []node `json:"former,omitempty"`
	// PresumedLost are the replaced clusters that were known only from backups, with the time of the restore.
	PresumedLost map[string]time.Time `json:"presumedLost,omitempty"`
}

func (o Options) epochPath() string { return filepath.Join(o.StateDir, "epoch.json") }

// loadEpoch returns nil if the file is missing or damaged. The other nodes then tell the epoch again.
func (o Options) loadEpoch() *epoch {
	stored, _ := readJSON[epoch](o.epochPath())
	return stored
}

// newEpoch returns the epoch of a recovery on this node, which starts a cluster of the founders. Each founder needs
// its name, its peer URL and its client URL. The report needs neither Epoch nor At, and its Replaced needs only the
// clusters that this recovery replaces. others are any nodes of those clusters that this node may not know, and heard
// are the epochs that other nodes have.
func (a *agent) newEpoch(report v1.RecoveryReport, founders []v1.Peer, others []node, heard ...*epoch) *epoch {
	next := &epoch{RecoveryReport: report, Founders: founders, Members: founders, Former: slices.Concat(a.otherNodes(), others, nodesOf(founders))}
	// The time orders two recoveries that know nothing of each other.
	next.Epoch, next.At = time.Now().Unix(), metav1.NewTime(time.Now().Truncate(time.Second))
	known := slices.DeleteFunc(append([]*epoch{a.loadEpoch()}, heard...), func(e *epoch) bool { return e == nil })
	// A restore that several nodes run is one recovery.
	for _, earlier := range known {
		if earlier.ClusterID == next.ClusterID {
			next.Epoch, next.At = earlier.Epoch, earlier.At
		}
	}
	for _, earlier := range known {
		if next.absorb(earlier); earlier.ClusterID != next.ClusterID {
			next.Epoch = max(next.Epoch, earlier.Epoch+1)
		}
	}
	next.absorb(next)
	return next
}

// saveEpoch records the epoch of a recovery on this node. The node passes it on by itself once its data is the new
// cluster's.
func (o Options) saveEpoch(e *epoch) error {
	return o.changeRecords(func() error { return writeJSON(o.epochPath(), e) })
}

// absorb adds another epoch's clusters and nodes to those that e has replaced.
func (e *epoch) absorb(other *epoch) {
	var replaced []string
	for _, id := range slices.Concat(other.Replaced, []string{other.ClusterID}, e.Replaced) {
		if id != "" && id != e.ClusterID && !slices.Contains(replaced, id) {
			replaced = append(replaced, id)
		}
	}
	e.Replaced, e.Former = replaced, distinct(slices.Concat(e.Former, other.Former))
	e.PresumedLost = withEntries(e.PresumedLost, other.PresumedLost)
	if other.ClusterID != e.ClusterID {
		e.Former = distinct(slices.Concat(e.Former, nodesOf(other.Members)))
	}
}

// replaces reports whether the epoch, which may be nil, has replaced a cluster.
func (e *epoch) replaces(clusterID string) bool {
	return e != nil && slices.Contains(e.Replaced, clusterID)
}

// concerns reports whether the epoch, which may be nil, has started or replaced a cluster.
func (e *epoch) concerns(clusterID string) bool {
	return e != nil && (e.ClusterID == clusterID || e.replaces(clusterID))
}

// isRelatedTo reports whether two epochs have a cluster in common, as two recoveries of one cluster do.
func (e *epoch) isRelatedTo(other *epoch) bool {
	return e.concerns(other.ClusterID) || slices.ContainsFunc(other.Replaced, e.concerns)
}

// follows reports whether e is the later of two related epochs. A recovery follows the cluster that it has replaced,
// whatever the clocks said. Otherwise the higher number wins.
func (e *epoch) follows(other *epoch) bool {
	if forward, backward := e.replaces(other.ClusterID), other.replaces(e.ClusterID); forward != backward {
		return forward
	}
	return cmp.Or(cmp.Compare(e.Epoch, other.Epoch), cmp.Compare(e.ClusterID, other.ClusterID)) > 0
}

// merge returns the later of two related epochs, with the earlier epoch's cluster among those that it has replaced.
// So of two recoveries on two sides of a partition, every node comes to follow the same one. own may be nil.
func merge(own, told *epoch) *epoch {
	if own == nil {
		return new(*told)
	}
	later, earlier := *own, told
	if told.follows(own) {
		later, earlier = *told, own
	}
	later.Epoch = max(own.Epoch, told.Epoch)
	later.absorb(earlier)
	return &later
}

// awaitsRestoreAt reports whether the node at an address is to get the new cluster's data from its own restore. That
// ends when the cluster removes the node's member.
func (e *epoch) awaitsRestoreAt(address string) bool {
	isThere := func(member v1.Peer) bool { return hostOf(member.PeerURL) == address }
	return slices.ContainsFunc(e.Founders, isThere) && slices.ContainsFunc(e.Members, isThere)
}

// dataCluster returns the cluster whose data the node has, or "" if it has none that can be read.
func (o Options) dataCluster() string {
	id, _ := wal.ClusterID(o.DataDir)
	return id
}

// ownCluster returns the cluster that the node's member or API server belongs to, or "" if that is not known. The data
// comes first, since the records survive `kubeadm reset`.
func (a *agent) ownCluster() string {
	return cmp.Or(a.dataCluster(), a.rejoinedCluster(), a.journal.Member.ClusterID, a.loadRoster().ClusterID)
}

// currentEpoch returns the epoch that the node vouches for, or nil: the epoch of the cluster that it is in, or the
// epoch that has stopped it.
//
// epoch.json alone proves nothing. It survives `kubeadm reset`, and `kubeadm init` at the same address gives a new
// cluster the ID of the cluster that was replaced.
func (o Options) currentEpoch() *epoch {
	if note, _ := o.loadStopNote(); note != nil && note.Replaced != nil { // the tick reports a damaged note
		return note.Replaced
	}
	if stored := o.loadEpoch(); stored != nil && stored.ClusterID == cmp.Or(o.dataCluster(), o.rejoinedCluster()) {
		return stored
	}
	return nil
}

// replacedBy returns the epoch that has replaced the cluster whose data the node still has, or nil. Such a node must
// not recover from that data.
func (a *agent) replacedBy() *epoch {
	if current := a.currentEpoch(); current.replaces(a.ownCluster()) {
		return current
	}
	return nil
}

// recoveryReport returns the node's status.recovered.
func (o Options) recoveryReport() *v1.RecoveryReport {
	if current := o.currentEpoch(); current != nil {
		return &current.RecoveryReport
	}
	return nil
}
