package planner

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

const (
	firstTestRetry, lastTestRetry = 5 * time.Minute, 4 * time.Hour
	// testTimeout fails a restore test that gives no result, such as one whose pod never starts.
	testTimeout = 3 * time.Hour
)

// planRestoreTest records the result of the restore test in progress, and begins a test that is due.
func (b *backups) planRestoreTest() {
	record, schedule, settings := &b.record.Bucket, plan.TestSchedule(b.settings, b.record.ID), plan.Digest(b.settings)
	if schedule.Never() {
		if record.Test = nil; record.TestFailures > 0 {
			// No later test could end the failure.
			record.LastTest, record.TestFailures = nil, 0
		}
		return
	}

	switch test, observed := record.Test, b.Observed.Backup; {
	case test == nil:
		if b.testIsDue(schedule, record.TestedSettings != settings) {
			b.beginTest(settings)
		}
	case observed.Test == test.ID && observed.TestResult != nil:
		b.recordTest(*observed.TestResult)
	case record.TestedSettings != settings:
		// The test may be waiting for a Secret that the plan no longer names.
		b.beginTest(settings)
	case b.Elapsed(&test.StartedAt, testTimeout):
		b.recordTest(v1.RestoreTest{Duration: metav1.Duration{Duration: testTimeout}, Message: "it gave no result within 3 hours; check its Job"})
	}
}

func (b *backups) beginTest(settings string) {
	record := &b.record.Bucket
	record.Test, record.TestedSettings, record.TestedSnapshot = b.newTask(), settings, record.LastSnapshot.Location
}

// recordTest dates the result by the controller's clock, from which the next test is scheduled.
func (b *backups) recordTest(result v1.RestoreTest) {
	record := &b.record.Bucket
	result.Time = metav1.NewTime(b.Now.Truncate(time.Second))
	if record.TestFailures++; result.Passed {
		record.TestFailures = 0
	}
	record.Test, record.LastTest = nil, &result
}

// testIsDue reports whether a restore test should begin. edited means that the settings differ from the last test's.
func (b *backups) testIsDue(schedule plan.Schedule, edited bool) bool {
	record := &b.record.Bucket
	switch last := record.LastTest; {
	case record.LastSnapshot == nil:
		return false
	case last == nil || schedule.Due(last.Time.Time, b.Now):
		return true
	case last.Passed:
		return edited && last.DigestsOnly
	default:
		// A new snapshot needs none of the objects that the test may have found damaged.
		return edited || record.TestedSnapshot != record.LastSnapshot.Location ||
			!b.Now.Before(last.Time.Add(backoff(record.TestFailures, firstTestRetry, lastTestRetry)))
	}
}

// awaitsPassedTest reports whether retention must wait, because an older backup may be the last good one. That is
// also so before the first result, since a journal that was lost may have held a failure.
func (b *backups) awaitsPassedTest() bool {
	last := b.record.Bucket.LastTest
	return !plan.TestSchedule(b.settings, b.record.ID).Never() && (last == nil || !last.Passed)
}
