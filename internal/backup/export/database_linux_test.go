package export

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/test/must"
)

// mapped returns how many bytes of files this process holds in memory.
func mapped(t *testing.T) int {
	var size, resident, shared int
	must.Have(fmt.Sscan(string(must.Have(os.ReadFile("/proc/self/statm"))(t)), &size, &resident, &shared))(t)
	return shared * os.Getpagesize()
}

func TestLargeValuesDoNotStayInMemory(t *testing.T) {
	const rows = 400
	path := filepath.Join(t.TempDir(), "db")
	empty := must.Have(bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true}))(t)
	must.Check(t, empty.Update(func(tx *bbolt.Tx) error {
		must.Have(tx.CreateBucket([]byte("meta")))(t)
		must.Have(tx.CreateBucket([]byte("key")))(t)
		return nil
	}))
	must.Check(t, empty.Close())
	must.Check(t, seal(t.Context(), path, must.Have(os.Stat(path))(t).Size()))

	value := func(revision int64) []byte { return bytes.Repeat([]byte{byte(revision)}, 1<<20) }
	db, before, most := must.Have(openDatabase(path))(t), mapped(t), 0
	for revision := range int64(rows) {
		must.Check(t, db.addRow(revision, 0, backup.Put, value(revision)))
		most = max(most, mapped(t)-before)
	}
	must.Check(t, db.finish(t.Context()))
	if most > mappedBytes*3/2 {
		t.Errorf("%d MiB of the file were in memory", most>>20)
	}

	written := must.Have(bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true}))(t)
	defer func() { _ = written.Close() }()
	must.Check(t, written.View(func(tx *bbolt.Tx) error {
		for revision := range int64(rows) {
			must.Equal(t, bytes.Equal(tx.Bucket([]byte("key")).Get(backup.RowName(nil, revision, 0, backup.Put)), value(revision)), true)
		}
		return <-tx.Check()
	}))
}
