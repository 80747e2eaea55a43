// Package docs checks the manual against the API and the command, and checks its links.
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

// fieldPaths lists the leaves of one of the API's structs, such as scaling.members.
func fieldPaths(prefix string, of reflect.Type) []string {
	var paths []string
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case field.Anonymous && name == "":
			paths = append(paths, fieldPaths(prefix, inner)...)
		case inner.Kind() == reflect.Struct && inner.PkgPath() == of.PkgPath() && inner.NumField() > 0:
			paths = append(paths, fieldPaths(prefix+name+".", inner)...)
		default:
			paths = append(paths, prefix+name)
		}
	}
	return paths
}

// vocabulary returns the values of the API's constants whose names match.
func vocabulary(t *testing.T, name string) (words []string) {
	t.Helper()
	for _, constant := range regexp.MustCompile(`(?m)^\t(?:`+name+`)\w*[ \w]+= "(\w+)"`).FindAllSubmatch(read(t, "api/v1alpha1/vocabulary.go"), -1) {
		words = append(words, string(constant[1]))
	}
	return words
}

func TestReferenceIsComplete(t *testing.T) {
	status := slices.DeleteFunc(fieldPaths("", reflect.TypeFor[v1.EtcdLifecyclePlanStatus]()), func(path string) bool { return path == "" })
	for i, path := range status {
		// The keys of the next step have a table of their own.
		status[i] = strings.TrimPrefix(path, "nextStep.")
	}
	for _, page := range []struct {
		name    string
		words   []string
		atLeast int
	}{
		{"docs/reference/plan.md", fieldPaths("", reflect.TypeFor[v1.EtcdLifecyclePlanSpec]()), 30},
		{"docs/reference/steps.md", vocabulary(t, `Gate|Action`), 24},
		{"docs/reference/status.md", append(status, vocabulary(t, `Phase|\w+Condition`)...), 30},
	} {
		if len(page.words) < page.atLeast {
			t.Errorf("found only %d names for %s: %v", len(page.words), page.name, page.words)
		}
		text := string(read(t, page.name))
		for _, word := range page.words {
			if !strings.Contains(text, "`"+word+"`") {
				t.Errorf("%s does not explain %s", page.name, word)
			}
		}
	}
}

func TestEveryReasonHasOneEntry(t *testing.T) {
	const page = "docs/reference/reasons.md"
	var entries []string
	for _, title := range captures(regexp.MustCompile(`(?m)^### (.+)$`), string(read(t, page))) {
		entries = append(entries, strings.Split(title, ", ")...)
	}
	reasons := vocabulary(t, "Reason")
	slices.Sort(entries)
	if slices.Sort(reasons); len(reasons) < 40 || !slices.Equal(entries, reasons) {
		t.Errorf("%s has entries for\n%v\nand the reasons are\n%v", page, entries, reasons)
	}
}
