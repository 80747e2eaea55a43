// Package store runs one suite against every store: a directory, SeaweedFS, fake-gcs-server and Azurite.
package store

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
	"github.com/etcdplan/etcdplan/test/storeserver"
)

// part is the size from which an object is uploaded in parts, and large is a size with three parts.
const part, large = 5 << 20, 2*part + 1000

// TestStores shares one server of each kind, in which each subtest has a prefix of its own.
func TestStores(t *testing.T) {
	seaweed := s3server.StartSeaweedFS(t, "127.0.0.1")
	s3, gcs, azure := storeserver.Of(seaweed), storeserver.GCS(t), storeserver.Azure(t)

	// Go uses no proxy for loopback, so this one gets only a request that would have left the machine.
	fence := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		t.Errorf("an SDK tried to reach %s", request.Host)
		response.WriteHeader(http.StatusForbidden)
	}))
	defer fence.Close()
	setenv(t, map[string]string{"HTTPS_PROXY": fence.URL, "HTTP_PROXY": fence.URL, "NO_PROXY": "localhost"})

	// These change the environment or count allocations, so they run alone.
	t.Run("Identities", func(t *testing.T) { identities(t, s3, gcs, azure) })
	for _, server := range []storeserver.Server{s3, gcs, azure} {
		t.Run(server.Scheme+"/MemoryIsBounded", func(t *testing.T) { memoryIsBounded(t, server) })
	}

	// The rest mostly waits for retries, so it all runs at once, whatever -parallel says.
	var all sync.WaitGroup
	defer all.Wait()
	run := func(name string, test func(*testing.T)) { all.Go(func() { t.Run(name, test) }) }
	for name, test := range conformance {
		run("dir/"+name, func(t *testing.T) {
			root := t.TempDir()
			test(t, func(prefix string) store.Store { return store.Dir(filepath.Join(root, prefix)) })
		})
	}
	for _, server := range []storeserver.Server{s3, gcs, azure} {
		for name, test := range conformance {
			run(server.Scheme+"/"+name, func(t *testing.T) {
				test(t, func(prefix string) store.Store { return server.Open(t, name+"/"+prefix) })
			})
		}
		for name, test := range bucketTests {
			run(server.Scheme+"/"+name, func(t *testing.T) { test(t, server, name) })
		}
	}
	run("dir/PartialFiles", partialFiles)
	run("s3/Versions", func(t *testing.T) { s3Versions(t, *seaweed) })
	run("s3/ObjectLock", func(t *testing.T) { s3ObjectLock(t, *seaweed) })
	run("s3/AbandonedUploads", func(t *testing.T) { s3AbandonedUploads(t, seaweed) })
	run("s3/WithoutVersions", func(t *testing.T) { s3WithoutVersions(t, s3) })
	run("gs/Versions", func(t *testing.T) { gcsVersions(t, gcs) })
	run("gs/Retention", func(t *testing.T) { gcsRetention(t, gcs) })
	run("gs/Keys", func(t *testing.T) { gcsKeys(t, gcs) })
	run("azblob/VersionsAndImmutability", func(t *testing.T) { azureVersions(t, azure) })
	run("azblob/Keys", func(t *testing.T) { azureKeys(t, azure) })
}

// noise returns the same bytes for the same seed.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it cannot fail
	return data
}

func put(t *testing.T, s store.Store, names ...string) {
	t.Helper()
	for _, name := range names {
		must.Check(t, s.Put(t.Context(), name, strings.NewReader(name)))
	}
}

func read(t *testing.T, s store.Store, name string, offset int64) ([]byte, error) {
	t.Helper()
	object, err := s.Get(t.Context(), name, offset)
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }()
	return io.ReadAll(object)
}

func expectContent(t *testing.T, s store.Store, name string, offset int64, want []byte) {
	t.Helper()
	if got, err := read(t, s, name, offset); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s from %d: got %d bytes and %v, want the %d bytes that were written", name, offset, len(got), err, len(want))
	}
}

// listed returns the names in a folder. A folder's name ends in a slash.
func listed(t *testing.T, s store.Store, folder string) (names []string) {
	t.Helper()
	for entry, err := range s.List(t.Context(), folder) {
		must.Check(t, err)
		if entry.IsFolder {
			entry.Name += "/"
		}
		names = append(names, entry.Name)
	}
	return names
}

// listingError returns the error of a listing of the prefix.
func listingError(t *testing.T, s store.Store) error {
	for _, err := range s.List(t.Context(), "") {
		if err != nil {
			return err
		}
	}
	return nil
}

func everything(string) bool { return true }

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if difference := cmp.Diff(want, got, cmpopts.EquateEmpty()); difference != "" {
		t.Errorf("%s (-want +got):\n%s", what, difference)
	}
}

func expectKind(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// expectMessage checks that an error is one line with this text, and that it holds no value of the Secret.
func expectMessage(t *testing.T, err error, want string, secret map[string]string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, want)
		return
	}
	for key, value := range secret {
		if key != "AZURE_STORAGE_ACCOUNT" && strings.Contains(err.Error(), value) {
			t.Errorf("the error gives %s away", key)
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

// then returns content that calls end after the data, and fails with its error.
func then(data []byte, end func() error) io.Reader {
	return io.MultiReader(bytes.NewReader(data), readerFunc(func([]byte) (int, error) { return 0, end() }))
}
