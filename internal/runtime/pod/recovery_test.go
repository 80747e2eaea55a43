package pod

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
	"github.com/etcdplan/etcdplan/test/must"
)

const preparedResult = `{"id":"r1","clusterID":"c2","revision":9,"version":"3.6","memberID":"b1","sourceBytes":100,"source":"a log"}`

// testSlot runs one slot on a real API server. The test acts as the kubelet and as the controllers of Kubernetes.
type testSlot struct {
	slot
	t      *testing.T
	api    client.Client
	spec   v1.EtcdMemberSpec
	status v1.EtcdMemberStatus
}

// newTestSlot gives the slot a member that has served on the node, unless node is empty.
func newTestSlot(t *testing.T, api client.Client, plan string, number int, node string) *testSlot {
	s := &testSlot{slot: slot{clusterKey{Namespace: "store", Name: plan}, number}, t: t, api: api}
	s.spec.Pod = &v1.PodSettings{Storage: v1.Storage{Size: "1Gi"}, Serving: node != ""}
	if node != "" {
		pvc := decode[corev1.PersistentVolumeClaim](t, `spec: {accessModes: [ReadWriteOnce], volumeName: v, resources: {requests: {storage: 1Gi}}}`)
		pvc.ObjectMeta = s.ownMeta()
		must.Check(t, api.Create(t.Context(), pvc))
		must.Check(t, api.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: s.ownMeta(), Data: map[string]string{recordKey: storedRecord}}))
		s.reconcile()
		template := object[appsv1.StatefulSet](s, s.name()).Spec.Template
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace, pod.Name, pod.Spec.NodeName = s.Namespace, s.name()+"-0", node
		must.Check(t, api.Create(t.Context(), pod))
	}
	s.reconcile()
	return s
}

func object[T any, P interface {
	*T
	client.Object
}](s *testSlot, name string) P {
	return must.Have(read[T, P](s.t.Context(), s.api, s.clusterKey, name))(s.t)
}

// reconcile runs until nothing is left to do. Each pass is a new controller's.
func (s *testSlot) reconcile() {
	s.t.Helper()
	for range 4 {
		r := &Runtime{client: s.api, jobs: job.Runner{Client: s.api, Image: func(context.Context) (string, error) { return "controller", nil }}}
		m := &member{Runtime: r, slot: s.slot, now: time.Now(), spec: s.spec, reported: s.status, next: restInterval}
		s.status = must.Have(m.run(s.t.Context()))(s.t)
		if set := m.set; exists(set) {
			set.Status.ObservedGeneration = set.Generation
			must.Check(s.t, client.IgnoreNotFound(s.api.Status().Update(s.t.Context(), set)))
		}
	}
}

func (s *testSlot) replicas() int32 { return *object[appsv1.StatefulSet](s, s.name()).Spec.Replicas }

func (s *testSlot) endPod() {
	must.Check(s.t, s.api.Delete(s.t.Context(), object[corev1.Pod](s, s.name()+"-0"), client.GracePeriodSeconds(0)))
	s.reconcile()
}

func (s *testSlot) jobs() []batchv1.Job {
	var jobs batchv1.JobList
	must.Check(s.t, s.api.List(s.t.Context(), &jobs, client.MatchingLabels{memberLabel: s.name()}))
	return jobs.Items
}

// endJob checks the command of the slot's only Job, and what it mounts of the volume. It then gives that Job a result.
func (s *testSlot) endJob(command, mounts string, end corev1.ContainerStateTerminated) {
	s.t.Helper()
	jobs := s.jobs()
	if len(jobs) != 1 {
		s.t.Fatalf("want one Job for %s, got %d, with the status %+v", command, len(jobs), s.status)
	}
	pod := &corev1.Pod{ObjectMeta: jobs[0].Spec.Template.ObjectMeta, Spec: jobs[0].Spec.Template.Spec}
	var mounted []string
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		if mount.Name == dataMount.Name {
			mounted = append(mounted, map[bool]string{true: "reads ", false: "writes "}[mount.ReadOnly]+strings.Replace(mount.SubPath, strings.ToLower(s.status.Incarnation[:min(8, len(s.status.Incarnation))]), "i", 1))
		}
	}
	must.Equal(s.t, pod.Spec.Containers[0].Args[1]+" "+strings.Join(mounted, ", "), command+" "+mounts)
	pod.Namespace, pod.GenerateName = s.Namespace, jobs[0].Name
	must.Check(s.t, s.api.Create(s.t.Context(), pod))
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "snapshot", State: corev1.ContainerState{Terminated: &end}}}
	must.Check(s.t, s.api.Status().Update(s.t.Context(), pod))
	s.reconcile()
	must.Equal(s.t, len(s.jobs()), 0)
}

