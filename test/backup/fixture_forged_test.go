package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/must"
)

const ourID, theirID = "0123456789abcdef", "fedcba9876543210"

var newYear = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

// forged writes a history with no etcd, for the tests that need many. A copy is a second worker.
type forged struct {
	t      *testing.T
	store  store.Store
	writer backup.Writer
	at     backup.Position
	now    time.Time
	// salt is in every value. Another salt makes a twin with other data at the same revisions.
	salt    string
	objects []backup.Object
	// seen has the earliest time of each revision in a segment.
	seen map[int64]time.Time
}

// forge begins a history with a snapshot at a revision.
func forge(t *testing.T, to store.Store, backupID, clusterID string, began time.Time, revision int64, recipients ...age.Recipient) *forged {
	writer := backup.Writer{History: backup.NewHistory(backupID, clusterID, began), Recipients: recipients, Key: []byte("key")}
	f := &forged{t: t, store: to, writer: writer, now: began, seen: map[int64]time.Time{}}
	f.at = f.snapshot(revision).Position
	return f
}

// events returns a transaction of a put and a delete.
func (f *forged) events(revision int64) []*mvccpb.Event {
	key := func(revision int64) []byte { return fmt.Append(nil, "/key/", revision) }
	return []*mvccpb.Event{
		{Type: mvccpb.PUT, Kv: &mvccpb.KeyValue{Key: key(revision), Value: []byte("secret" + f.salt), CreateRevision: revision, ModRevision: revision, Version: 1}},
		{Type: mvccpb.DELETE, Kv: &mvccpb.KeyValue{Key: key(revision - 1), ModRevision: revision}},
	}
}

// database returns a snapshot that has only the rows of its last revision.
func (f *forged) database(revision int64) []byte {
	t, file := f.t, filepath.Join(f.t.TempDir(), "db")
	db := must.Have(bbolt.Open(file, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true}))(t)
	must.Check(t, db.Update(func(tx *bbolt.Tx) error {
		must.Have(tx.CreateBucket([]byte("meta")))(t)
		keys, events := must.Have(tx.CreateBucket([]byte("key")))(t), f.events(revision)
		must.Check(t, keys.Put(backup.RowName(nil, revision, 0, backup.Put), must.Have(proto.Marshal(events[0].Kv))(t)))
		return keys.Put(backup.RowName(nil, revision, 1, backup.Delete), must.Have(proto.Marshal(&mvccpb.KeyValue{Key: events[1].Kv.Key}))(t))
	}))
	must.Check(t, db.Close())
	content := must.Have(os.ReadFile(file))(t)
	digest := sha256.Sum256(content)
	return append(content, digest[:]...)
}

func (f *forged) snapshot(revision int64) *backup.Snapshot {
	t := f.t
	file := must.Have(os.CreateTemp(t.TempDir(), ""))(t)
	defer func() { _ = file.Close() }()
	must.Have(file.Write(f.database(revision)))(t)
	taken := must.Have(f.writer.Snapshot(file, f.now))(t)
	must.Check(t, taken.Put(t.Context(), f.store))
	f.objects = append(f.objects, taken.Object)
	return taken
}

// segment adds some revisions, evenly over a duration.
func (f *forged) segment(revisions int, over time.Duration) backup.Object {
	t := f.t
	var content bytes.Buffer
	segment := must.Have(f.writer.Segment(&content, f.at))(t)
	for i := range int64(revisions) {
		revision, seen := f.at.Revision+1+i, f.now.Add(over*time.Duration(i+1)/time.Duration(revisions+1)).Truncate(time.Millisecond)
		if _, known := f.seen[revision]; !known {
			f.seen[revision] = seen
		}
		for _, event := range f.events(revision) {
			must.Check(t, segment.Event(event, seen))
		}
	}
	f.now = f.now.Add(over)
	o, at, err := segment.Close(f.now)
	must.Check(t, err)
	must.Check(t, f.store.Put(t.Context(), o.Name, &content))
	f.at, f.objects = at, append(slices.Clip(f.objects), o)
	return o
}

func openSource(t *testing.T, path string, identities ...age.Identity) *export.Source {
	t.Helper()
	return openStore(t, store.Dir(path), identities...)
}

func openStore(t *testing.T, from store.Store, identities ...age.Identity) *export.Source {
	t.Helper()
	return must.Have(export.OpenStore(t.Context(), from, export.Options{Identities: identities}))(t)
}

// exportedRevision exports a point, checks the file, and returns the revision that the file has.
func exportedRevision(t *testing.T, from *export.Source, at export.Point) int64 {
	t.Helper()
	file := filepath.Join(t.TempDir(), "export.db")
	result := must.Have(from.Export(t.Context(), at, file))(t)
	db := must.Have(source.Open(file, t.TempDir()))(t)
	must.Equal(t, db.Sealed, true)
	must.Equal(t, result.Revision, db.Revision)
	return db.Revision
}

// exportError returns the error of an export, and checks that it has left nothing.
func exportError(t *testing.T, from *export.Source, at export.Point) error {
	t.Helper()
	dir := t.TempDir()
	_, err := from.Export(t.Context(), at, filepath.Join(dir, "export.db"))
	if left := must.Have(os.ReadDir(dir))(t); len(left) > 0 {
		t.Errorf("the export has left %s", left[0].Name())
	}
	return err
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

// memoryStore is a bucket with versioning. A test may change its fields while nothing else uses it.
type memoryStore struct {
	mutex sync.Mutex
	// deleted has the objects that have been deleted, but not purged.
	objects, deleted map[string][]byte
	// refuse returns the error for a deletion, or nil.
	refuse func(name string) error
	lists  atomic.Int64
}

func newMemoryStore() *memoryStore {
	return &memoryStore{objects: map[string][]byte{}, deleted: map[string][]byte{}, refuse: func(string) error { return nil }}
}

func (m *memoryStore) URL(name string) string { return "s3://bucket/" + name }

func (*memoryStore) Close() {}

func (m *memoryStore) Put(_ context.Context, name string, content io.Reader) error {
	all, err := io.ReadAll(content)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if err == nil {
		m.objects[name] = all
	}
	return err
}

func (m *memoryStore) Get(_ context.Context, name string, offset int64) (io.ReadCloser, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if content, exists := m.objects[name]; exists {
		return io.NopCloser(bytes.NewReader(content[offset:])), nil
	}
	return nil, store.ErrNotFound
}

func (*memoryStore) Stat(context.Context, string) (store.Entry, error) {
	return store.Entry{}, store.ErrNotFound // only the prefix is asked for
}

func (m *memoryStore) List(_ context.Context, folder string) iter.Seq2[store.Entry, error] {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.lists.Add(1)
	entries := map[string]store.Entry{}
	for name, content := range m.objects {
		if rest, within := strings.CutPrefix(name, folder+"/"); within || folder == "" {
			child, _, isFolder := strings.Cut(rest, "/")
			entries[child] = store.Entry{Name: path.Join(folder, child), IsFolder: isFolder, Size: int64(len(content))}
		}
	}
	return func(yield func(store.Entry, error) bool) {
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			if !yield(entries[name], nil) {
				return
			}
		}
	}
}

func (m *memoryStore) Delete(_ context.Context, name string) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	err := m.refuse(name)
	if err == nil {
		m.deleted[name] = m.objects[name]
		delete(m.objects, name)
	}
	return err
}

func (m *memoryStore) Purge(_ context.Context, _ string, expired func(name string) bool) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	maps.DeleteFunc(m.deleted, func(name string, _ []byte) bool { return expired(name) })
	return nil
}
