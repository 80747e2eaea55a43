package rehearsal

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/version"
)

// CheckSeed returns why the first plan cannot start from a snapshot, or nil.
func CheckSeed(path string, first *v1.EtcdLifecyclePlan) error {
	if err := snapshot.Verify(path); err != nil {
		return err
	}
	series, err := runner.DataVersion(path)
	if err != nil {
		return err
	}
	// etcd itself would take a skipped minor without a word.
	taken, planned := version.Of(series), version.Of(first.Spec.Upgrade.Version)
	if taken.Known() && (planned.Minor < taken.Minor || planned.Minor > taken.Minor+1) {
		return fmt.Errorf("it was taken by etcd %s, and the first plan runs %s; begin with a plan for %[1]s", series, planned)
	}
	return nil
}
