//go:build e2e

package flux

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

var (
	planKind          = v1.GroupVersion.WithKind(v1.PlanKind)
	kustomizationKind = schema.GroupVersionKind{Group: "kustomize.toolkit.fluxcd.io", Version: "v1", Kind: "Kustomization"}
	repositoryKind    = schema.GroupVersionKind{Group: "source.toolkit.fluxcd.io", Version: "v1", Kind: "GitRepository"}
)

func namespace(name string) []byte {
	return fmt.Appendf(nil, "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name)
}

func (e *env) decode(manifest []byte) *unstructured.Unstructured {
	e.t.Helper()
	object := &unstructured.Unstructured{}
	must.Check(e.t, yaml.Unmarshal(manifest, object))
	return object
}

// apply uses server-side apply, so a field that the CRD lacks is an error.
func (e *env) apply(manifests ...[]byte) {
	e.t.Helper()
	for _, manifest := range manifests {
		must.Check(e.t, e.client.Apply(e.t.Context(), client.ApplyConfigurationFromUnstructured(e.decode(manifest)), client.ForceOwnership))
	}
}

// installCRD applies a CRD, and returns once the API server serves its kind.
func (e *env) installCRD(manifest []byte) {
	e.apply(manifest)
	crd := e.decode(manifest)
	kind := schema.GroupKind{Group: text(crd, "spec", "group"), Kind: text(crd, "spec", "names", "kind")}
	e.eventually("the CRD "+crd.GetName(), func() bool {
		mapping, err := e.client.RESTMapper().RESTMapping(kind, versionOf(crd))
		return err == nil && e.client.List(e.t.Context(), listOf(mapping.GroupVersionKind)) == nil
	})
}

func versionOf(crd *unstructured.Unstructured) string {
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	return versions[0].(map[string]any)["name"].(string)
}

func listOf(kind schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

func text(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

// patch applies a merge patch to one of Flux's objects.
func (e *env) patch(kind schema.GroupVersionKind, name, patch string) {
	e.t.Helper()
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetNamespace(fluxNamespace)
	object.SetName(name)
	must.Check(e.t, e.client.Patch(e.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

// requestReconcile does what `flux reconcile` and a webhook do.
func (e *env) requestReconcile(kind schema.GroupVersionKind, name string) (request string) {
	e.t.Helper()
	request = time.Now().Format(time.RFC3339Nano)
	e.patch(kind, name, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, meta.ReconcileRequestAnnotation, request))
	return request
}

func (e *env) build(dir string) [][]byte {
	e.t.Helper()
	var manifests [][]byte
	for _, resource := range must.Have(krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir))(e.t).Resources() {
		manifests = append(manifests, must.Have(resource.AsYAML())(e.t))
	}
	return manifests
}

// example builds a directory under examples, such as flux/cluster.
func (e *env) example(name string) [][]byte {
	e.t.Helper()
	return e.build(filepath.Join(root, "examples", name))
}

// customise builds an example under a kustomization, which finds it in ./example.
func (e *env) customise(name string, files map[string]string) [][]byte {
	e.t.Helper()
	dir := e.t.TempDir()
	must.Check(e.t, os.CopyFS(filepath.Join(dir, "example"), os.DirFS(filepath.Join(root, "examples", name))))
	for file, content := range files {
		must.Check(e.t, os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600))
	}
	return e.build(dir)
}
