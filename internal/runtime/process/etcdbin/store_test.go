package etcdbin

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestOpenFindsTheDirectory(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	cache, err := os.UserCacheDir()
	must.Check(t, err)
	for setting, dir := range map[string]string{
		"":         filepath.Join(cache, "etcdplan", "etcd"),
		"relative": filepath.Join(home, "relative"),
	} {
		t.Setenv(DirEnv, setting)
		store, err := Open()
		must.Check(t, err)
		if got, want := store.Path("v3.6.17"), filepath.Join(dir, "3.6.17", "etcd"); got != want {
			t.Errorf("with %s=%q, Path = %s, want %s", DirEnv, setting, got, want)
		}
	}
}

func TestAPresentBinaryNeedsNoToolchain(t *testing.T) {
	store := newStore(t, "off")
	t.Setenv("PATH", t.TempDir())
	writeFile(t, store.Path(working), "#!/bin/sh\n", 0o555)
	if path, err := store.Ensure(t.Context(), working); err != nil || path != store.Path(working) {
		t.Errorf("Ensure = %q, %v", path, err)
	}
	wantEntries(t, filepath.Dir(store.Path(working)), "etcd")
}

func TestConcurrentCallersShareOneBuildForThisMachine(t *testing.T) {
	dir := newStore(t, serveProxy(t, http.StatusNotFound)).dir
	t.Setenv("GOOS", "windows")
	t.Setenv("GOFLAGS", "-mod=vendor")
	writeFile(t, filepath.Join(dir, working, ".build", "go.mod"), "left by a killed build", 0o644)

	var builds atomic.Int32
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			store := New(dir)
			store.Building = func(string) { builds.Add(1) }
			path, err := store.Ensure(t.Context(), working)
			if err != nil {
				t.Error(err)
				return
			}
			if output, err := exec.Command(path).CombinedOutput(); string(output) != "stand-in\n" {
				t.Errorf("the binary printed %q (%v)", output, err)
			}
		})
	}
	callers.Wait()
	if builds.Load() != 1 {
		t.Errorf("%d builds ran, want 1", builds.Load())
	}
	wantEntries(t, filepath.Join(dir, working), "etcd")
}

func TestAMissingVersion(t *testing.T) {
	for name, goproxy := range map[string]string{
		"403":  serveProxy(t, http.StatusForbidden),
		"404":  serveProxy(t, http.StatusNotFound),
		"410":  serveProxy(t, http.StatusGone),
		"file": "file://" + newProxyDir(t),
	} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t, goproxy)
			store.Building = func(string) { t.Error("a build was announced") }
			for _, version := range []string{absent, "4.0.0", "latest", "../" + working} {
				if _, err := store.Ensure(t.Context(), version); !errors.Is(err, ErrNoSuchVersion) {
					t.Errorf("Ensure(%s) = %v, want ErrNoSuchVersion", version, err)
				}
			}
			wantEntries(t, store.dir)
		})
	}
}

func TestAFailedBuildNamesARemedyAndLeavesNothing(t *testing.T) {
	withheld := newProxyDir(t)
	must.Check(t, os.Remove(filepath.Join(withheld, etcdModule, "@v", "v"+working+".info")))

	for name, test := range map[string]struct{ goproxy, version, want string }{
		"proxy forbids all":      {serveDir(t, t.TempDir(), http.StatusForbidden), working, fixNetwork},
		"proxy knows nothing":    {serveDir(t, t.TempDir(), http.StatusNotFound), working, fixNetwork},
		"proxy withholds a tag":  {serveDir(t, withheld, http.StatusForbidden), working, fixNetwork},
		"proxy fails":            {serveProxy(t, http.StatusBadGateway), absent, "502"},
		"downloads are disabled": {"off", working, "GOPROXY=off"},
		"compiler fails":         {serveProxy(t, http.StatusNotFound), broken, "undeclared"},
	} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t, test.goproxy)
			_, err := store.Ensure(t.Context(), test.version)
			wantFault(t, err, test.want, store.Path(test.version))
			wantEntries(t, store.dir)
		})
	}
}

func TestAnUnfitMachine(t *testing.T) {
	t.Run("no toolchain", func(t *testing.T) {
		store := newStore(t, "off")
		t.Setenv("PATH", t.TempDir())
		_, err := store.Ensure(t.Context(), working)
		wantFault(t, err, fixGo, store.Path(working))
	})
	t.Run("unusable directory", func(t *testing.T) {
		file := filepath.Join(newStore(t, "off").dir, "file")
		writeFile(t, file, "", 0o644)
		_, err := New(file).Ensure(t.Context(), working)
		wantFault(t, err, fixDir)
	})
	t.Run("binary not executable", func(t *testing.T) {
		store := newStore(t, "off")
		writeFile(t, store.Path(working), "#!/bin/sh\n", 0o644)
		_, err := store.Ensure(t.Context(), working)
		wantFault(t, err, "executable", store.Path(working))
	})
}

func TestErrorsHideCredentials(t *testing.T) {
	host := strings.TrimPrefix(serveProxy(t, http.StatusNotFound), "http://")
	for _, credentials := range []string{"alice:hunter2", "hunter2", "hunter2:", "alice:hunter2/x", "alice:hunter2 x"} {
		for _, scheme := range []string{"http://", "https://", ""} {
			_, err := newStore(t, scheme+credentials+"@"+host).Ensure(t.Context(), working)
			wantFault(t, err, "GOPROXY")
			if strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "alice") {
				t.Errorf("the error shows credentials: %v", err)
			}
		}
	}
}

func TestAProxyHasNoDirectFallback(t *testing.T) {
	for setting, want := range map[string]string{
		"https://a.example,direct":                   "https://a.example",
		"https://a.example|https://b.example|direct": "https://a.example|https://b.example",
		"https://a.example, direct,off":              "https://a.example",
		"https://a.example,direct.example":           "https://a.example,direct.example",
		"direct":                                     "direct",
	} {
		if got, err := parseProxies(setting); err != nil || got.setting != want {
			t.Errorf("parseProxies(%q) = %q, %v; want %q", setting, got.setting, err, want)
		}
	}
}

func TestCancellation(t *testing.T) {
	t.Run("during a build", func(t *testing.T) {
		store := newStore(t, serveProxy(t, http.StatusNotFound))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		store.Building = func(string) { cancel() }
		if _, err := store.Ensure(ctx, working); !errors.Is(err, context.Canceled) {
			t.Errorf("Ensure = %v, want the context's error", err)
		}
		wantEntries(t, store.dir)
	})
	t.Run("behind another build", func(t *testing.T) {
		store := newStore(t, "off")
		unlock, err := lockDir(t.Context(), filepath.Dir(store.Path(working)))
		must.Check(t, err)
		defer unlock()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := store.Ensure(ctx, working); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Ensure = %v, want the context's error", err)
		}
	})
}
