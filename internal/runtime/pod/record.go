package pod

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

const (
	recordFormat = 1
	recordKey    = "record"
	// recordAnnotation holds a copy of the record on the PVC, so that a volume says whose data it holds.
	recordAnnotation = "etcdplan.dev/record"

	stateVariable, clusterVariable, tokenVariable = "ETCD_INITIAL_CLUSTER_STATE", "ETCD_INITIAL_CLUSTER", "ETCD_INITIAL_CLUSTER_TOKEN"
)

// record is the runner's memory of a slot, in a ConfigMap. Every later release must be able to read it.
type record struct {
	Format      int        `json:"format"`
	Incarnation string     `json:"incarnation,omitempty"`
	Sequence    int64      `json:"sequence,omitempty"`
	Outcome     v1.Outcome `json:"outcome,omitempty"`
	Detail      string     `json:"detail,omitempty"`

	ClusterID string           `json:"clusterID,omitempty"`
	MemberID  string           `json:"memberID,omitempty"`
	Config    *v1.MemberConfig `json:"config,omitempty"`
	// DataDir is new for each member, since a volume may come with an earlier one's data.
	DataDir string `json:"dataDir,omitempty"`
	// Token is set for an initial member, and Peers for a joining member, until the member has Served.
	Token  string    `json:"token,omitempty"`
	Peers  []v1.Peer `json:"peers,omitempty"`
	Served bool      `json:"served,omitempty"`
	// ServedFrom is when the run that first served began, by its node's clock.
	ServedFrom time.Time `json:"servedFrom,omitzero"`
	Retired    bool      `json:"retired,omitempty"`

	Restart *restart `json:"restart,omitempty"`
	// DataVersion is the data's last known version. It is kept from a restart until the member is ready.
	DataVersion string `json:"dataVersion,omitempty"`
	// Newer is the configuration from before a downgrade. It is kept until the older minor version has been shown
	// to read the data.
	Newer *v1.MemberConfig `json:"newer,omitempty"`

	// Snapshots are the snapshots on the volume, as the last Job saw them.
	Snapshots      []v1.SavedSnapshot `json:"snapshots,omitempty"`
	SnapshotAnswer *v1.SnapshotAnswer `json:"snapshotAnswer,omitempty"`
	// SnapshotJob is set from before a scheduled snapshot's Job is created, until that Job has been deleted.
	SnapshotJob *scheduledJob `json:"snapshotJob,omitempty"`

	Fence       *fence       `json:"fence,omitempty"`
	Preparation *preparation `json:"preparation,omitempty"`
	// Resuming is true from the end of a fence until the member's objects let it run again, even if it is released meanwhile.
	Resuming bool `json:"resuming,omitempty"`
	// Unused are the directories of preparations that were given up, until they have been emptied.
	Unused []string `json:"unused,omitempty"`
	// Recovered is set if a recovery has started the member's cluster here, and Kept are the data directories from before.
	Recovered *v1.RecoveryReport `json:"recovered,omitempty"`
	Kept      []keptDir          `json:"kept,omitempty"`
	// Replaced is true if the member was retired because a recovery had replaced its cluster.
	Replaced bool `json:"replaced,omitempty"`
}

// restart is a restart in progress. It ends when the new pod is ready, or when the deadline has passed.
type restart struct {
	Instruction v1.Instruction  `json:"instruction"`
	From        v1.MemberConfig `json:"from"`
	Deadline    time.Time       `json:"deadline"`

	Defragmentation *defragmentation `json:"defragmentation,omitempty"`
}

func parseRecord(text string) (parsed record, err error) {
	if err := json.Unmarshal([]byte(text), &parsed); err != nil {
		return record{}, fmt.Errorf("it is damaged: %w", err)
	}
	if parsed.Format > recordFormat {
		return record{}, fmt.Errorf("it has format %d, which only a newer controller can read", parsed.Format)
	}
	return parsed, nil
}

func (rec record) String() string {
	rec.Format = recordFormat
	encoded, _ := json.Marshal(rec) // plain data always encodes
	return string(encoded)
}

// withoutInstructions returns the record as it is copied to the PVC. A rebuilt record must not take earlier
// instructions for its own.
func (rec record) withoutInstructions() record {
	rec.Incarnation, rec.Sequence, rec.Outcome, rec.Detail, rec.Restart = "", 0, "", "", nil
	rec.SnapshotJob, rec.Resuming = nil, false
	return rec
}

// loadRecord reads the record from the ConfigMap. Without the ConfigMap it uses the PVC's copy, and without the
// PVC a blank record.
func (m *member) loadRecord() (err error) {
	if exists(m.stored) {
		if m.record, err = parseRecord(m.stored.Data[recordKey]); err != nil {
			return fmt.Errorf("the ConfigMap %s cannot be read (%w); delete it, and etcdplan rebuilds it from the member's PVC", m.name(), err)
		}
		return nil
	}
	m.stored.ObjectMeta = m.ownMeta()
	if exists(m.pvc) {
		if m.record, err = parseRecord(m.pvc.Annotations[recordAnnotation]); err != nil {
			return fmt.Errorf("the PVC %s may hold data, but its annotation %s cannot be read (%w); label it %s=true to go on without it",
				m.name(), recordAnnotation, err, retiredLabel)
		}
	}
	m.record.Incarnation = rand.Text()
	return nil
}

// saveRecord writes the record by compare-and-swap. It must succeed before anything that it records is done.
func (m *member) saveRecord(ctx context.Context) error {
	// The kubelet reads these variables at each start of etcd, so changing them needs no new pod. With the state
	// "existing" and no peers, a member that has lost its data can neither bootstrap nor rejoin.
	state, cluster, token := "existing", runner.InitialCluster(m.name(), m.peerURL(), m.record.Peers), "none"
	if m.record.Token != "" {
		state, token = "new", m.record.Token
	}
	data := map[string]string{recordKey: m.record.String(), stateVariable: state, clusterVariable: cluster, tokenVariable: token}
	if maps.Equal(data, m.stored.Data) {
		return nil
	}
	m.stored.Data = data
	return m.write(ctx, m.stored)
}
