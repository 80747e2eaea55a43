// Command image packs files into a from-scratch Linux image, with no container engine.
// `ctr images import` and `docker load` both read the archive.
package main

import (
	"compress/gzip"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/etcdplan/etcdplan/hack/internal/scratch"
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

	if err := write(*archive, *tag, *arch, v1.Config{Entrypoint: strings.Fields(*entrypoint), User: *user}, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func write(archive, reference, arch string, config v1.Config, copies []string) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	var files []scratch.File
	for _, pair := range copies {
		source, destination, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("%q is not SOURCE=DESTINATION", pair)
		}
		files = append(files, scratch.File{Source: source, Name: destination, Mode: 0o755})
	}
	// Compression would cost seconds here and at every import.
	image, err := scratch.Image(arch, config, files, gzip.NoCompression)
	if err != nil {
		return err
	}
	// An interrupted run must not leave half an archive that looks finished.
	if err := tarball.WriteToFile(archive+".partial", tag, image); err != nil {
		return err
	}
	return os.Rename(archive+".partial", archive)
}
