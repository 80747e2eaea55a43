package manifest_test

import (
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

func TestPinChangesOnlyTheIdentity(t *testing.T) {
	pod := func(content []byte, err error) ([]byte, *manifest.Program) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		program, err := manifest.ParseProgram(content, manifest.Etcd)
		if err != nil {
			t.Fatal(err)
		}
		return content, program
	}
	plain, want := pod(os.ReadFile("testdata/etcd.yaml"))
	pinned, got := pod(manifest.Pin(plain, "1234"))
	if _, back := pod(manifest.Release(pinned, manifest.Etcd)); !equality.Semantic.DeepEqual(back.Pod, want.Pod) {
		t.Errorf("unpinned: got %v, want %v", back.Pod, want.Pod)
	}
	if want.Pod.UID, want.Container.Name = "1234", "etcd-pinned"; !equality.Semantic.DeepEqual(got.Pod, want.Pod) {
		t.Errorf("pinned: got %v, want %v", got.Pod, want.Pod)
	}
}
