// Package docs keeps the manual true to the API.
package docs

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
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

// vocabulary has the values of the constants whose names match.
func vocabulary(t *testing.T, name string) (words []string) {
	t.Helper()
	for _, constant := range regexp.MustCompile(`(?m)^\t(?:`+name+`)\w*[ \w]+= "(\w+)"`).FindAllSubmatch(read(t, "api/v1alpha1/vocabulary.go"), -1) {
		words = append(words, string(constant[1]))
	}
	return words
}

func TestReferenceIsComplete(t *testing.T) {
	words := append(fieldPaths("", reflect.TypeFor[v1.EtcdLifecyclePlanSpec]()), vocabulary(t, `Gate|Action|Phase|\w+Condition`)...)
	if len(words) < 70 {
		t.Fatalf("found only %d fields, conditions, gates, actions and phases", len(words))
	}

	reference := string(read(t, "docs/reference.md"))
	for _, word := range words {
		if !strings.Contains(reference, "`"+word+"`") {
			t.Errorf("docs/reference.md does not explain %s", word)
		}
	}
}

func TestEveryReasonHasOneEntry(t *testing.T) {
	var entries []string
	for _, firstCell := range regexp.MustCompile("(?m)^\\| `[\\w`, ]+` \\|").FindAll(read(t, "docs/troubleshooting.md"), -1) {
		entries = append(entries, regexp.MustCompile(`\w+`).FindAllString(string(firstCell), -1)...)
	}
	reasons := vocabulary(t, "Reason")
	slices.Sort(entries)
	if slices.Sort(reasons); len(reasons) < 40 || !slices.Equal(entries, reasons) {
		t.Errorf("docs/troubleshooting.md has entries for\n%v\nand the reasons are\n%v", entries, reasons)
	}
}
