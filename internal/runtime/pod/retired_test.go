package pod

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

// realAPI has the namespace store, the journals' CRD and these objects.
func realAPI(t *testing.T, objects ...client.Object) client.Client {
	server := kubeserver.Start(t, t.TempDir())
	api := must.Have(client.New(server.Config, client.Options{Scheme: kube.Scheme()}))(t)
	for _, object := range append([]client.Object{
		decode[unstructured.Unstructured](t, string(must.Have(os.ReadFile("../../../config/crd/bases/etcdplan.dev_etcdjournals.yaml"))(t))),
		decode[corev1.Namespace](t, `metadata: {name: store}`), decode[corev1.ServiceAccount](t, `metadata: {name: default, namespace: store}`),
	}, objects...) {
		server.Await(t, func() error { return api.Create(t.Context(), object) })
	}
	server.Await(t, func() error { return api.List(t.Context(), &v1.EtcdJournalList{}) })
	return api
}

func TestRetiredPVCsExpire(t *testing.T) {
	m, serves := servedMember(t), false
	m.slot = slot{clusterKey{Namespace: "store", Name: "store"}, 99}
	m.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(m.now)}}
	journal := &v1.EtcdJournal{ObjectMeta: m.meta("store"), Spec: v1.EtcdJournalSpec{
		ClusterID: "c1", Snapshot: &v1.SnapshotRecord{Location: "store-13:/a.db", TakenAt: metav1.NewMicroTime(m.now)},
	}}
	m.Runtime = &Runtime{client: realAPI(t, journal)}

	sweep := func() (left string) {
		m.reported.KeptData = must.Have(m.sweepRetiredPVCs(t.Context(), func(context.Context) (map[string]cluster.EndpointStatus, error) {
			return map[string]cluster.EndpointStatus{"own": {ClusterID: "c1", MemberID: "a2", HasQuorum: serves, Members: []v1.Peer{{ID: "a2", ClientURL: "own"}}}}, nil
		}))(t)
		var pvcs corev1.PersistentVolumeClaimList
		must.Check(t, m.client.List(t.Context(), &pvcs))
		for _, pvc := range pvcs.Items {
			if pvc.DeletionTimestamp == nil {
				left += strings.TrimPrefix(pvc.Name, "store")
			}
		}
		return left
	}
	expectLeft := func(when, want string) {
		t.Helper()
		if left := sweep(); left != want {
			t.Errorf("%s: the PVCs %s are left, want %s", when, left, want)
		}
	}

	// 10 and 11 are from before a restore, 12 is from before PVCs expired, 13 to 16 were voters, and the rest learners.
	for number := 10; number < 20; number++ {
		former := &member{Runtime: m.Runtime, slot: slot{m.clusterKey, number}, pvc: &corev1.PersistentVolumeClaim{}, record: record{ClusterID: "c1"}}
		former.spec.Pod = &v1.PodSettings{Storage: v1.Storage{Size: "1Gi"}}
		must.Check(t, former.ensurePVC(t.Context()))
		former.pvc.Status.Capacity = former.pvc.Spec.Resources.Requests
		must.Check(t, m.client.Status().Update(t.Context(), former.pvc))
		former.record.Served = true
		for _, former.spec.Pod.Serving = range []bool{number <= 16, false} {
			if number > 12 {
				must.Check(t, former.ensurePVC(t.Context()))
			}
		}
		if former.record.Retired = number > 10; number < 12 {
			former.record.ClusterID = "c0"
		}
		must.Check(t, former.retirePVC(t.Context()))
		m.now = m.now.Add(time.Minute)
		sweep()
	}
	const all = "-10-11-12-13-14-15-16-17-18-19"
	expectLeft("with no quorum", all)
	serves, m.spec.Released = true, true
	expectLeft("once released", all)
	m.spec.Released = false
	record := func(change func(*v1.EtcdJournalSpec)) {
		change(&journal.Spec)
		must.Check(t, m.client.Update(t.Context(), journal))
	}
	record(func(j *v1.EtcdJournalSpec) { j.Divergence = &v1.Divergence{Suspects: []string{"a2"}} })
	expectLeft("while members differ", all)
	record(func(j *v1.EtcdJournalSpec) { j.Divergence, j.Rewind = nil, &v1.Rewind{From: 9, To: 5} })
	expectLeft("while writes are missing", all)

	record(func(j *v1.EtcdJournalSpec) { j.Rewind.AcceptedAt = new(metav1.NewMicroTime(m.now)) })
	const counted = "-10-11-12-13-15-16-18-19"
	expectLeft("by count", counted)
	m.now = m.now.Add(retention.Age + time.Minute)
	m.pod.Status.Conditions[0].LastTransitionTime = metav1.NewTime(m.now)
	expectLeft("just after an outage", counted)
	m.now = m.now.Add(retention.Settle)
	expectLeft("by age", "-10-11-13")
	record(func(j *v1.EtcdJournalSpec) { j.Snapshot.Location = "store-99:/b.db" })
	expectLeft("once there is another snapshot", "-10-11")

	if got, want := *m.reported.KeptData, (v1.KeptData{Where: "the PVCs store-10, store-11", Bytes: 2 << 30}); got != want {
		t.Errorf("it reports %+v, want %+v", got, want)
	}
}
