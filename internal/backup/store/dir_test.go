package store_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/test/must"
)

// A worker begins a new history once it finds its objects gone, and gives up the changes that it holds.
func TestAFileInPlaceOfTheDirectoryIsNotAnEmptyStore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "backups")
	must.Check(t, os.WriteFile(path, nil, 0o600))
	_, statErr := store.Dir(path).Stat(t.Context(), "folder/object")
	var listErr error
	for _, err := range store.Dir(path).List(t.Context(), "folder") {
		listErr = err
	}
	if !errors.Is(statErr, syscall.ENOTDIR) || errors.Is(statErr, store.ErrNotFound) || !errors.Is(listErr, syscall.ENOTDIR) {
		t.Errorf("got %v and %v", statErr, listErr)
	}
}
