package datadir

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdplan/etcdplan/test/must"
)

// fragmented returns a data directory whose database needs several transactions to copy, and is half free.
func fragmented(t *testing.T) (dataDir string) {
	dataDir = t.TempDir()
	must.Check(t, os.MkdirAll(filepath.Dir(Database(dataDir)), 0o700))
	db := must.Have(bolt.Open(Database(dataDir), 0o640, &bolt.Options{NoSync: true, NoFreelistSync: true}))(t)
	must.Check(t, db.Update(func(tx *bolt.Tx) error {
		must.Have(tx.CreateBucket([]byte("empty")))(t)
		for name, shape := range map[string]struct{ count, size int }{"large": {130, 100 << 10}, "many": {batchRecords + 1, 0}, "deleted": {2000, 8000}} {
			bucket := must.Have(tx.CreateBucket([]byte(name)))(t)
			for i := range shape.count {
				value := make([]byte, shape.size)
				_, _ = rand.Read(value)
				must.Check(t, bucket.Put(fmt.Appendf(nil, "%08d", i), value))
			}
		}
		return nil
	}))
	must.Check(t, db.Update(func(tx *bolt.Tx) error { return tx.DeleteBucket([]byte("deleted")) }))
	must.Check(t, db.Close())
	return dataDir
}

// records returns a digest of each bucket, and the size that etcd would report.
func records(t *testing.T, dataDir string) (digests map[string]string, size int64) {
	db := must.Have(bolt.Open(Database(dataDir), 0, &bolt.Options{ReadOnly: true}))(t)
	defer func() { _ = db.Close() }()
	digests = map[string]string{}
	must.Check(t, db.View(func(tx *bolt.Tx) error {
		size = tx.Size()
		return errors.Join(<-tx.Check(), tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			sum := sha256.New()
			err := bucket.ForEach(func(key, value []byte) error {
				_, err := fmt.Fprintf(sum, "%q %x\n", key, sha256.Sum256(value))
				return err
			})
			digests[string(name)] = fmt.Sprintf("%x", sum.Sum(nil))
			return err
		}))
	}))
	return digests, size
}

func expectOnlyTheDatabase(t *testing.T, dataDir string) {
	t.Helper()
	must.Equal(t, must.Have(filepath.Glob(Database(dataDir)+"*"))(t), []string{Database(dataDir)})
}

func TestDefragmentKeepsEveryRecord(t *testing.T) {
	dataDir := fragmented(t)
	if os.Getuid() == 0 {
		must.Check(t, os.Chown(Database(dataDir), 1234, 5678))
	}
	must.Check(t, os.WriteFile(partialPath(dataDir), []byte("left by a killed run"), 0o600))
	want, before := records(t, dataDir)
	old := must.Have(os.Stat(Database(dataDir)))(t)

	must.Check(t, Defragment(t.Context(), dataDir))
	got, after := records(t, dataDir)
	must.Equal(t, got, want)
	if after > before*55/100 {
		t.Errorf("the database has gone from %d to %d bytes", before, after)
	}
	access := func(info os.FileInfo) string {
		return fmt.Sprint(info.Mode(), info.Sys().(*syscall.Stat_t).Uid, info.Sys().(*syscall.Stat_t).Gid)
	}
	must.Equal(t, access(must.Have(os.Stat(Database(dataDir)))(t)), access(old))
	expectOnlyTheDatabase(t, dataDir)
}

// cancelledAfter is a context that ends once it has been asked a number of times.
type cancelledAfter struct {
	context.Context
	left int
}

func (c *cancelledAfter) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestAFailedDefragmentationChangesNothing(t *testing.T) {
	for name, fault := range map[string]struct {
		inject func(t *testing.T, database string)
		after  int
		want   string
	}{
		"cancelled during the copy":       {after: 2, want: "canceled"},
		"cancelled during the comparison": {after: 100, want: "canceled"},
		"etcd runs": {want: "etcd may still hold", inject: func(t *testing.T, database string) {
			db := must.Have(bolt.Open(database, 0, &bolt.Options{NoFreelistSync: true}))(t)
			t.Cleanup(func() { _ = db.Close() })
		}},
		"cut short": {want: "is damaged", inject: func(t *testing.T, database string) { must.Check(t, os.Truncate(database, 1<<20)) }},
		"out of order": {want: "differs from the original", inject: func(t *testing.T, database string) {
			content := must.Have(os.ReadFile(database))(t)
			must.Check(t, os.WriteFile(database, bytes.ReplaceAll(content, []byte("00012345"), []byte("99912345")), 0))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			dataDir, ctx := fragmented(t), t.Context()
			if fault.inject != nil {
				fault.inject(t, Database(dataDir))
			} else {
				ctx = &cancelledAfter{ctx, fault.after}
			}
			before := must.Have(os.ReadFile(Database(dataDir)))(t)
			if err := Defragment(ctx, dataDir); err == nil || !strings.Contains(err.Error(), fault.want) {
				t.Errorf("got %v, want an error with %q", err, fault.want)
			}
			must.Equal(t, bytes.Equal(must.Have(os.ReadFile(Database(dataDir)))(t), before), true)
			expectOnlyTheDatabase(t, dataDir)
		})
	}
}

func TestAnEtcdThatWaitedCannotRunOnTheOldFile(t *testing.T) {
	dataDir := fragmented(t)
	waiting := must.Have(os.OpenFile(Database(dataDir), os.O_RDWR, 0))(t)
	must.Check(t, Defragment(t.Context(), dataDir))
	_, err := bolt.Open(Database(dataDir), 0, &bolt.Options{OpenFile: func(string, int, os.FileMode) (*os.File, error) { return waiting, nil }})
	if err == nil {
		t.Error("the deleted file still opens as a database")
	}
}

func TestAHardLinkToTheOldFileStaysWhole(t *testing.T) {
	dataDir, linked := fragmented(t), t.TempDir()
	must.Check(t, os.MkdirAll(filepath.Dir(Database(linked)), 0o700))
	must.Check(t, os.Link(Database(dataDir), Database(linked)))
	must.Check(t, Defragment(t.Context(), dataDir))
	got, _ := records(t, linked)
	want, _ := records(t, dataDir)
	must.Equal(t, got, want)
}
