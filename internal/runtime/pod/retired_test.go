package pod

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/retention"
	"github.com/etcdplan/etcdplan/test/must"
)

// loneCluster has one member.
type loneCluster struct {
	etcd.Cluster
	serves bool
}

func (c *loneCluster) Observe(_ context.Context, urls []string) map[string]planner.Answer {
	return map[string]planner.Answer{urls[0]: {ClusterID: "c1", MemberID: "a2", Quorate: c.serves, Members: []v1.Peer{{ID: "a2", ClientURL: urls[0]}}}}
}

func (*loneCluster) Close() {}

func TestRetiredClaimsExpire(t *testing.T) {
	m, live := servedMember(t), &loneCluster{}
	m.slot = slot{cluster{Namespace: "default", Name: "store"}, 9}
	m.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(m.now)}}
	journal := &v1.EtcdJournal{ObjectMeta: m.meta("store"), Spec: v1.EtcdJournalSpec{ClusterID: "c1", Snapshot: &v1.SnapshotRecord{Location: "store-3:/a.db"}}}
	m.Runtime = &Runtime{client: fake.NewClientBuilder().WithScheme(kube.Scheme()).WithObjects(journal).Build()}

	expectLeft := func(when string, want ...string) {
		t.Helper()
		m.reported.KeptData = must.Have(m.tendRetired(t.Context(), func(context.Context) (etcd.Cluster, error) { return live, nil }))(t)
		var claims corev1.PersistentVolumeClaimList
		must.Check(t, m.client.List(t.Context(), &claims))
		var left []string
		for _, claim := range claims.Items {
			left = append(left, claim.Name[len("store-"):])
		}
		if !slices.Equal(left, want) {
			t.Errorf("%s: the claims %v are left, want %v", when, left, want)
		}
	}
	var all []string
	removed := record{ClusterID: "c1", Retired: true}
	// The first two are from before a restore: a member that a person has labelled, and one that was removed.
	for i, copied := range []record{{ClusterID: "c0"}, {ClusterID: "c0", Retired: true}, removed, removed, removed, removed} {
		claim := decode[corev1.PersistentVolumeClaim](t, `{status: {capacity: {storage: 1Gi}}}`)
		claim.ObjectMeta = slot{m.cluster, i + 1}.ownMeta()
		claim.Labels[retiredLabel], claim.Annotations = yes, map[string]string{recordAnnotation: copied.String()}
		must.Check(t, m.client.Create(t.Context(), claim))
		all, m.now = append(all, fmt.Sprint(i+1)), m.now.Add(time.Minute)
		expectLeft("with no quorum", all...)
	}

	live.serves = true
	expectLeft("by count", "1", "2", "3", "5", "6")
	m.now = m.now.Add(retention.Age + time.Minute)
	m.pod.Status.Conditions[0].LastTransitionTime = metav1.NewTime(m.now)
	expectLeft("just after an outage", "1", "2", "3", "5", "6")
	m.now = m.now.Add(retention.Settle)
	expectLeft("by age", "1", "2", "3")
	journal.Spec.Snapshot.Location = "store-9:/b.db"
	must.Check(t, m.client.Update(t.Context(), journal))
	expectLeft("once there is another snapshot", "1", "2")

	if got, want := *m.reported.KeptData, (v1.KeptData{Where: "the claims store-1, store-2", Bytes: 2 << 30}); got != want {
		t.Errorf("it reports %+v, want %+v", got, want)
	}
}
