// Package docs keeps the manual true to the API.
package docs

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const root = "../.."

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// fieldPaths lists the leaves of one of our own structs, such as scaling.members.
func fieldPaths(prefix string, of reflect.Type) []string {
	var paths []string
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct && inner.PkgPath() == of.PkgPath() && inner.NumField() > 0 {
			paths = append(paths, fieldPaths(prefix+name+".", inner)...)
		} else {
			paths = append(paths, prefix+name)
		}
	}
	return paths
}

func TestReferenceIsComplete(t *testing.T) {
	words := fieldPaths("", reflect.TypeFor[v1.EtcdLifecyclePlanSpec]())
	for _, constant := range regexp.MustCompile(`= "(\w+)"`).FindAllSubmatch(read(t, "api/v1alpha1/vocabulary.go"), -1) {
		words = append(words, string(constant[1]))
	}
	if len(words) < 80 {
		t.Fatalf("found only %d fields, reasons, gates, actions and phases", len(words))
	}

	reference := string(read(t, "docs/reference.md"))
	for _, word := range words {
		if !strings.Contains(reference, "`"+word+"`") {
			t.Errorf("docs/reference.md does not explain %s", word)
		}
	}
}
