// Package runner holds what the runners of all runtimes share: how they validate and dispatch an instruction, how
// they run a preflight check, and how they query etcd before they stop it.
//
// An instruction can arrive late, twice, or from a backup. A runner therefore compares it
// with its own host, never with the EtcdMember's status, before it acts.
package runner

import (
	"errors"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// IsNew reports whether the host has not answered an instruction yet.
func IsNew(in *v1.Instruction, host v1.EtcdMemberStatus) bool {
	return in != nil && in.Sequence > host.Sequence
}

// Fits returns why a new instruction must be rejected, or nil.
func Fits(in *v1.Instruction, host v1.EtcdMemberStatus) error {
	if in.Incarnation != host.Incarnation {
		return errors.New("the instruction is from before this member's node or pod was rebuilt")
	}
	starts := in.Task == v1.TaskFound || in.Task == v1.TaskJoin || in.Task == v1.TaskRestart || in.Task == v1.TaskPrepare || in.Task == v1.TaskRecover
	if starts && in.Config == nil {
		return errors.New("the instruction has no configuration")
	}

	switch in.Task {
	case v1.TaskFound:
		// Data with a configuration but no member ID belongs to an initial member that never served, and may be
		// bootstrapped again.
		if host.MemberID != "" || host.Data == v1.DataLost || (host.Data == v1.DataPresent && host.Config == nil) {
			return errors.New("a cluster is bootstrapped only where there is no member and no data")
		}
	case v1.TaskJoin:
		if host.Config != nil || host.Data != v1.DataNone {
			return errors.New("a member joins only where there is no member and no data")
		}
	case v1.TaskRestart, v1.TaskRetire, v1.TaskSnapshot:
		// A member is decommissioned even if its manifest is gone, so that its data still moves to a backup
		// directory.
		absent := host.Config == nil && (in.Task != v1.TaskRetire || host.MemberID == "")
		if absent || in.ClusterID != host.ClusterID || in.MemberID != host.MemberID {
			return fmt.Errorf("the instruction is for member %s of cluster %s, which does not run here", in.MemberID, in.ClusterID)
		}
	case v1.TaskRestartAPIServer:
		if host.APIServer == nil || len(in.Endpoints) == 0 || (host.ClusterID != "" && in.ClusterID != host.ClusterID) {
			return fmt.Errorf("the instruction is for an API server of cluster %s, which does not run here", in.ClusterID)
		}
	case v1.TaskPrepare, v1.TaskRecover:
		return fitsRecovery(in, host)
	default:
		return fmt.Errorf("the task %q is unknown to this version of etcdplan", in.Task)
	}

	if in.Task == v1.TaskRestart {
		if in.FromRevision != host.Config.Revision {
			return fmt.Errorf("the restart starts from configuration hash %s, but the member has %s", in.FromRevision, host.Config.Revision)
		}
		if host.Data != v1.DataPresent {
			return errors.New("the member has no data")
		}
		if in.Defragment != nil && (in.Config.Revision != in.FromRevision || in.Timeout == nil) {
			return errors.New("a restart that defragments needs the member's own configuration, and a timeout")
		}
	}
	return nil
}

// fitsRecovery lets a recovery use a host that has a member of the replaced cluster, or no member.
func fitsRecovery(in *v1.Instruction, host v1.EtcdMemberStatus) error {
	switch task := in.Recovery; {
	case task == nil:
		return errors.New("the instruction names no recovery")
	case host.ClusterID != "" && host.ClusterID != task.Replaces:
		return fmt.Errorf("the recovery replaces cluster %s, but the member here belongs to cluster %s", task.Replaces, host.ClusterID)
	case in.Task == v1.TaskRecover && (host.Prepared == nil || host.Prepared.ID != task.ID):
		return errors.New("no data was prepared here for this recovery")
	case in.Task == v1.TaskPrepare && task.From == v1.FromSurvivor && (!host.Fenced || host.Data != v1.DataPresent):
		return errors.New("a recovery from a survivor needs a stopped member with its data")
	default:
		return nil
	}
}

// LowersMinor reports whether a change goes to an older minor version, which may be unable to read the data.
func LowersMinor(from, to *v1.MemberConfig) bool {
	return from != nil && version.Of(to.Version).Minor < version.Of(from.Version).Minor
}

// CanRead returns an error if config's etcd is too old for data that needs dataVersion.
// Past the point of no return, this is what keeps an old binary from starting.
func CanRead(config *v1.MemberConfig, dataVersion string) error {
	if version.Of(config.Version).Minor < version.Of(dataVersion).Minor {
		return fmt.Errorf("the data is already at %s, which etcd %s cannot read", dataVersion, config.Version)
	}
	return nil
}

// AdmitsCAs returns an error unless a program could start with these CAs, and reach the members.
func AdmitsCAs(status *v1.CertificatesStatus, trustedCAs string) error {
	switch {
	case trustedCAs != "" && !status.Holds(trustedCAs):
		return errors.New("the new CA has not arrived here")
	case trustedCAs == "" && status != nil && status.Previous != "" && status.Stage != v1.CARetire:
		return errors.New("a certificate here still needs the previous CA")
	default:
		return nil
	}
}
