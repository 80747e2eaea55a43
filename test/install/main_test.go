// Package install tests the installed manifests on a real kube-apiserver and real etcd: how plans are applied, what the
// roles grant, which certificates members trust, and what a bug report holds.
package install

import (
	"io"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestMain(m *testing.M) {
	apiserver.RedirectKlog(io.Discard)
	ctrl.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

type env struct {
	*kubeserver.Server
	client client.Client
}

func newEnv(t *testing.T) env {
	server := kubeserver.Start(t, t.TempDir())
	return env{server, must.Have(client.New(server.Config, client.Options{Scheme: kube.Scheme()}))(t)}
}

// build renders a kustomization under config/.
func build(t *testing.T, name string) (objects []*unstructured.Unstructured) {
	built := must.Have(krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "../../config/"+name))(t)
	for _, resource := range built.Resources() {
		object := &unstructured.Unstructured{}
		must.Check(t, object.UnmarshalJSON(must.Have(resource.MarshalJSON())(t)))
		objects = append(objects, object)
	}
	return objects
}

// install applies the objects, and returns once the API server serves etcdplan's resources.
func (e env) install(t *testing.T, objects ...*unstructured.Unstructured) {
	t.Helper()
	for _, object := range objects {
		must.Check(t, e.client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object.DeepCopy()), client.FieldOwner("test")))
	}
	for _, list := range []client.ObjectList{&v1.EtcdLifecyclePlanList{}, &v1.EtcdJournalList{}, &v1.EtcdMemberList{}} {
		e.Await(t, func() error { return e.client.List(t.Context(), list) })
	}
}

type object = map[string]any

func parse(t *testing.T, text string) (parsed object) {
	must.Check(t, yaml.Unmarshal([]byte(text), &parsed))
	return parsed
}

func newPlan(name string, spec object) *unstructured.Unstructured {
	plan := &unstructured.Unstructured{Object: object{"spec": spec}}
	plan.SetGroupVersionKind(v1.GroupVersion.WithKind(v1.PlanKind))
	plan.SetNamespace("default")
	plan.SetName(name)
	return plan.DeepCopy()
}
