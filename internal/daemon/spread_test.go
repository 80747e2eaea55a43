package daemon

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

// crowd is two controller pods, as they are installed, on one node, and a second node. test/e2e covers the real
// scheduler.
type crowd struct {
	leader, standby corev1.Pod
	shared, other   corev1.Node
}

func newCrowd(t *testing.T) *crowd {
	var installed appsv1.Deployment
	must.Check(t, yaml.UnmarshalStrict(must.Have(os.ReadFile("../../config/manager/manager.yaml"))(t), &installed))
	pod := func(name string) corev1.Pod {
		template := installed.Spec.Template.DeepCopy()
		template.Namespace, template.Name, template.Spec.NodeName = defaultNamespace, name, "n1"
		template.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "managers", UID: "replicas", Controller: new(true)}}
		return corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	}
	node := func(name string) corev1.Node {
		const role = "node-role.kubernetes.io/control-plane"
		return corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{role: ""}},
			Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: role, Effect: corev1.TaintEffectNoSchedule}}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}
	}
	return &crowd{pod("leader"), pod("standby"), node("n1"), node("n2")}
}

func startAPI(t *testing.T) client.Client {
	api := must.Have(client.New(kubeserver.Start(t, t.TempDir()).Config, client.Options{Scheme: kube.Scheme()}))(t)
	must.Check(t, api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: defaultNamespace}}))
	must.Check(t, api.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: defaultNamespace, Name: managerName}}))
	return api
}

// place replaces the pods and nodes that are there.
func (c *crowd) place(t *testing.T, api client.Client) {
	must.Check(t, api.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(defaultNamespace), client.GracePeriodSeconds(0)))
	must.Check(t, api.DeleteAllOf(t.Context(), &corev1.Node{}))
	for _, node := range []*corev1.Node{&c.shared, &c.other} {
		// A new node is tainted as not ready, and no controller is here to lift that.
		stored := node.DeepCopy()
		must.Check(t, api.Create(t.Context(), stored))
		stored.Spec.Taints = node.Spec.Taints
		must.Check(t, api.Update(t.Context(), stored))
	}
	must.Check(t, errors.Join(api.Create(t.Context(), &c.leader), api.Create(t.Context(), &c.standby)))
}

func evicts(t *testing.T, s *spreader) bool {
	must.Check(t, s.spread(t.Context()))
	isGoing := func(name string) bool {
		var pod corev1.Pod
		err := s.api.Get(t.Context(), client.ObjectKey{Namespace: defaultNamespace, Name: name}, &pod)
		must.Check(t, client.IgnoreNotFound(err))
		return err != nil || pod.DeletionTimestamp != nil
	}
	if isGoing("leader") {
		t.Fatal("the leader has evicted itself")
	}
	return isGoing("standby")
}

var leader = client.ObjectKey{Namespace: defaultNamespace, Name: "leader"}

func TestTheLeaderEvictsItsNeighbourOnlyIfThatCanHelp(t *testing.T) {
	api := startAPI(t)
	taint := func(key string, effect corev1.TaintEffect) func(*crowd) {
		return func(c *crowd) {
			c.other.Spec.Taints = append(c.other.Spec.Taints, corev1.Taint{Key: key, Effect: effect})
		}
	}
	for name, test := range map[string]struct {
		change func(*crowd)
		want   bool
	}{
		"a node has joined":         {func(*crowd) {}, true},
		"with the old taint":        {taint("node-role.kubernetes.io/master", corev1.TaintEffectNoSchedule), true},
		"for critical pods only":    {taint("CriticalAddonsOnly", corev1.TaintEffectNoExecute), true},
		"with a taint of its own":   {taint("example.com/reserved", corev1.TaintEffectNoSchedule), false},
		"it is a worker":            {func(c *crowd) { c.other.Labels = nil }, false},
		"it is not ready":           {func(c *crowd) { c.other.Status.Conditions[0].Status = corev1.ConditionUnknown }, false},
		"it is cordoned":            {func(c *crowd) { c.other.Spec.Unschedulable = true }, false},
		"it is leaving":             {func(c *crowd) { c.other.Labels["etcdplan.dev/shunned-by"] = "plan" }, false},
		"they are apart":            {func(c *crowd) { c.standby.Spec.NodeName = "n2" }, false},
		"one is being scheduled":    {func(c *crowd) { c.standby.Spec.NodeName = "" }, false},
		"a rollout is replacing it": {func(c *crowd) { c.standby.OwnerReferences[0].UID = "newer" }, false},
	} {
		c := newCrowd(t)
		test.change(c)
		c.place(t, api)
		if got := evicts(t, &spreader{api: api, self: leader}); got != test.want {
			t.Errorf("%s: evicted = %t", name, got)
		}
	}
}

func TestANeighbourThatReturnsIsEvictedLessAndLessOften(t *testing.T) {
	s := &spreader{api: startAPI(t), self: leader}
	newCrowd(t).place(t, s.api)
	for _, pause := range []time.Duration{20 * time.Second, 40 * time.Second, 80 * time.Second} {
		if !evicts(t, s) || s.pause != pause {
			t.Fatalf("no eviction, or a pause of %s in place of %s", s.pause, pause)
		}
		if newCrowd(t).place(t, s.api); evicts(t, s) {
			t.Fatalf("it did not pause for %s", pause)
		}
		s.evictedAt = s.evictedAt.Add(-pause)
	}
}

func TestTheManagerHoldsUpNoDrainAndLeavesADeadNode(t *testing.T) {
	pod := newCrowd(t).leader
	if pod.Labels["cluster.x-k8s.io/drain"] != "skip" || pod.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable != corev1.ScheduleAnyway {
		t.Error("it can be forced back onto a node that is being drained")
	}
	if security := pod.Spec.SecurityContext; security.RunAsUser != nil || security.RunAsGroup != nil || !*security.RunAsNonRoot {
		t.Error("OpenShift's restricted profile would refuse it")
	}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == key && *t.TolerationSeconds <= 30 }) {
			t.Errorf("it stays for five minutes on a node with %s", key)
		}
	}
}
