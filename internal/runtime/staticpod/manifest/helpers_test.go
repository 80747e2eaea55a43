package manifest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

type flags = map[string]string

// sample returns a file from testdata, after it has applied pairs of old and new text.
func sample(t *testing.T, name string, pairs ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return replaced(t, string(content), pairs...)
}

func replaced(t *testing.T, text string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("the text has no %q", pairs[i])
		}
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	return text
}

func etcdIn(t *testing.T, content string) *manifest.Program {
	t.Helper()
	program, err := manifest.ParseProgram([]byte(content), manifest.Etcd)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, content)
	}
	return program
}

func podOf(containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{HostNetwork: true, Containers: containers}}
}

func runs(line string) corev1.Container { return corev1.Container{Command: strings.Fields(line)} }

func script(text string) corev1.Container {
	return corev1.Container{Command: []string{"/bin/sh", "-ec", text}}
}

// withEnv takes variables as NAME=value.
func withEnv(container corev1.Container, variables ...string) corev1.Container {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
	}
	return container
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}
