package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/must"
)

// awaitBackedUp waits until the condition BackedUp has a reason.
func (c *testCluster) awaitBackedUp(reason string) {
	c.t.Helper()
	c.eventually("BackedUp to have the reason "+reason, func() bool { return conditions.GetReason(c.get(), v1.BackedUpCondition) == reason })
}

func TestBackupsToABucketOutliveTheJournalAndWriteNothing(t *testing.T) {
	e := newEnv(t)
	var observations atomic.Int32
	e.replaceController(spyOn(spy{observing: func(context.Context) { observations.Add(1) }}))
	c := e.running(planned(1, v36, rarely, func(s *spec) {
		s.Snapshots.URL, s.Snapshots.SecretRef = "s3://backups/etcd", &v1.SecretReference{Name: "keys"}
		s.Snapshots.ChangeInterval, s.Snapshots.TestSchedule = &metav1.Duration{Duration: time.Second}, s.Snapshots.Schedule
	}))
	awaitTest := func() *v1.BackupStatus {
		t.Helper()
		c.eventually("a restore test", func() bool { backup := c.get().Status.Backup; return backup != nil && backup.LastTest != nil })
		c.awaitBackedUp(v1.ReasonBackupCurrent)
		return c.get().Status.Backup
	}
	first, pids := awaitTest(), c.pids()
	if !first.LastTest.Passed || first.Location == "" || first.Earliest == nil || first.LastSnapshot == nil {
		t.Fatalf("the status has %+v, with the test %+v", first, first.LastTest)
	}

	// Any write to the API server moves the resource version of a list.
	apiStateAfter := func(wait time.Duration) string {
		target, end := observations.Load()+3, time.Now().Add(wait)
		c.eventually("the controller to look again", func() bool { return observations.Load() >= target && time.Now().After(end) })
		var members v1.EtcdMemberList
		must.Check(t, c.Client.List(c.deadline(), &members))
		return fmt.Sprint(members.ResourceVersion, len(c.recorded()))
	}
	before := apiStateAfter(0)
	expect(t, "the API server, while changes are uploaded", apiStateAfter(3*time.Second), before)

	must.Check(t, c.Client.Delete(c.deadline(), c.journal()))
	c.requestSnapshot("after the journal")
	c.awaitSnapshot("after the journal")
	second := awaitTest()
	expect(t, "the backups' location", second.Location, first.Location)
	if second.LastSnapshot.Revision <= first.LastSnapshot.Revision {
		t.Errorf("the request was answered with the snapshot %+v", second.LastSnapshot)
	}
	expect(t, "the processes", c.pids(), pids)
}

func TestInvalidBackupSettingsAreAnnounced(t *testing.T) {
	c := newEnv(t).running(planned(1, v36, rarely))
	c.awaitBackedUp(v1.ReasonBackupOnMembersOnly)
	c.edit(func(s *spec) { s.Snapshots.Schedule = "sometimes" })
	c.awaitStalled(v1.ReasonInvalidPlan, "spec.snapshots.schedule")
	expectText(t, conditions.GetMessage(c.get(), v1.BackedUpCondition), "last valid settings")

	must.Check(t, c.Client.Delete(c.deadline(), c.journal()))
	c.eventually("a warning", func() bool {
		return slices.ContainsFunc(c.recorded(), func(e rehearsal.Event) bool { return e.Warning && e.Reason == v1.ReasonBackupFailed })
	})

	const key = "AGE-SECRET-KEY-1HUNTER2"
	plan := c.get()
	patch := client.MergeFrom(plan.DeepCopy())
	plan.Spec.Snapshots.Encryption = &v1.Encryption{Recipients: []string{key}}
	rejection := fmt.Sprint(c.Client.Patch(c.deadline(), plan, patch))
	if expectText(t, rejection, "is a secret key"); strings.Contains(rejection, "HUNTER2") {
		t.Errorf("the API server quotes the key: %s", rejection)
	}
}
