// Package chart tests the packed Helm chart with real helm, both offline and on a real kube-apiserver.
package chart

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/etcdplan/etcdplan/test/must"
)

const (
	root       = "../.."
	namespace  = "etcdplan-system"
	repository = "registry.example.com/team/controller"
)

// dist is the directory of a release, and chart is its chart.
var dist, chart string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "etcdplan-chart-")
	if err != nil {
		panic(err)
	}
	dist, chart = dir, filepath.Join(dir, "etcdplan-1.2.3.tgz")
	// No pod runs here, so gofmt stands in for both binaries.
	pack := exec.Command("sh", "-ec", `
		hack/tool.sh --install helm
		mkdir -p "$1/binaries/linux_amd64"
		for name in etcdplan etcdplan-controller; do cp "$(go env GOROOT)/bin/gofmt" "$1/binaries/linux_amd64/$name"; done
		go run ./hack/dist -version v1.2.3 -repository "$2" -source https://git.example.com -binaries "$1/binaries" -o "$1"`, "sh", dir, repository)
	pack.Dir, pack.Stderr = root, os.Stderr
	code := 1
	if pack.Run() == nil {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// helm runs helm with these values. It has none of the user's settings, so it reaches only the cluster in kubeconfig.
func helm(t *testing.T, kubeconfig, values string, arguments ...string) (string, error) {
	if values != "" {
		arguments = append(arguments, "--values", "-")
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), root+"/hack/tool.sh", append([]string{"helm"}, arguments...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(values), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("helm %s: %w\n%s%s", strings.Join(arguments, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func template(t *testing.T, values string, flags ...string) (string, error) {
	return helm(t, os.DevNull, values, slices.Concat([]string{"template", "etcdplan", chart, "--kube-version", "1.34.0"}, flags)...)
}

func render(t *testing.T, values string) objects {
	t.Helper()
	return parse(t, must.Have(template(t, values))(t))
}

// objects holds objects by KIND/NAMESPACE/NAME.
type objects map[string]*unstructured.Unstructured

const manager, agent = "Deployment/" + namespace + "/etcdplan-manager", "DaemonSet/" + namespace + "/etcdplan-agent"

func parse(t *testing.T, manifests ...string) objects {
	t.Helper()
	parsed := objects{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(strings.Join(manifests, "\n---\n"))); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return parsed
		}
		must.Check(t, err)
		key := object.GetKind() + "/" + object.GetNamespace() + "/" + object.GetName()
		if parsed[key] != nil {
			t.Fatalf("%s is there twice", key)
		}
		if object.Object != nil {
			parsed[key] = object
		}
	}
}

func typed[T any](t *testing.T, object *unstructured.Unstructured) *T {
	t.Helper()
	converted := new(T)
	must.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, converted, true))
	return converted
}

// released returns one of the release's manifests.
func released(t *testing.T, file string) string {
	return string(must.Have(os.ReadFile(filepath.Join(dist, file)))(t))
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
