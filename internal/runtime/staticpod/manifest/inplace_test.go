package manifest_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAPodIsStoppedAndStartedInPlace(t *testing.T) {
	for _, program := range []string{manifest.Etcd, manifest.APIServer} {
		content := must.Have(os.ReadFile("testdata/" + program + ".yaml"))(t)
		parsed := func(content []byte, err error) *manifest.Program {
			t.Helper()
			must.Check(t, err)
			return must.Have(manifest.ParseProgram(content, program))(t)
		}
		original := parsed(content, nil)
		for ran, next := range map[string]string{program: program + "-pinned", program + "-pinned": program} {
			instance := manifest.Instance{UID: "uid", Container: ran}
			if halted := parsed(manifest.Halt(content, program, instance)); halted.Pod.UID != "uid" || halted.Container.Name != ran || halted.Container.Image != manifest.NoImage ||
				halted.Pod.Spec.Containers[1].Name != next || halted.Pod.Spec.Containers[1].Image != manifest.NoImage {
				t.Errorf("this manifest would not stop %s: %+v", ran, halted.Pod)
			}
			pinned := must.Have(manifest.Succeed(content, program, instance))(t)
			if got := parsed(pinned, nil); got.Pod.UID != "uid" || got.Container.Name != next {
				t.Errorf("after %s, got the container %s in the pod %q", ran, got.Container.Name, got.Pod.UID)
			}
			if manifest.EditedWhilePinned(content) || manifest.EditedWhilePinned(append(pinned, "# a comment\n"...)) ||
				!manifest.EditedWhilePinned(bytes.Replace(pinned, []byte("hostNetwork: true"), []byte("hostNetwork: false"), 1)) {
				t.Error("an edit is not told from no edit")
			}
			for _, released := range []*manifest.Program{
				parsed(manifest.Release(pinned, program)), parsed(manifest.Edit(pinned, program, original.Container.Image, original.Flags)),
			} {
				if diff := cmp.Diff(original.Pod, released.Pod); diff != "" {
					t.Errorf("the released pod differs:\n%s", diff)
				}
			}
		}
	}
}
