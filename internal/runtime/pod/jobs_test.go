package pod

import (
	"slices"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// Under SELinux, the running etcd loses access to whatever the Job mounts.
func TestASnapshotJobMountsNothingThatEtcdHasOpen(t *testing.T) {
	for want, bucket := range map[string]*v1.Bucket{"--dir=/var/lib/etcd/snapshots": nil, "--spool-dir=/var/lib/etcd/snapshots": {URL: "s3://backups"}} {
		wanted := must.Have(servedMember(t).snapshotJob(&v1.Instruction{Bucket: bucket, Keep: 1}))(t)
		var mounted []string
		for _, mount := range wanted.Mounts {
			if mount.Name == dataMount.Name {
				mounted = append(mounted, mount.SubPath+" at "+mount.MountPath)
			}
		}
		if !slices.Equal(mounted, []string{"snapshots at /var/lib/etcd/snapshots"}) || !slices.Contains(wanted.Args, want) {
			t.Errorf("it mounts %q and runs %q, want only the snapshots, and %s", mounted, wanted.Args, want)
		}
	}
}
