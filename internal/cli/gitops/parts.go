package gitops

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

// partSize is how many resources are built together. Kustomize compares each object with every other, so its time is quadratic.
const partSize = 50

// Entangles reports whether a kustomization can make one custom resource depend on another.
func Entangles(k *types.Kustomization) bool {
	return len(k.Vars)+len(k.Replacements)+len(k.Configurations)+len(k.Crds)+len(k.Transformers) > 0 //nolint:staticcheck // vars still work
}

// BuildInParts does the work of Build in linear time. Use it only if Entangles is false for every kustomization in the build. If a
// part fails, or two parts yield the same object, ok is false and the caller must use Build. A patch without a target makes a part
// fail.
func (t *Tree) BuildInParts(file string, k types.Kustomization, overlay map[string][]byte, ownSchema bool) (objects []string, ok bool) {
	if len(k.Resources) <= partSize {
		return nil, false
	}
	overlay = maps.Clone(overlay)
	for part := range slices.Chunk(k.Resources, partSize) {
		k.Resources = part
		overlay[file], _ = yaml.Marshal(k) // it was JSON before
		built, err := t.Build(filepath.Dir(file), overlay, ownSchema)
		if err != nil {
			return nil, false
		}
		objects = append(objects, built...)
	}
	seen := map[head]bool{}
	for _, object := range objects {
		var id head
		_ = json.Unmarshal([]byte(object), &id) // what is malformed counts as nameless
		if id.Metadata.Namespace = cmp.Or(id.Metadata.Namespace, "default"); seen[id] {
			return nil, false
		}
		seen[id] = true
	}
	return objects, true
}
