// Package scratch makes Linux images that hold only the given files. It records no times or
// owners, so the same files give the same image.
package scratch

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// File is copied from Source to Name.
type File struct {
	Source, Name string
	Mode         int64
}

// Image returns an image with one layer, which is compressed at the given level of compress/gzip.
func Image(arch string, config v1.Config, files []File, compression int) (v1.Image, error) {
	var content bytes.Buffer
	if err := Pack(&content, files); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressionLevel(compression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	config.Env = []string{"PATH=/usr/local/bin:/bin"}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// Pack writes a tar archive.
func Pack(out io.Writer, files []File) error {
	archive := tar.NewWriter(out)
	for _, file := range files {
		content, err := os.ReadFile(file.Source)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(file.Name, "/"), Mode: file.Mode, Size: int64(len(content))}); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	return archive.Close()
}
