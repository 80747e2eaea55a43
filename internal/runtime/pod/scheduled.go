package pod

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// scheduledJob records the Job of a scheduled snapshot.
type scheduledJob struct {
	Request string `json:"request"`
	// Created is true once the Job has existed, so that a Job that is gone is not run again.
	Created bool `json:"created,omitempty"`
}

func (m *member) scheduledJobMeta(request string) metav1.ObjectMeta {
	return m.metaOf(fmt.Sprintf("-snap-%.4x", sha256.Sum256([]byte(request))), roleSnapshot)
}

// followSnapshotRequest carries out spec.snapshot with a Job. It only logs its errors, so that they hold up neither
// an instruction nor the status.
func (m *member) followSnapshotRequest(ctx context.Context) {
	if err := m.advanceSnapshot(ctx); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "could not follow the Job of a scheduled snapshot")
	}
	if m.record.SnapshotJob != nil {
		m.requeueWithin(waitInterval)
	}
}

// advanceSnapshot acts only on a record that was saved by an earlier reconcile. So a Job is recorded before it is
// created, and its answer is recorded before it is deleted. Saving the record triggers the next reconcile.
func (m *member) advanceSnapshot(ctx context.Context) error {
	rec, host := &m.record, m.identity()
	host.Restarting = rec.Restart != nil
	due := runner.DueSnapshot(m.spec, host, rec.SnapshotAnswer)

	if current := rec.SnapshotJob; current != nil {
		answered := rec.SnapshotAnswer != nil && rec.SnapshotAnswer.Request == current.Request
		if !answered {
			wanted := due != nil && due.ID == current.Request && !rec.Retired
			if ended, err := m.pollScheduledJob(ctx, current, wanted); ended || wanted || err != nil {
				return err
			}
		}
		if err := m.jobs.Remove(ctx, m.scheduledJobMeta(current.Request)); err != nil {
			return err
		}
		rec.SnapshotJob = nil
	}
	if due == nil {
		return nil
	}
	if err := runner.SnapshotFits(due, host); err != nil {
		rec.SnapshotAnswer = runner.AnswerSnapshot(due.ID, err)
	} else {
		rec.SnapshotJob = &scheduledJob{Request: due.ID}
	}
	return nil
}

// pollScheduledJob starts or follows a Job, and records its answer once it has ended. A Job that is no longer wanted
// is not started, but its result still counts, since its snapshot is on the volume.
func (m *member) pollScheduledJob(ctx context.Context, current *scheduledJob, wanted bool) (ended bool, err error) {
	end := func(failure error) (bool, error) {
		m.record.SnapshotAnswer = runner.AnswerSnapshot(current.Request, failure)
		return true, nil
	}
	toRun := job.Job{Meta: m.scheduledJobMeta(current.Request)}
	found, err := read[batchv1.Job](ctx, m.client, m.clusterKey, toRun.Meta.Name)
	switch {
	case err != nil || (!exists(found) && !wanted):
		return false, err
	case !exists(found) && current.Created:
		return end(errors.New("its Job was deleted before the controller had read the result"))
	case wanted:
		if toRun, err = m.scheduledSnapshotJob(m.spec.Snapshot); err != nil {
			return end(err)
		}
	}

	progress, err := m.jobs.Follow(ctx, toRun)
	switch {
	case err != nil:
		return false, err
	case progress.Location != "":
		_, failure := m.readReport(progress.Location)
		return end(failure)
	case progress.Failure != "" && wanted:
		return end(errors.New(progress.Failure))
	default:
		current.Created = true
		return false, nil
	}
}

func (m *member) scheduledSnapshotJob(request *v1.SnapshotRequest) (job.Job, error) {
	wanted, err := m.snapshotJob(&v1.Instruction{Keep: request.Keep})
	wanted.Meta.Name = m.scheduledJobMeta(request.ID).Name
	wanted.Args = append(wanted.Args, "--scheduled", "--protect="+request.Protect)
	return wanted, err
}
