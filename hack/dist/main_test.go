package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/etcdplan/etcdplan/test/must"
)

const repository = "registry.example.com/team/controller"

// newRelease has binaries that each hold their own path.
func newRelease(t *testing.T) *release {
	t.Chdir("../..")
	r := &release{version: "v1.2.3", repository: repository, binaries: t.TempDir()}
	for _, binary := range []string{
		"linux_amd64/etcdplan", "darwin_arm64/etcdplan", "linux_amd64/etcdplan-controller", "linux_arm64/etcdplan-controller",
	} {
		put(t, filepath.Join(r.binaries, binary), []byte(binary))
	}
	return r
}

func put(t *testing.T, path string, content []byte) {
	must.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)))
}

func unpack(t *testing.T, archive io.Reader) (dir string) {
	dir = t.TempDir()
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		must.Check(t, err)
		put(t, filepath.Join(dir, header.Name), must.Have(io.ReadAll(files))(t))
	}
}

func read(t *testing.T, path ...string) []byte {
	return must.Have(os.ReadFile(filepath.Join(path...)))(t)
}

func TestARelease(t *testing.T) {
	r, out := newRelease(t), t.TempDir()
	must.Check(t, r.write(out))

	var sums string
	for _, file := range []string{
		"etcdplan-controller_v1.2.3.tar", "etcdplan_v1.2.3_darwin_arm64.tar.gz", "etcdplan_v1.2.3_linux_amd64.tar.gz",
		"install-pods.yaml", "install-standalone.yaml", "install.yaml",
	} {
		sums += fmt.Sprintf("%x  %s\n", sha256.Sum256(read(t, out, file)), file)
	}
	expect(t, "checksums.txt", string(read(t, out, "checksums.txt")), sums)

	command := unpack(t, must.Have(gzip.NewReader(bytes.NewReader(read(t, out, "etcdplan_v1.2.3_darwin_arm64.tar.gz"))))(t))
	expect(t, "the command", string(read(t, command, "etcdplan")), "darwin_arm64/etcdplan")

	store := must.Have(layout.ImageIndexFromPath(unpack(t, bytes.NewReader(read(t, out, "etcdplan-controller_v1.2.3.tar")))))(t)
	digest := must.Have(store.IndexManifest())(t).Manifests[0].Digest
	index := must.Have(store.ImageIndex(digest))(t)
	must.Check(t, validate.Index(index))
	var held []string
	for _, image := range must.Have(index.IndexManifest())(t).Manifests {
		root := unpack(t, mutate.Extract(must.Have(index.Image(image.Digest))(t)))
		held = append(held, fmt.Sprintf("%s: %s", image.Platform, read(t, root, "etcdplan-controller")))
	}
	expect(t, "the images", held, []string{"linux/amd64: linux_amd64/etcdplan-controller", "linux/arm64: linux_arm64/etcdplan-controller"})

	pinned := " image: " + repository + ":v1.2.3@" + digest.String()
	for file, want := range map[string][]string{"install.yaml": {pinned, pinned}, "install-standalone.yaml": {pinned}} {
		expect(t, "the images of "+file, regexp.MustCompile(` image: \S+`).FindAllString(string(read(t, out, file)), -1), want)
	}

	again := t.TempDir()
	must.Check(t, r.write(again))
	expect(t, "the checksums of a second packing", string(read(t, again, "checksums.txt")), sums)
}

func TestBadInputWritesNothing(t *testing.T) {
	good := newRelease(t)
	for complaint, change := range map[string]func(*release){
		`version "v1.2.3+hot"`:  func(r *release) { r.version = "v1.2.3+hot" },
		"a path with no tag":    func(r *release) { r.repository += ":v1" },
		"has no OS_ARCH/etcdpl": func(r *release) { r.binaries = t.TempDir() },
	} {
		r, out := *good, filepath.Join(t.TempDir(), "out")
		change(&r)
		if err := r.write(out); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want %q", err, complaint)
		}
		expect(t, "it wrote", must.Have(filepath.Glob(out))(t), nil)
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		t.Errorf("%s (-want +got):\n%s", what, difference)
	}
}
