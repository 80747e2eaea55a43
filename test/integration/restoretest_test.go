package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fluxcd/pkg/runtime/conditions"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestABucketIsBackedUpAndTested(t *testing.T) {
	c := newEnv(t).running(planned(3, v36, func(s *spec) {
		s.Snapshots = v1.Snapshots{URL: "s3://backups/etcd", SecretRef: &v1.SecretReference{Name: "bucket"}}
	}))
	plan := c.await("a restore test", func(plan *v1.EtcdLifecyclePlan) bool {
		return plan.Status.Backup != nil && plan.Status.Backup.LastTest != nil
	})
	status := plan.Status.Backup
	if test := status.LastTest; !test.Passed || test.HashRevision == 0 || test.Revision < status.LastSnapshot.Revision || test.Duration.Duration <= 0 {
		t.Errorf("the test's result is %+v", test)
	}
	expect(t, "the reason", conditions.GetReason(plan, v1.BackedUpCondition), v1.ReasonBackupCurrent)
	expect(t, "BackedUp", conditions.IsTrue(plan, v1.BackedUpCondition), true)
	expect(t, "the snapshot's size", must.Have(os.Stat(status.LastSnapshot.Location))(t).Size(), status.LastSnapshot.Bytes)
	expect(t, "the snapshot's folder", filepath.Dir(filepath.Dir(status.LastSnapshot.Location)), status.Location)
}
