package review

import (
	"errors"
	"fmt"
	"io"
	"log"
	"path/filepath"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"
)

// build runs kustomize, unless the survey found a reason not to.
func (s *survey) build() (source, error) {
	src := source{name: s.tree.show(s.dir), problems: s.problems, warnings: s.warnings}
	if s.err != nil || len(s.problems) > 0 || !s.relevant {
		return src, s.err
	}
	file := position{file: s.tree.show(kustomizationFile(s.dir))}
	objects, err := kustomize(s.dir, s.ownSchema)
	if err != nil && len(s.suspects) > 0 && isMismatch(err.Error()) {
		src.problems = s.suspects
		return src, nil
	}
	if err != nil {
		separator := string(filepath.Separator)
		cause := strings.ReplaceAll(causeOf(err), s.dir+separator, "")
		src.problems = []Problem{file.problem("", "kustomize cannot build it: "+cut(cause, maxCause))}
		return src, nil
	}
	for _, object := range objects {
		if !mentionsPlans(object) {
			continue
		}
		documents, problems := parse(file.file, object)
		src.documents, src.problems = append(src.documents, planDocuments(documents)...), append(src.problems, problems...)
	}
	traceAll(src.documents, s.plans, file)
	return src, nil
}

// maxCause cuts kustomize's errors short, since some quote whole files.
const maxCause = 1000

// kustomizeLock guards the OpenAPI schema that kustomize keeps in a global.
var kustomizeLock sync.Mutex

// kustomize returns each object of a build as JSON, which is what Flux would apply.
func kustomize(dir string, ownSchema bool) (objects []string, err error) {
	kustomizeLock.Lock()
	defer kustomizeLock.Unlock()
	defer func() {
		// Kustomize panics on some malformed input.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()

	// Kustomize logs names and values as they are, terminal escapes included.
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
	if ownSchema {
		// As under Flux, it adds to the built-in one, and ends with the build.
		openapi.Schema()
		defer openapi.ResetOpenAPI()
	}

	options := krusty.MakeDefaultOptions()
	options.LoadRestrictions = types.LoadRestrictionsNone // as under Flux, a file may lie above its kustomization
	resources, err := krusty.MakeKustomizer(options).Run(boundedDisk{filesys.MakeFsOnDisk()}, dir)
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

// boundedDisk gives kustomize the same limits and encodings that a loose file has.
type boundedDisk struct{ filesys.FileSystem }

func (boundedDisk) ReadFile(path string) ([]byte, error) {
	if strings.Contains(path, "\n") {
		// Kustomize takes an inline patch that it cannot read for a file's name.
		return nil, errors.New("an inline patch is not valid; give it an apiVersion, a kind and a name")
	}
	if !isRegular(path) {
		return nil, fmt.Errorf("%s is missing, or not a regular file", path)
	}
	text, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return []byte(text), nil
}
