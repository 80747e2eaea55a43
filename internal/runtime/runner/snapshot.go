package runner

import (
	"errors"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

// IsBusy reports whether a host has work to which a scheduled snapshot must yield, or is not to be touched.
func IsBusy(spec v1.EtcdMemberSpec, host v1.EtcdMemberStatus) bool {
	return IsNew(spec.Instruction, host) || host.Restarting || host.Joining || spec.Released || Stopped(spec) || MustStayStopped(spec, host)
}

// DueSnapshot returns the request for a snapshot that should be in progress now, or nil.
func DueSnapshot(spec v1.EtcdMemberSpec, host v1.EtcdMemberStatus, last *v1.SnapshotAnswer) *v1.SnapshotRequest {
	if request := spec.Snapshot; request != nil && request.ID != "" && (last == nil || last.Request != request.ID) && !IsBusy(spec, host) {
		return request
	}
	return nil
}

// SnapshotFits returns why a request for a snapshot must be rejected, or nil.
func SnapshotFits(request *v1.SnapshotRequest, host v1.EtcdMemberStatus) error {
	switch {
	case host.ClusterID == "" || request.ClusterID != host.ClusterID:
		return fmt.Errorf("the request is for cluster %s, which has no member here", request.ClusterID)
	case host.State != v1.StateRunning:
		return errors.New("the member is not running")
	case request.Keep < 1:
		return errors.New("the request keeps no snapshot")
	default:
		return nil
	}
}

// AnswerSnapshot returns the answer to a request that has ended.
func AnswerSnapshot(request string, failure error) *v1.SnapshotAnswer {
	answer := &v1.SnapshotAnswer{Request: request}
	if failure != nil {
		answer.Error = logs.PlainText(failure.Error())
	}
	return answer
}

// AnswerBySnapshot returns the last answer, once a snapshot before a version change is on the host's disk. That
// snapshot answers a request that is still open. The request could not name it in Protect, and so might replace it.
func AnswerBySnapshot(request *v1.SnapshotRequest, last *v1.SnapshotAnswer) *v1.SnapshotAnswer {
	if request == nil || (last != nil && last.Request == request.ID) {
		return last
	}
	return AnswerSnapshot(request.ID, nil)
}
