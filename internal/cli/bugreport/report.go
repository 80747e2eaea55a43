// Package bugreport gathers the archive that `etcdplan report` writes.
//
// The package chooses what goes in, and does not search for secrets. It reads no Secret and no database. Of what it does
// read, it keeps the structure, the numbers, and the fields that hold names. All other text keeps only known words, figures,
// addresses and those names. Everything reaches the archive through a chooser, including errors.
package bugreport

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"path"
	"runtime"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/buildinfo"
)

// Report is a bug report in the making. It is safe for concurrent use.
type Report struct {
	began time.Time

	mu      sync.Mutex
	chooser *chooser
	// files holds a log, or a value to write as YAML, for each path in the archive.
	files   map[string]any
	missing map[string]error
}

// New returns an empty report.
func New(now time.Time) *Report {
	return &Report{began: now.UTC().Truncate(time.Second), chooser: newChooser(), files: map[string]any{}, missing: map[string]error{}}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// add adds a file. The function choose is the only one that has the chooser meanwhile.
func (r *Report) add(file string, choose func(*chooser) any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[file] = choose(r.chooser)
}

func (r *Report) addObject(file string, content any) {
	r.add(file, func(c *chooser) any { return c.field("", content) })
}

func (r *Report) addLog(file, text string) {
	r.add(file, func(c *chooser) any { return c.log(text) })
}

// Miss records that a part of the report could not be read.
func (r *Report) Miss(part string, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.missing[part] = cause
}

// Missing lists the parts that could not be read, each with its cause. The causes are for the user's own terminal, and
// hide nothing.
func (r *Report) Missing() (parts []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, part := range sortedKeys(r.missing) {
		parts = append(parts, part+": "+r.missing[part].Error())
	}
	return parts
}

// Files returns the number of files that have been read.
func (r *Report) Files() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.files)
}

// Write writes the report as a tar archive, compressed with gzip. Nothing may be added afterwards.
func (r *Report) Write(out io.Writer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	missing := object{}
	for part, cause := range r.missing {
		missing[part] = r.chooser.message(cause.Error())
	}
	files := maps.Clone(r.files)
	files["report.yaml"] = object{
		"time": r.began, "missing": missing,
		"command": object{"version": buildinfo.Version(), "goVersion": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH},
	}

	zipper := gzip.NewWriter(out)
	archive := tar.NewWriter(zipper)
	for _, file := range sortedKeys(files) {
		content, err := encode(files[file])
		if err != nil {
			return err
		}
		header := &tar.Header{Name: path.Join(r.Name(), path.Clean("/"+file)), Mode: 0o600, Size: int64(len(content)), ModTime: r.began}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipper.Close())
}

// Name returns the name of the archive's one directory.
func (r *Report) Name() string { return "etcdplan-report-" + r.began.Format("20060102T150405Z") }

func encode(content any) ([]byte, error) {
	if lines, isLog := content.(log); isLog {
		var text bytes.Buffer
		err := lines.write(&text)
		return text.Bytes(), err
	}
	return yaml.Marshal(content)
}
