package review

import (
	"os"
	"path/filepath"
	"regexp"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
)

// kustomization is one kustomization file.
type kustomization struct {
	types.Kustomization
	dir      string
	document *node
	// lines holds the first line of each value.
	lines map[string]int
}

func kustomizationFile(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if path := filepath.Join(dir, name); isRegular(path) {
			return path
		}
	}
	return ""
}

var unknownField = regexp.MustCompile(`unknown field "(.*)"`)

func (s *survey) readKustomization(dir string) *kustomization {
	path := kustomizationFile(dir)
	before := len(s.problems)
	documents := s.readFile(path)
	if s.err != nil || len(s.problems) > before {
		return nil
	}
	file := position{file: s.tree.show(path)}
	if len(documents) == 0 {
		s.refuse(file, "is empty; list the plan's file under resources")
		return nil
	}
	k := &kustomization{dir: dir, document: documents[0], lines: map[string]int{}}
	data, err := boundedDisk{}.ReadFile(path)
	if err == nil {
		err = k.Unmarshal(data)
	}
	if err != nil {
		unknown := unknownField.FindStringSubmatch(err.Error())
		k.document.each(func(n *node) {
			if unknown != nil && n.key == unknown[1] {
				file = n.position
			}
		})
		s.refuse(file, "kustomize cannot read it (%s); correct that field", cut(causeOf(err), maxCause))
		return nil
	}
	k.FixKustomization()
	k.document.each(func(n *node) {
		for _, text := range []string{n.text, withoutKey(n.text)} {
			if k.lines[text] == 0 {
				k.lines[text] = n.line
			}
		}
	})
	return k
}

// find returns the position of a value in the file.
func (k *kustomization) find(text string) position { return position{k.document.file, k.lines[text]} }

// locate returns the real path of a local reference.
func (k *kustomization) locate(reference string) string {
	if filepath.IsAbs(reference) {
		return realPath(reference)
	}
	path := filepath.Join(k.dir, reference)
	// The directories down to k.dir are real already, and most references lie right in one.
	if isWithin(k.dir, filepath.Dir(path)) {
		if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink == 0 {
			return path
		}
	}
	return realPath(path)
}
