package podtemplate_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/plan"

	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
)

func TestCanonicalIgnoresOnlyForm(t *testing.T) {
	for raw, want := range map[string]string{
		``:                             ``,
		`{}`:                           ``,
		`{"metadata": {}, "spec": {}}`: ``,
		`{"spec": {"schedulerName": "s", "securityContext": {"fsGroup": 9007199254740993}}, "metadata": null}`: `{"spec":{"schedulerName":"s","securityContext":{"fsGroup":9007199254740993}}}`,
	} {
		if got := podtemplate.Canonical([]byte(raw)); got != want {
			t.Errorf("%s: got %s, want %s", raw, got, want)
		}
	}
}

func TestFieldsThatBreakAGuaranteeAreRejected(t *testing.T) {
	for text, want := range map[string]string{
		`{"spec": {"serviceAccountName": "admin"}}`:                                       "spec.pods.template.spec.serviceAccountName: is misspelt, or cannot be set",
		`{"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}}`:                       "spec.pods.template.spec.volumes: ",
		`{"spec": {"terminationGracePeriodSeconds": 0}}`:                                  "spec.terminationGracePeriodSeconds: ",
		`{"spec": {"hostNetwork": true}}`:                                                 "spec.hostNetwork: ",
		`{"spec": {"NodeSelector": {}}}`:                                                  "spec.NodeSelector: ",
		`{"spec": {"securityContext": {"runAsUser": 0}}}`:                                 "cannot be root",
		`{"spec": {"containers": [{"name": "sidecar"}]}}`:                                 "containers[0]: the only container is etcd",
		`{"spec": {"containers": [{"name": "etcd", "args": []}]}}`:                        "containers[0].args: ",
		`{"spec": {"containers": [{"name": "etcd", "livenessProbe": {}}]}}`:               "containers[0].livenessProbe: ",
		`{"spec": {"containers": [{"name": "etcd", "env": [{"name": "ETCD_NAME"}]}]}}`:    "set flags in spec.flags",
		`{"spec": {"containers": [{"name": "etcd", "env": [{"valueFrom": {}}]}]}}`:        "env[0].valueFrom: ",
		`{"spec": {"containers": [{"resources": {"limits": {"memory": "1 gigabyte"}}}]}}`: "quantities must match",
		`{"spec": {"nodeSelector": {"ssd": true}}}`:                                       "spec.nodeSelector",
		`{"metadata": {"labels": {"etcdplan.dev/serving": "true"}}}`:                      "belongs to the controller",
		`{"metadata": {"labels": {"team": "a b"}}}`:                                       "not a valid label",
	} {
		if _, problems := podtemplate.Parse(text); len(problems) == 0 || !strings.Contains(plan.Describe(problems), want) {
			t.Errorf("%s: got %v, want %q", text, problems, want)
		}
	}
}

func TestResourcesAndPlacementPass(t *testing.T) {
	template, problems := podtemplate.Parse(`{"metadata": {"labels": {"team": "a"}}, "spec": {"tolerations": [{"operator": "Exists"}],
		"containers": [{"name": "etcd", "resources": {"limits": {"cpu": 2}}, "env": [{"name": "GOGC", "value": "50"}]}]}}`)
	if len(problems) > 0 || len(template.Etcd().Resources.Limits) != 1 || len(template.Spec.Tolerations) != 1 {
		t.Errorf("got %+v, %v", template, problems)
	}
}
