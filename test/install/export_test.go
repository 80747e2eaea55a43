package install

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod"
	"github.com/etcdplan/etcdplan/test/must"
)

// exportsForARecovery needs a member with a backup directory. Each reconcile is a new controller's, with the manager's roles.
func exportsForARecovery(b *backupEnv, member v1.EtcdMember) {
	t := b.t
	reconcile := func() cluster.ExportProgress {
		image := func(context.Context) (string, error) { return controllerImage, nil }
		platform := must.Have(staticpod.New(b.manager, staticpod.Options{Namespace: b.key.Namespace, Image: image}))(t)
		must.Have(platform.Observe(t.Context(), b.key, plan.Plan{}, []v1.EtcdMember{member}))(t)
		must.Check(t, platform.Apply(t.Context(), b.key, cluster.DesiredState{}))
		return must.Have(platform.Observe(t.Context(), b.key, plan.Plan{}, []v1.EtcdMember{member}))(t).Export
	}
	export := func() *batchv1.Job {
		found := &batchv1.Job{}
		_ = b.get("etcdplan-export", found) // a missing Job has no UID
		return found
	}
	prepare := func(sequence int64, id, identity string) {
		bucket := b.work.Bucket
		bucket.Time, bucket.Encryption = "2027-01-09T02:04:00Z", &v1.Encryption{SecretRef: &v1.SecretReference{Name: identity}}
		member.Spec.Instruction = &v1.Instruction{
			Sequence: sequence, Task: v1.TaskPrepare, Config: &b.work.Config, Bucket: &bucket, Recovery: &v1.RecoveryTask{ID: id, Replaces: "c1", From: v1.FromBackup},
		}
	}

	prepare(5, "first", "missing")
	mentions(t, reconcile(), true, `"Sequence":5`, "there is no Secret missing")
	must.Equal(t, export().UID, types.UID(""))

	prepare(6, "second", "bucket")
	must.Equal(t, reconcile(), cluster.ExportProgress{Sequence: 6})
	second := export()
	mentions(t, second, true, `"nodeName":"`+member.Name, `"path":"/var/lib/etcdplan/backup/spool"`, "--id=second", "--time=2027-01-09T02:04:00Z", "--identity-dir", `"automountServiceAccountToken":false`)
	mentions(t, second, false, "backup/client", "hostNetwork", "emptyDir")
	b.createPod("export-1", second.Spec.Template, `{phase: Failed, containerStatuses: [{name: snapshot, state: {terminated: {exitCode: 137, reason: OOMKilled}}}]}`)
	mentions(t, reconcile(), true, "OOMKilled")
	must.Equal(t, export().UID, second.UID)

	prepare(7, "third", "bucket")
	must.Equal(t, reconcile().Failure, "")
	must.Equal(t, reconcile(), cluster.ExportProgress{Sequence: 7})
	mentions(t, export(), true, "--id=third")

	member.Spec.Instruction = &v1.Instruction{Sequence: 7, Task: v1.TaskNone}
	must.Equal(t, reconcile(), cluster.ExportProgress{})
	must.Equal(t, export().UID, types.UID(""))
}
