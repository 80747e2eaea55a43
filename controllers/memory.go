package controllers

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Memory is what a process knows about its plans beyond their journals. It outlasts connections, and may outlast a
// term as the leader. The zero value is ready for use.
type Memory struct {
	mu    sync.Mutex
	byKey map[types.NamespacedName]*planMemory
}

// planMemory is the Memory of one plan. One reconcile uses it at a time.
type planMemory struct {
	// uid is empty for a plan that is deleted.
	uid types.UID
	// highest is the HighestRevision of the latest decision.
	highest *v1.RevisionMark
	// backup is the Backup of the latest decision that had one.
	backup *cluster.BackupMetrics
	// usage is the measurement that the warning about the quota cites.
	usage *cluster.Usage

	// goneAt is when the plan was first found to be deleted. announced is the message of the latest Event since
	// then.
	goneAt    time.Time
	announced string
}

// of returns a plan's memory. If the plan has been deleted or created again, only the highest revision is kept,
// since that belongs to the cluster.
func (m *Memory) of(key types.NamespacedName, uid types.UID) *planMemory {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byKey == nil {
		m.byKey = map[types.NamespacedName]*planMemory{}
	}
	if known := m.byKey[key]; known == nil {
		m.byKey[key] = &planMemory{uid: uid}
	} else if known.uid != uid {
		m.byKey[key] = &planMemory{uid: uid, highest: known.highest}
	}
	return m.byKey[key]
}

func (m *Memory) forget(key types.NamespacedName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byKey, key)
}
