package machine

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

func parse[T any](t *testing.T, text string) (parsed T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestDescribe(t *testing.T) {
	const (
		ofN1     = "status: {nodeRef: {name: n1}}"
		deleting = "metadata: {name: m, namespace: ns, deletionTimestamp: '2030-01-01T00:00:00Z'}\nspec: {providerID: one}\n"
		hooked   = "metadata: {name: m, annotations: {pre-terminate.delete.hook.machine.cluster.x-k8s.io/etcdplan: anyone}}\nspec: {providerID: two}\n"
	)
	nodes := parse[[]corev1.Node](t, "- {metadata: {name: n1, annotations: {machine.openshift.io/machine: ns/named}}, spec: {providerID: one}}\n- {metadata: {name: n3}}")
	with := func(conditions string) string {
		return deleting + "status: {nodeRef: {name: n1}, conditions: [" + conditions + "]}"
	}
	draining, drained := &cluster.Machine{Host: "n1", Deleting: true}, &cluster.Machine{Host: "n1", Deleting: true, Drained: true}

	for name, c := range map[string]struct {
		api  api
		text string
		want *cluster.Machine
	}{
		"by provider":                {clusterAPI{}, "spec: {providerID: one}\n" + ofN1, &cluster.Machine{Host: "n1"}},
		"by annotation":              {machineAPI{}, "metadata: {name: named, namespace: ns}\n" + ofN1, &cluster.Machine{Host: "n1"}},
		"another cluster's namesake": {clusterAPI{}, "metadata: {name: m}\nspec: {providerID: two}\n" + ofN1, nil},
		"a worker's":                 {clusterAPI{}, "status: {nodeRef: {name: w1}}", nil},
		"still provisioning":         {machineAPI{}, "spec: {providerID: one}", nil},
		"ours, with its node gone":   {clusterAPI{}, hooked + "status: {nodeRef: {name: n2}}", &cluster.Machine{Host: "n2", Hooks: cluster.LifecycleHooks{PreTerminate: true}}},
		"ours, with its node new":    {clusterAPI{}, hooked + "status: {nodeRef: {name: n3}}", &cluster.Machine{Host: "n3", Hooks: cluster.LifecycleHooks{PreTerminate: true}}},
		"ours, with its name taken":  {clusterAPI{}, hooked + ofN1, &cluster.Machine{Hooks: cluster.LifecycleHooks{PreTerminate: true}}},

		"volumes detach":    {clusterAPI{}, with("{type: Deleting, reason: WaitingForVolumeDetach}"), draining},
		"at the last hook":  {clusterAPI{}, with("{type: Deleting, reason: WaitingForPreTerminateHook}"), drained},
		"v1beta1 drains":    {clusterAPI{}, with("{type: DrainingSucceeded, status: 'False'}"), draining},
		"v1beta1 waits":     {clusterAPI{}, with("{type: PreTerminateDeleteHookSucceeded, status: 'False'}"), drained},
		"v1beta1 goes back": {clusterAPI{}, with("{type: PreTerminateDeleteHookSucceeded}, {type: DrainingSucceeded, status: 'False'}"), draining},
		"drain fails":       {machineAPI{}, with("{type: Drained, status: 'False'}"), draining},
		"drain is over":     {machineAPI{}, with("{type: Drained, status: 'True'}"), drained},
	} {
		t.Run(name, func(t *testing.T) {
			var got *cluster.Machine
			if found, ours := describe(c.api, &unstructured.Unstructured{Object: parse[map[string]any](t, c.text)}, "plan", nodes); ours {
				got = &found.Machine
				got.Name = ""
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestHooksOfOthersArePreserved(t *testing.T) {
	const theirs = "{name: theirs, owner: them}"
	object := &unstructured.Unstructured{Object: parse[map[string]any](t, "spec: {lifecycleHooks: {preDrain: [{name: etcdplan, owner: wrong}, "+theirs+"]}}")}
	for _, c := range []struct{ owner, want string }{
		{"right", "{name: etcdplan, owner: right}, " + theirs},
		{"", theirs},
		{"", theirs},
		{"right", theirs + ", {name: etcdplan, owner: right}"},
	} {
		if err := (machineAPI{}).setHook(object, preDrain, c.owner); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(parse[map[string]any](t, "spec: {lifecycleHooks: {preDrain: ["+c.want+"]}}"), object.Object); diff != "" {
			t.Errorf("with the owner %q (-want +got):\n%s", c.owner, diff)
		}
	}
}
