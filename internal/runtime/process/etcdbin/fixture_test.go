package etcdbin

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/test/must"
)

// The stand-in module's versions.
const (
	working = "3.6.1"
	broken  = "3.6.2"
	absent  = "3.6.99"
)

// newProxyDir lays out a module proxy that holds a tiny stand-in for etcd.
func newProxyDir(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	dir := filepath.Join(root, etcdModule, "@v")
	goMod := "module " + etcdModule + "\n\ngo 1.24\n"
	writeFile(t, filepath.Join(dir, "list"), "v"+working+"\nv"+broken+"\n", 0o644)
	for tag, source := range map[string]string{
		"v" + working: `package main; func main() { println("stand-in") }`,
		"v" + broken:  `package main; func main() { undeclared() }`,
	} {
		writeFile(t, filepath.Join(dir, tag+".info"), fmt.Sprintf(`{"Version": %q}`, tag), 0o644)
		writeFile(t, filepath.Join(dir, tag+".mod"), goMod, 0o644)
		prefix := etcdModule + "@" + tag + "/"
		writeZip(t, filepath.Join(dir, tag+".zip"), map[string]string{prefix + "go.mod": goMod, prefix + "main.go": source})
	}
	return root
}

func writeZip(t *testing.T, path string, files map[string]string) {
	t.Helper()
	var content strings.Builder
	archive := zip.NewWriter(&content)
	for name, text := range files {
		file, err := archive.Create(name)
		must.Check(t, err)
		_, err = io.WriteString(file, text)
		must.Check(t, err)
	}
	must.Check(t, archive.Close())
	writeFile(t, path, content.String(), 0o644)
}

// serveProxy serves the stand-in, and answers anything else with status.
func serveProxy(t *testing.T, status int) string {
	t.Helper()
	return serveDir(t, newProxyDir(t), status)
}

func serveDir(t *testing.T, dir string, status int) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := filepath.Join(dir, r.URL.Path)
		if isMissing(path) {
			http.Error(w, "not available", status)
			return
		}
		http.ServeFile(w, r, path)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// newStore returns an empty store whose go command sees only goproxy.
func newStore(t *testing.T, goproxy string) *Store {
	t.Helper()
	t.Setenv("GOENV", "off")
	t.Setenv("GOPROXY", goproxy)
	t.Setenv("GOSUMDB", "off")
	t.Setenv("GONOPROXY", "none")
	t.Setenv("GOTOOLCHAIN", "local")
	// The stand-in must never enter the user's module cache under etcd's name.
	modCache := t.TempDir()
	t.Setenv("GOMODCACHE", modCache)
	t.Cleanup(func() { makeRemovable(t, modCache) })
	return New(t.TempDir())
}

func makeRemovable(t *testing.T, root string) {
	t.Helper()
	must.Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Chmod(path, 0o700)
	}))
}

func writeFile(t *testing.T, path, content string, mode os.FileMode) {
	t.Helper()
	must.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.Check(t, os.WriteFile(path, []byte(content), mode))
}

func wantEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	got, err := fs.Glob(os.DirFS(dir), "*")
	must.Check(t, err)
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func wantFault(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if err == nil || errors.Is(err, ErrNoSuchVersion) {
		t.Fatalf("the error is %v, want a fault of the machine", err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error lacks %q: %v", phrase, err)
		}
	}
}
