package pod

import (
	"context"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAJobCarriesOutARequestOnce(t *testing.T) {
	m, api := servedMember(t), realAPI(t)
	m.slot = slot{clusterKey{Namespace: "store", Name: "store"}, 2}
	m.Runtime = &Runtime{client: api, jobs: job.Runner{Client: api, Image: func(context.Context) (string, error) { return "controller", nil }}}
	m.pod = decode[corev1.Pod](t, `{spec: {nodeName: n1}, status: {containerStatuses: [{name: etcd, state: {running: {}}}]}}`)

	// Only the stored record passes from one reconcile to the next, as after a restart of the controller.
	reconcile := func() []batchv1.Job {
		for range 3 {
			must.Have(m.handleInstruction(t.Context()))(t)
			must.Check(t, m.advanceSnapshot(t.Context()))
			m.record = must.Have(parseRecord(m.record.String()))(t)
		}
		var jobs batchv1.JobList
		must.Check(t, api.List(t.Context(), &jobs))
		return jobs.Items
	}
	request := func(id string) batchv1.Job {
		t.Helper()
		m.spec.Snapshot = &v1.SnapshotRequest{ID: id, ClusterID: "c1", Keep: 3, Protect: "/var/lib/etcd/snapshots/p.db"}
		jobs := reconcile()
		if len(jobs) != 1 || jobs[0].Name != m.scheduledJobMeta(id).Name {
			t.Fatalf("the request %s has the Jobs %v, and the answer %v", id, jobs, m.record.SnapshotAnswer)
		}
		return jobs[0]
	}
	finish := func(j batchv1.Job, result string) {
		pod := &corev1.Pod{ObjectMeta: j.Spec.Template.ObjectMeta, Spec: j.Spec.Template.Spec}
		pod.Namespace, pod.GenerateName = j.Namespace, j.Name
		must.Check(t, api.Create(t.Context(), pod))
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "snapshot", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: result}}}}
		must.Check(t, api.Status().Update(t.Context(), pod))
	}
	expectEnd := func(id, failure string, revisions ...int64) {
		t.Helper()
		jobs, answer := reconcile(), m.record.SnapshotAnswer
		var got []int64
		for _, saved := range m.record.Snapshots {
			got = append(got, saved.Revision)
		}
		if len(jobs) > 0 || m.record.SnapshotJob != nil || !slices.Equal(got, revisions) ||
			answer == nil || answer.Request != id || (answer.Error == "") != (failure == "") || !strings.Contains(answer.Error, failure) {
			t.Fatalf("got %d Jobs, the answer %+v and the revisions %v; want none, %s %q and %v", len(jobs), answer, got, id, failure, revisions)
		}
	}
	const seven, eight = `{"n":"c1-20300101T000000.123Z.db","r":7,"b":4128}`, `{"n":"c1-20300101T060000.000Z.db","r":8,"b":4128}`

	first := request("a")
	for _, arg := range []string{"--scheduled", "--report", "--keep=3", "--protect=/var/lib/etcd/snapshots/p.db", "--quota=2147483648"} {
		if pod := first.Spec.Template.Spec; !slices.Contains(pod.Containers[0].Args, arg) || pod.NodeName != "n1" {
			t.Errorf("the Job runs %q on %q, want %s on n1", pod.Containers[0].Args, pod.NodeName, arg)
		}
	}
	finish(first, `{"location":"/a.db","files":[`+seven+`]}`)
	expectEnd("a", "", 7)

	request("replaced")
	request("withdrawn")
	m.spec.Snapshot = nil
	expectEnd("a", "", 7)

	finish(request("ended-unseen"), `{"location":"/b.db","files":[`+seven+`,`+eight+`]}`)
	m.spec.Snapshot = nil
	expectEnd("ended-unseen", "", 7, 8)

	finish(request("full"), `{"error":"no room","files":[`+eight+`]}`)
	expectEnd("full", "no room", 8)

	must.Check(t, api.Delete(t.Context(), new(request("deleted")), client.PropagationPolicy("Background")))
	expectEnd("deleted", "was deleted", 8)

	request("interrupted")
	m.spec.Instruction = &v1.Instruction{Sequence: 5, Task: v1.TaskSnapshot, Incarnation: "I", ClusterID: "c1", MemberID: "a2", Keep: 3}
	jobs := reconcile()
	if len(jobs) != 1 || jobs[0].Name != "store-2-step-5" {
		t.Fatalf("during an instruction, the Jobs are %v", jobs)
	}
	finish(jobs[0], `{"location":"/c.db","files":[`+seven+`]}`)
	must.Have(m.handleInstruction(t.Context()))(t)
	must.Check(t, m.jobs.Remove(t.Context(), m.jobMeta(5)))
	expectEnd("interrupted", "", 7)
	if m.record.Outcome != v1.OutcomeDone || m.record.Detail != "/c.db" {
		t.Errorf("the instruction ended with %s: %s", m.record.Outcome, m.record.Detail)
	}
}
