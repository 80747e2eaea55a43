package gitops

import (
	"errors"
	"fmt"
	"io"
	"log"
	"runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"
)

const (
	// maxCopied is what the copy operations of one JSON patch may add to an object.
	maxCopied = 32 << 10

	// During a build, the heap may double. It may also grow by baseMemory and by an allowance for the input, up to maxMemory.
	baseMemory     = 64 << 20
	memoryPerValue = 2 << 10
	memoryPerByte  = 8
	maxMemory      = 768 << 20
)

func init() { jsonpatch.AccumulatedCopySizeLimit = maxCopied }

// ErrRunaway means that a build exceeded its memory limit. Nothing can stop kustomize, so every later build fails with the same error,
// and the process must end soon.
var ErrRunaway = errors.New("takes far more memory than files of its size need; remove the patches or replacements that copy a value into itself")

var (
	// kustomizeLock guards runaway, and the OpenAPI schema that kustomize keeps in a global.
	kustomizeLock sync.Mutex
	runaway       error
	// explainedMemory is the memory allowance for the texts that were admitted since the last build.
	explainedMemory atomic.Int64
)

// Build returns each object of a kustomization as JSON. Kustomize reads the overlay's files
// in place of those on the disk. ownSchema must be set if any kustomization has `openapi`.
//
// Build uses the same options as Flux's own Build. It does not call that function, which parses the whole Kubernetes schema for each
// call, and so takes minutes for a fleet.
func (t *Tree) Build(dir string, overlay map[string][]byte, ownSchema bool) ([]string, error) {
	kustomizeLock.Lock()
	defer kustomizeLock.Unlock()
	if runaway != nil {
		return nil, runaway
	}
	// Kustomize's log is discarded, because it prints names and values with any terminal escapes that they hold.
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)

	files := &disk{FileSystem: filesys.MakeFsOnDisk(), tree: t, overlay: overlay}
	var objects []string
	done := make(chan error, 1)
	before := liveHeap()
	defer explainedMemory.Store(0)
	go func() {
		var err error
		objects, err = run(files, dir, ownSchema)
		done <- err
	}()
	watch := time.NewTicker(10 * time.Millisecond)
	defer watch.Stop()
	for {
		select {
		case err := <-done:
			return objects, err
		case <-watch.C:
			if liveHeap() > 2*before+min(baseMemory+explainedMemory.Load(), maxMemory) {
				runaway = fmt.Errorf("%s %w", t.Show(dir), ErrRunaway)
				return nil, runaway
			}
		}
	}
}

func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func run(files filesys.FileSystem, dir string, ownSchema bool) (objects []string, err error) {
	defer func() {
		// Kustomize panics on some malformed input.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if ownSchema {
		// As under Flux, the kustomization's schema adds to the built-in schema, and lasts only for this build.
		openapi.Schema()
		defer openapi.ResetOpenAPI()
	}
	options := krusty.MakeDefaultOptions()
	options.LoadRestrictions = types.LoadRestrictionsNone // as under Flux, a file may lie above its kustomization
	resources, err := krusty.MakeKustomizer(options).Run(files, dir)
	if err != nil {
		return nil, err
	}
	for _, resource := range resources.Resources() {
		object, err := resource.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", resource.GetKind(), resource.GetName(), err)
		}
		objects = append(objects, string(object))
	}
	return objects, nil
}

// disk is the file system for kustomize. It applies the same limits and encodings as for a loose file.
type disk struct {
	filesys.FileSystem
	tree    *Tree
	overlay map[string][]byte
}

func (d *disk) ReadFile(path string) ([]byte, error) {
	if data, replaced := d.overlay[path]; replaced {
		return data, nil
	}
	if strings.Contains(path, "\n") {
		// Kustomize takes an inline patch that it cannot read for a file's name.
		return nil, errors.New("an inline patch is not valid; give it an apiVersion, a kind and a name")
	}
	if !IsRegular(path) || !d.tree.Allows(RealPath(path)) {
		return nil, fmt.Errorf("%s is missing, or not a regular file of the repository", path)
	}
	text, err := ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return []byte(text), Admit(text)
}
