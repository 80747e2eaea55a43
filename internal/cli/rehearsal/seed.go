package rehearsal

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// CheckSeed returns why the first plan cannot start from a snapshot, or nil.
func CheckSeed(path string, first *v1.EtcdLifecyclePlan) error {
	return source.Check(path, first.Spec.Upgrade.Version)
}
