// Command dist packs built binaries into a release. It runs in the project's root.
package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/etcdplan/etcdplan/hack/internal/scratch"
)

// A release replaces these placeholders of config/: the image, and the start of each link to the manual.
const unpinned, unpublished = "registry.invalid/etcdplan-controller:dev", "https://repository.invalid"

// manifests names the kustomization from which each manifest is rendered. The chart holds the same kustomizations.
var manifests = map[string]string{
	"install.yaml": "config/default", "install-standalone.yaml": "config/standalone",
	"install-pods.yaml": "config/rbac/pods", "install-monitoring.yaml": "config/monitoring",
}

// validVersion matches a version that is valid both as an image tag and in a file name.
var validVersion = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// validSource matches a URL that a path can follow, and that needs no quoting in YAML, JSON or an alert's template.
var validSource = regexp.MustCompile(`^https?://[\w.-]+(:\d+)?(/[\w.~%+@-]+)*/?$`)

type release struct {
	version, repository string
	// source is the URL at which a browser shows the release's source.
	source string
	// binaries has a directory OS_ARCH for each platform.
	binaries string
	// files holds the release's files, by name.
	files map[string][]byte
	// stamp replaces the placeholders.
	stamp *strings.Replacer
}

func main() {
	var r release
	flag.StringVar(&r.version, "version", "", "the release's version, and its image's tag")
	flag.StringVar(&r.repository, "repository", "", "the image's name, with no tag")
	flag.StringVar(&r.source, "source", unpublished, "the URL at which a browser shows the release's source, for the alerts' links to docs/")
	flag.StringVar(&r.binaries, "binaries", "", "holds OS_ARCH/etcdplan and linux_ARCH/etcdplan-controller")
	out := flag.String("o", "", "the directory to write")
	flag.Parse()
	if err := r.write(*out); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func (r *release) write(out string) error {
	if !validVersion.MatchString(r.version) {
		return fmt.Errorf("the version %q cannot be an image's tag; use letters, digits, dots and dashes, as in v1.2.3", r.version)
	}
	if _, err := name.NewRepository(r.repository, name.StrictValidation); err != nil {
		return fmt.Errorf("the repository %q: %w; give a registry and a path with no tag, as in registry.example.com/etcdplan-controller", r.repository, err)
	}
	if !validSource.MatchString(r.source) {
		return fmt.Errorf("the source %q cannot begin a link; give a URL with no query, as in https://git.example.com/etcdplan/blob/v1.2.3", r.source)
	}
	r.files = map[string][]byte{}
	digest, err := r.packImage()
	if err != nil {
		return err
	}
	r.stamp = strings.NewReplacer(unpinned, fmt.Sprintf("%s:%s@%s", r.repository, r.version, digest), unpublished, strings.TrimSuffix(r.source, "/"))
	err = errors.Join(r.packCommands(), r.packChart(digest), r.packSBOM())
	for file, kustomization := range manifests {
		err = errors.Join(err, r.render(file, kustomization))
	}
	if err != nil {
		return err
	}

	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, file := range slices.Sorted(maps.Keys(r.files)) {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(r.files[file]), file)
		if err := os.WriteFile(filepath.Join(out, file), r.files[file], 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(out, "checksums.txt"), sums, 0o644)
}

// built returns the paths of one binary, by OS_ARCH.
func (r *release) built(binary string) (map[string]string, error) {
	platforms, err := os.ReadDir(r.binaries)
	paths := map[string]string{}
	for _, platform := range platforms {
		path := filepath.Join(r.binaries, platform.Name(), binary)
		if _, err := os.Stat(path); err == nil {
			paths[platform.Name()] = path
		}
	}
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s has no OS_ARCH/%s; build it first", r.binaries, binary)
	}
	return paths, err
}

func (r *release) packCommands() error {
	commands, err := r.built("etcdplan")
	if err != nil {
		return err
	}
	for platform, path := range commands {
		var archive bytes.Buffer
		files := []scratch.File{{Source: path, Name: "etcdplan", Mode: 0o755}, {Source: "LICENSE", Name: "LICENSE", Mode: 0o644}}
		if err := scratch.Pack(&archive, files); err != nil {
			return err
		}
		if r.files[fmt.Sprintf("etcdplan_%s_%s.tar.gz", r.version, platform)], err = compress(archive.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

func compress(content []byte) ([]byte, error) {
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	_, err := zipper.Write(content)
	err = errors.Join(err, zipper.Close())
	return compressed.Bytes(), err
}

func kustomize(dir string) (resmap.ResMap, error) {
	return krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
}

func (r *release) render(file, kustomization string) error {
	objects, err := kustomize(kustomization)
	if err != nil {
		return err
	}
	text, err := objects.AsYaml()
	r.files[file] = []byte(r.stamp.Replace(string(text)))
	return err
}