func (s *testSlot) instruct(sequence int64, name v1.Task, from v1.RecoverySource, change func(*v1.Instruction)) {
	s.spec.Instruction = &v1.Instruction{
		Sequence: sequence, Task: name, Incarnation: s.status.Incarnation, ClusterID: s.status.ClusterID, MemberID: s.status.MemberID,
		Config: &v1.MemberConfig{Revision: "r", Version: "3.6.17"}, Recovery: &v1.RecoveryTask{ID: "r1", Replaces: "c1", From: from},
	}
	if change != nil {
		change(s.spec.Instruction)
	}
	s.reconcile()
}

func (s *testSlot) fence() {
	s.spec.Fence = &v1.Fence{ClusterID: "c1", ReadLog: true}
	s.reconcile()
}

func (s *testSlot) prepareFromLog() {
	s.t.Helper()
	s.fence()
	s.endPod()
	s.endJob("log", "reads i-2", corev1.ContainerStateTerminated{Message: `{"term":2,"index":40}`})
	must.Equal(s.t, *s.status.Log, v1.LogPosition{Term: 2, Index: 40})
	s.instruct(5, v1.TaskPrepare, v1.FromSurvivor, nil)
	s.endJob("prepare", "writes i-5, reads i-2", corev1.ContainerStateTerminated{Message: preparedResult})
	must.Equal(s.t, s.status.Prepared.ClusterID, "c2")
}

