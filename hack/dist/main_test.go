package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/etcdplan/etcdplan/test/must"
)

const repository = "registry.example.com/team/controller"

// newRelease has binaries that each end with their own path. They begin as gofmt, which is a small Go program.
func newRelease(t *testing.T) *release {
	t.Chdir("../..")
	program := read(t, strings.TrimSpace(string(must.Have(exec.Command("go", "env", "GOROOT").Output())(t))), "bin", "gofmt")
	r := &release{version: "v1.2.3", repository: repository, source: "https://git.example.com/blob/v1.2.3/", binaries: t.TempDir()}
	for _, binary := range []string{
		"linux_amd64/etcdplan", "darwin_arm64/etcdplan", "linux_amd64/etcdplan-controller", "linux_arm64/etcdplan-controller",
	} {
		put(t, filepath.Join(r.binaries, binary), slices.Concat(program, []byte("\n"+binary)))
	}
	return r
}

func lastLine(content []byte) string { return string(content[bytes.LastIndexByte(content, '\n')+1:]) }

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
		"etcdplan-1.2.3.tgz", "etcdplan-controller_v1.2.3.tar", "etcdplan_v1.2.3.cdx.json",
		"etcdplan_v1.2.3_darwin_arm64.tar.gz", "etcdplan_v1.2.3_linux_amd64.tar.gz",
		"install-monitoring.yaml", "install-pods.yaml", "install-standalone.yaml", "install.yaml",
	} {
		sums += fmt.Sprintf("%x  %s\n", sha256.Sum256(read(t, out, file)), file)
	}
	expect(t, "checksums.txt", string(read(t, out, "checksums.txt")), sums)

	command := unpack(t, must.Have(gzip.NewReader(bytes.NewReader(read(t, out, "etcdplan_v1.2.3_darwin_arm64.tar.gz"))))(t))
	expect(t, "the command", lastLine(read(t, command, "etcdplan")), "darwin_arm64/etcdplan")

	store := must.Have(layout.ImageIndexFromPath(unpack(t, bytes.NewReader(read(t, out, "etcdplan-controller_v1.2.3.tar")))))(t)
	digest := must.Have(store.IndexManifest())(t).Manifests[0].Digest
	index := must.Have(store.ImageIndex(digest))(t)
	must.Check(t, validate.Index(index))
	var held []string
	for _, image := range must.Have(index.IndexManifest())(t).Manifests {
		root := unpack(t, mutate.Extract(must.Have(index.Image(image.Digest))(t)))
		held = append(held, fmt.Sprintf("%s: %s", image.Platform, lastLine(read(t, root, "etcdplan-controller"))))
	}
	expect(t, "the images", held, []string{"linux/amd64: linux_amd64/etcdplan-controller", "linux/arm64: linux_arm64/etcdplan-controller"})

	pinned := " image: " + repository + ":v1.2.3@" + digest.String()
	for file, want := range map[string][]string{"install.yaml": {pinned, pinned}, "install-standalone.yaml": {pinned}} {
		expect(t, "the images of "+file, regexp.MustCompile(` image: \S+`).FindAllString(string(read(t, out, file)), -1), want)
	}

	links := regexp.MustCompile(`runbook_url: (\S+)#`).FindAllSubmatch(read(t, out, "install-monitoring.yaml"), -1)
	expect(t, "the alerts have links", len(links) > 10, true)
	for _, link := range links {
		expect(t, "an alert's link", string(link[1]), "https://git.example.com/blob/v1.2.3/docs/reference/alerts.md")
	}

	chart := unpack(t, must.Have(gzip.NewReader(bytes.NewReader(read(t, out, "etcdplan-1.2.3.tgz"))))(t))
	expect(t, "the chart pins the image", bytes.Contains(read(t, chart, "etcdplan", "Chart.yaml"), []byte(digest.String())), true)

	again := t.TempDir()
	must.Check(t, r.write(again))
	expect(t, "the checksums of a second packing", string(read(t, again, "checksums.txt")), sums)
}

func TestEveryVersionGivesAChartVersion(t *testing.T) {
	for given, want := range map[string]string{
		"v1.2.3": "1.2.3", "1.2.3-rc.1": "1.2.3-rc.1", "v1.2.3-4-g0123abc-dirty": "1.2.3-4-g0123abc-dirty",
		"0123456": "0.0.0-dev-0123456", "v1.2": "0.0.0-dev-v1-2", "my_build.01": "0.0.0-dev-my-build-01",
	} {
		expect(t, given, (&release{version: given}).chartVersion(), want)
	}
}

// The test's own binary stands in for both commands, and the go command says which modules it holds.
func TestTheSBOMListsWhatIsLinked(t *testing.T) {
	r, self := &release{version: "v1.2.3", binaries: t.TempDir(), files: map[string][]byte{}}, must.Have(os.Executable())(t)
	content := read(t, self)
	put(t, filepath.Join(r.binaries, "linux_amd64", "etcdplan"), content)
	put(t, filepath.Join(r.binaries, "linux_arm64", controller), content)
	must.Check(t, r.packSBOM())
	var bom sbom
	must.Check(t, json.Unmarshal(r.files["etcdplan_v1.2.3.cdx.json"], &bom))

	linked := []string{"pkg:golang/stdlib@" + regexp.MustCompile(`\d[\w.]+`).FindString(runtime.Version())}
	listing := must.Have(exec.Command("go", "version", "-m", self).Output())(t)
	for _, module := range regexp.MustCompile(`\tdep\t(\S+)\t(\S+)`).FindAllStringSubmatch(string(listing), -1) {
		linked = append(linked, "pkg:golang/"+module[1]+"@"+strings.ReplaceAll(module[2], "+", "%2B"))
	}
	expect(t, "the test links many modules", len(linked) > 10, true)
	binaries := []string{"linux_amd64/etcdplan", "linux_arm64/etcdplan-controller"}
	expect(t, "the dependencies", bom.Dependencies, []dependency{{binaries[0], linked}, {binaries[1], linked}, {"etcdplan", binaries}})

	var listed []string
	for _, component := range bom.Components {
		listed = append(listed, component.Ref)
	}
	expect(t, "the components", listed, slices.Concat(binaries, slices.Sorted(slices.Values(linked))))
	expect(t, "the checksum", bom.Components[0].Hashes, []checksum{{"SHA-256", fmt.Sprintf("%x", sha256.Sum256(content))}})
}

func TestBadInputWritesNothing(t *testing.T) {
	good := newRelease(t)
	for complaint, change := range map[string]func(*release){
		`version "v1.2.3+hot"`:  func(r *release) { r.version = "v1.2.3+hot" },
		"a path with no tag":    func(r *release) { r.repository += ":v1" },
		"cannot begin a link":   func(r *release) { r.source += "?ref={{main}}" },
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
