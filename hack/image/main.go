// Command image packs files into a from-scratch Linux image, with no container engine.
// `ctr images import` and `docker load` both read the archive.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	archive := flag.String("o", "", "the archive to write")
	tag := flag.String("tag", "", "the image's name and tag")
	arch := flag.String("arch", runtime.GOARCH, "the architecture of the files")
	entrypoint := flag.String("entrypoint", "", "the command, with words separated by spaces")
	user := flag.String("user", "", "the user, if not root")
	flag.Parse()
	if *archive == "" || *tag == "" || flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: image -o ARCHIVE -tag NAME:TAG [OPTION...] SOURCE=DESTINATION...")
		flag.PrintDefaults()
		os.Exit(2)
	}

	config := &v1.ConfigFile{OS: "linux", Architecture: *arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: strings.Fields(*entrypoint), User: *user, Env: []string{"PATH=/usr/local/bin:/bin"},
	}}
	if err := write(*archive, *tag, config, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func write(archive, reference string, config *v1.ConfigFile, files []string) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	content, err := pack(files)
	if err != nil {
		return err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	// Compression would cost seconds here and at every import.
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressionLevel(gzip.NoCompression))
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, config)
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	// An interrupted run must not leave half an archive that looks finished.
	if err := tarball.WriteToFile(archive+".partial", tag, image); err != nil {
		return err
	}
	return os.Rename(archive+".partial", archive)
}

// pack records no times or owners, so that the same files give the same image.
func pack(files []string) ([]byte, error) {
	var buffer bytes.Buffer
	layer := tar.NewWriter(&buffer)
	for _, file := range files {
		source, destination, ok := strings.Cut(file, "=")
		if !ok {
			return nil, fmt.Errorf("%q is not SOURCE=DESTINATION", file)
		}
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		header := &tar.Header{Name: strings.TrimPrefix(destination, "/"), Mode: 0o755, Size: int64(len(content))}
		if err := layer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := layer.Write(content); err != nil {
			return nil, err
		}
	}
	err := layer.Close()
	return buffer.Bytes(), err
}