func TestRecoveryInPods(t *testing.T) {
	node := decode[corev1.Node](t, `{metadata: {name: up}, status: {conditions: [{type: Ready, status: "True"}]}}`)
	api := realAPI(t, node)

	t.Run("a replaced cluster stays stopped, whatever is lost", func(t *testing.T) {
		survivor, cutOff := newTestSlot(t, api, "a", 1, "up"), newTestSlot(t, api, "a", 2, "down")
		cutOff.fence()
		must.Equal(t, []any{cutOff.status.Fenced, cutOff.status.Pod.Unreachable, cutOff.replicas()}, []any{false, true, int32(0)})
		must.Equal(t, object[corev1.Pod](cutOff, "a-2-0").Labels[servingLabel], "")
		must.Equal(t, object[corev1.Service](cutOff, "a-2").Spec.Selector[fencedLabel], "false")

		survivor.prepareFromLog()
		survivor.instruct(6, v1.TaskRecover, v1.FromSurvivor, nil)
		for range 2 {
			status := survivor.status
			must.Equal(t, []any{status.ClusterID, status.MemberID, status.Data, status.Fenced, status.Recovered.Replaced}, []any{"c2", "b1", v1.DataPresent, false, []string{"c1"}})
			set := object[appsv1.StatefulSet](survivor, "a-1")
			must.Equal(t, []any{*set.Spec.Replicas, slices.Contains(set.Spec.Template.Spec.Containers[0].Args, "--data-dir=/var/lib/etcd/i-5/data")}, []any{int32(1), true})
			must.Equal(t, object[corev1.ConfigMap](survivor, "a-1").Data[stateVariable], "existing")
			must.Check(t, api.Delete(t.Context(), object[corev1.ConfigMap](survivor, "a-1")))
			survivor.reconcile()
		}

		must.Check(t, api.Delete(t.Context(), object[corev1.ConfigMap](cutOff, "a-2")))
		cutOff.spec.Fence = nil
		cutOff.endPod()
		must.Equal(t, []any{cutOff.status.Fenced, cutOff.replicas()}, []any{true, int32(0)})

		// Even once the survivor is replaced in its turn, the old directory keeps its PVC from expiring.
		kept := func() string {
			m := &member{Runtime: &Runtime{client: api}, slot: slot{survivor.clusterKey, 9}, record: record{ClusterID: "c2"}}
			return must.Have(m.sweepRetiredPVCs(t.Context(), nil))(t).Where
		}
		cutOff.instruct(7, v1.TaskRetire, "", nil)
		must.Equal(t, kept(), "the PVCs a-2, and the directory i-2 on the PVC a-1 (replace that member, and then delete the PVC)")
		unfenced := newTestSlot(t, api, "f", 1, "down")
		unfenced.instruct(7, v1.TaskRetire, "", nil)
		must.Equal(t, object[corev1.Pod](unfenced, "f-1-0").Labels[servingLabel], "")
		survivor.instruct(8, v1.TaskRetire, "", func(in *v1.Instruction) { in.Recovery = nil })
		must.Equal(t, kept(), "the PVCs a-1, a-2")
	})

	t.Run("without its fence, a survivor starts as it was", func(t *testing.T) {
		s := newTestSlot(t, api, "b", 1, "up")
		before := object[appsv1.StatefulSet](s, "b-1").Spec
		s.prepareFromLog()
		s.spec.Fence = nil
		s.reconcile()
		must.Equal(t, object[appsv1.StatefulSet](s, "b-1").Spec, before)
		must.Equal(t, object[corev1.Service](s, "b-1").Spec.Selector, s.ownMeta().Labels)
		s.endJob("discard", "writes i-5", corev1.ContainerStateTerminated{Message: "done"})
		s.instruct(6, v1.TaskRecover, v1.FromSurvivor, nil)
		must.Equal(t, []any{s.status.Outcome, s.status.ClusterID, s.replicas()}, []any{v1.OutcomeRefused, "c1", int32(1)})
	})

	t.Run("a release that ends the fence starts the member, and then leaves it alone", func(t *testing.T) {
		s := newTestSlot(t, api, "g", 1, "up")
		before := object[appsv1.StatefulSet](s, "g-1").Spec
		s.fence()
		s.spec.Fence, s.spec.Released = nil, true
		s.reconcile()
		set := object[appsv1.StatefulSet](s, "g-1")
		must.Equal(t, set.Spec, before)
		must.Equal(t, object[corev1.Service](s, "g-1").Spec.Selector, s.ownMeta().Labels)
		must.Equal(t, object[corev1.Pod](s, "g-1-0").Labels[servingLabel], yes)

		*set.Spec.Replicas = 0
		must.Check(t, api.Update(t.Context(), set))
		s.reconcile()
		must.Equal(t, s.replicas(), int32(0))
	})

	t.Run("a running member's data is out of a Job's reach", func(t *testing.T) {
		s := newTestSlot(t, api, "c", 1, "up")
		s.instruct(5, v1.TaskPrepare, v1.FromBackup, func(in *v1.Instruction) { in.Recovery.Snapshot = "/var/lib/etcd/snapshots/../i-2" })
		must.Equal(t, s.status.Outcome, v1.OutcomeRefused)
		s.instruct(6, v1.TaskPrepare, v1.FromBackup, func(in *v1.Instruction) { in.Recovery.Snapshot = "/var/lib/etcd/snapshots/a.db" })
		s.endJob("prepare", "writes i-6, reads snapshots", corev1.ContainerStateTerminated{Message: preparedResult})

		s.instruct(7, v1.TaskRecover, v1.FromBackup, nil)
		must.Equal(t, []any{s.status.ClusterID, s.replicas()}, []any{"c1", int32(0)})
		s.endPod()
		must.Equal(t, []any{s.status.ClusterID, s.replicas()}, []any{"c2", int32(1)})
	})

	t.Run("a failure leaves no PVC in a free slot", func(t *testing.T) {
		s := newTestSlot(t, api, "d", 1, "")
		s.instruct(5, v1.TaskPrepare, v1.FromBackup, func(in *v1.Instruction) { in.Bucket = &v1.Bucket{URL: "s3://backups/etcd"} })
		must.Equal(t, exists(object[corev1.PersistentVolumeClaim](s, "d-1")), true)
		s.endJob("prepare", "writes i-5", corev1.ContainerStateTerminated{ExitCode: 1, Message: "no such point"})
		pvc := object[corev1.PersistentVolumeClaim](s, "d-1")
		must.Equal(t, []any{s.status.Outcome, s.status.Detail, exists(pvc) && pvc.DeletionTimestamp == nil}, []any{v1.OutcomeRefused, "no such point", false})
	})

	t.Run("a pod that alone keeps its PVC is not stopped", func(t *testing.T) {
		s := newTestSlot(t, api, "e", 1, "up")
		must.Check(t, api.Delete(t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "e-1"}}))
		s.fence()
		must.Equal(t, []any{s.replicas(), s.status.Fenced, strings.Contains(s.status.Waiting, "its PVC is being deleted")}, []any{int32(1), false, true})
		must.Equal(t, object[corev1.Pod](s, "e-1-0").Labels[servingLabel], "")
	})
}
