package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/etcdplan/etcdplan/hack/internal/scratch"
)

const (
	controller = "etcdplan-controller"
	// containerd and OCI tools name the images in an archive by these annotations.
	containerdName, ociName = "io.containerd.image.name", "org.opencontainers.image.ref.name"
)

// packImage makes an OCI archive with an image for each architecture, and returns their index's digest.
func (r *release) packImage() (v1.Hash, error) {
	index, err := r.index()
	if err != nil {
		return v1.Hash{}, err
	}
	digest, err := index.Digest()
	if err != nil {
		return digest, err
	}
	dir, err := os.MkdirTemp("", "etcdplan-image-")
	if err != nil {
		return digest, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	store, err := layout.Write(dir, empty.Index)
	if err != nil {
		return digest, err
	}

	// A kubelet finds a pinned image only under its digest, so an import must give it that name too.
	err = errors.Join(
		store.AppendIndex(index, layout.WithAnnotations(map[string]string{containerdName: r.repository + ":" + r.version, ociName: r.version})),
		store.AppendIndex(index, layout.WithAnnotations(map[string]string{containerdName: r.repository + "@" + digest.String()})))
	if err != nil {
		return digest, err
	}
	r.files[fmt.Sprintf("%s_%s.tar", controller, r.version)], err = packDirectory(dir)
	return digest, err
}

func (r *release) index() (v1.ImageIndex, error) {
	binaries, err := r.built(controller)
	if err != nil {
		return nil, err
	}
	config := v1.Config{Entrypoint: []string{"/" + controller}, User: "65532:65532", Labels: map[string]string{"org.opencontainers.image.version": r.version}}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, platform := range slices.Sorted(maps.Keys(binaries)) {
		arch := strings.TrimPrefix(platform, "linux_")
		image, err := scratch.Image(arch, config, []scratch.File{{Source: binaries[platform], Name: controller, Mode: 0o755}}, gzip.DefaultCompression)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	return index, nil
}

func packDirectory(dir string) ([]byte, error) {
	var files []scratch.File
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, scratch.File{Source: filepath.Join(dir, name), Name: name, Mode: 0o644})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	err = scratch.Pack(&archive, files)
	return archive.Bytes(), err
}
