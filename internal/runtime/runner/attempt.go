package runner

import (
	"fmt"
	"path"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// preparedFor is how long prepared data waits for a recovery that has stopped no member.
const preparedFor = time.Hour

// Attempt is a host's memory of the task Prepare. Its JSON is stored in the records of members in pods.
type Attempt struct {
	ID       string            `json:"id"`
	From     v1.RecoverySource `json:"from"`
	Sequence int64             `json:"sequence"`
	// Since is when the task began, and later when it ended.
	Since time.Time `json:"since"`
}

// NewAttempt returns the attempt that an instruction begins.
func NewAttempt(in *v1.Instruction, now time.Time) Attempt {
	return Attempt{ID: in.Recovery.ID, From: in.Recovery.From, Sequence: in.Sequence, Since: now.UTC().Truncate(time.Second)}
}

// IsAbandoned reports whether nothing will use the attempt's data, so that the host should delete it.
func (a Attempt) IsAbandoned(spec v1.EtcdMemberSpec, host v1.EtcdMemberStatus, now time.Time) bool {
	in := spec.Instruction
	asked := IsNew(in, host) && in.Recovery != nil && in.Recovery.ID == a.ID
	switch {
	case a.From == v1.FromSurvivor && !MustStayStopped(spec, host):
		// The member is about to accept writes that the data lacks.
		return true
	case host.Prepared == nil:
		return !asked || in.Sequence != a.Sequence
	case IsNew(in, host):
		return !asked || (in.Task != v1.TaskPrepare && in.Task != v1.TaskRecover)
	default:
		withdrawn := in != nil && in.Task == v1.TaskNone && in.Sequence == a.Sequence
		return withdrawn || host.Sequence > a.Sequence || (spec.Fence == nil && now.Sub(a.Since) > preparedFor)
	}
}

// MustStayStopped reports whether a recovery keeps the host's member from running: its cluster is fenced, or the host
// is about to start a new cluster in its place.
func MustStayStopped(spec v1.EtcdMemberSpec, host v1.EtcdMemberStatus) bool {
	if host.Config == nil || host.ClusterID == "" {
		return false
	}
	in := spec.Instruction
	return (spec.Fence != nil && spec.Fence.ClusterID == host.ClusterID) || (IsNew(in, host) && in.Task == v1.TaskRecover && Fits(in, host) == nil)
}

// CheckRecoverySource returns an error unless the task Prepare names a source that the host may read. snapshotsDir
// holds the host's snapshots.
func CheckRecoverySource(in *v1.Instruction, snapshotsDir string) error {
	switch task := in.Recovery; {
	case task.From == v1.FromSurvivor || in.Bucket != nil:
		return nil
	case task.Snapshot == "":
		return fmt.Errorf("the recovery from %s names neither a bucket nor a snapshot", task.From)
	case path.Join(snapshotsDir, path.Base(task.Snapshot)) != task.Snapshot:
		return fmt.Errorf("%s is not one of the snapshots in %s", task.Snapshot, snapshotsDir)
	default:
		return nil
	}
}
