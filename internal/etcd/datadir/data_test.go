package datadir_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
)

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestHasData(t *testing.T) {
	const database, log = "member/snap/db", "member/wal/0000000000000000-0000000000000000.wal"
	for name, tc := range map[string]struct {
		files       []string
		want, fails bool
	}{
		"no directory":            {},
		"a log and a database":    {files: []string{database, log}, want: true},
		"only a database":         {files: []string{database}},
		"only a log":              {files: []string{log}},
		"only a preallocated log": {files: []string{database, "member/wal/0.tmp"}},
		"an unreadable log":       {files: []string{database, "member/wal"}, fails: true},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		for _, file := range tc.files {
			write(t, filepath.Join(dir, file), []byte("x"))
		}
		if got, err := datadir.HasData(dir); got != tc.want || (err != nil) != tc.fails {
			t.Errorf("%s: got %t and %v, want %t and failure=%t", name, got, err, tc.want, tc.fails)
		}
	}
}

// makeDatabase writes the keys in which etcd keeps its versions. An empty one is left out.
func makeDatabase(t *testing.T, clusterVersion, storageVersion string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, PageSize: 4096})
	if err != nil {
		t.Fatal(err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, entry := range [][3]string{{"cluster", "clusterVersion", clusterVersion}, {"meta", "storageVersion", storageVersion}} {
			if entry[2] == "" {
				continue
			}
			bucket, err := tx.CreateBucket([]byte(entry[0]))
			if err == nil {
				err = bucket.Put([]byte(entry[1]), []byte(entry[2]))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDataVersionIsTheHigherOfClusterAndStorage(t *testing.T) {
	for _, tc := range []struct{ cluster, storage, want string }{
		{"3.5.0", "", "3.5"},
		{"3.6.0", "3.6.0", "3.6"},
		{"3.7.0", "3.6.0", "3.7"},
		{"3.6.0", "3.7.0", "3.7"},
		{"", "", ""},
	} {
		if got, err := datadir.DataVersion(makeDatabase(t, tc.cluster, tc.storage)); got != tc.want || err != nil {
			t.Errorf("cluster %q, storage %q: got %q and %v, want %q", tc.cluster, tc.storage, got, err, tc.want)
		}
	}
}

func TestDataVersionReportsDamage(t *testing.T) {
	whole, err := os.ReadFile(makeDatabase(t, "3.6.0", "3.6.0"))
	if err != nil {
		t.Fatal(err)
	}
	const metaPages = 2 * 4096
	for name, content := range map[string][]byte{
		"empty":                    nil,
		"garbage":                  bytes.Repeat([]byte("garbage "), 4096),
		"cut after the meta pages": whole[:metaPages],
		"garbage after them":       slices.Concat(whole[:metaPages], bytes.Repeat([]byte{0xff}, len(whole)-metaPages)),
	} {
		path := filepath.Join(t.TempDir(), "db")
		write(t, path, content)
		if got, err := datadir.DataVersion(path); got != "" || err == nil {
			t.Errorf("%s: got %q and %v, want an error", name, got, err)
		}
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, content) {
			t.Errorf("%s: the file has changed (%v)", name, err)
		}
	}
}

func TestDataVersionCreatesNoDatabase(t *testing.T) {
	if _, err := datadir.DataVersion(filepath.Join(t.TempDir(), "db")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want that the file does not exist", err)
	}
}
