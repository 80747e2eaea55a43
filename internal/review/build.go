package review

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// build runs kustomize, unless the survey found a reason not to.
func (s *survey) build() source {
	src := source{name: s.tree.show(s.dir), problems: s.problems}
	if s.err != nil || len(s.problems) > 0 {
		return src
	}
	file := position{file: s.tree.show(kustomizationFile(s.dir))}
	objects, err := kustomize(s.dir)
	if err != nil {
		separator := string(filepath.Separator)
		cause := strings.ReplaceAll(strings.Join(strings.Fields(err.Error()), " "), s.dir+separator, "")
		src.problems = []Problem{file.problem("", "kustomize cannot build it: "+cause)}
		return src
	}
	for _, object := range objects {
		documents, problems := parse(file.file, object)
		src.problems = append(src.problems, problems...)
		for _, plan := range planDocuments(documents) {
			trace(plan, originsOf(plan, s.origins), file)
			src.documents = append(src.documents, plan)
		}
	}
	return src
}

// kustomizeLock guards the OpenAPI schema that kustomize keeps in a global.
var kustomizeLock sync.Mutex

// kustomize returns each object of a build as JSON, which is what Flux would apply.
func kustomize(dir string) (objects []string, err error) {
	kustomizeLock.Lock()
	defer kustomizeLock.Unlock()
	defer func() {
		// Kustomize panics on some malformed input.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()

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
	if !isRegular(path) {
		return nil, fmt.Errorf("%s is missing, or not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := readText(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return []byte(text), nil
}
