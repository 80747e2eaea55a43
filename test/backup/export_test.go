package backup

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

// taping writes the history of a real etcd when the test says so, on a clock of its own.
type taping struct {
	t      *testing.T
	etcd   *workertest.Cluster
	store  store.Store
	writer backup.Writer
	at     backup.Position
	now    time.Time
	// seen has the time of each revision in a segment.
	seen map[int64]time.Time
}

func startTaping(t *testing.T, etcd *workertest.Cluster, to store.Store, recipients ...age.Recipient) *taping {
	writer := backup.Writer{History: backup.NewHistory(ourID, etcd.ID, newYear), Recipients: recipients, Key: []byte("key")}
	r := &taping{t: t, etcd: etcd, store: to, writer: writer, now: newYear, seen: map[int64]time.Time{}}
	r.at = r.snapshot().Position
	return r
}

func (r *taping) snapshot() *backup.Snapshot {
	t := r.t
	file := must.Have(os.CreateTemp(t.TempDir(), ""))(t)
	defer func() { _ = file.Close() }()
	must.Check(t, os.Remove(file.Name()))
	stream := must.Have(r.etcd.Client.SnapshotWithVersion(t.Context()))(t).Snapshot
	must.Have(io.Copy(file, stream))(t)
	must.Check(t, stream.Close())
	r.now = r.now.Add(time.Second)
	taken := must.Have(r.writer.Snapshot(file, r.now))(t)
	must.Check(t, taken.Put(t.Context(), r.store))
	return taken
}

// segment uploads every change since the last segment, with etcd's hash.
func (r *taping) segment() {
	t, client := r.t, r.etcd.Client
	var content bytes.Buffer
	segment := must.Have(r.writer.Segment(&content, r.at))(t)
	latest := must.Have(client.Get(t.Context(), "any"))(t).Header.Revision
	watcher := clientv3.NewWatcher(client)
	defer func() { _ = watcher.Close() }()
	responses := watcher.Watch(t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(r.at.Revision+1))
	for revision := r.at.Revision; revision < latest; {
		response := <-responses
		must.Check(t, response.Err())
		for _, event := range response.Events {
			if event.Kv.ModRevision != revision {
				revision, r.now = event.Kv.ModRevision, r.now.Add(10*time.Millisecond)
				r.seen[revision] = r.now
			}
			must.Check(t, segment.Event(event, r.now))
		}
	}
	for _, id := range segment.UnknownLeases() {
		segment.Lease(id, must.Have(client.TimeToLive(t.Context(), clientv3.LeaseID(id)))(t).GrantedTTL)
	}
	hash := must.Have(client.HashKV(t.Context(), r.etcd.Members[0].ClientURL, 0))(t)
	must.Check(t, segment.Hash(backup.Hash{Kind: backup.HashKV, Revision: latest, Compaction: max(hash.CompactRevision, 0), Sum: hash.Hash}))
	r.now = r.now.Add(time.Second)
	o, at, err := segment.Close(r.now)
	must.Check(t, err)
	must.Check(t, r.store.Put(t.Context(), o.Name, &content))
	r.at = at
}

// changeAtRandom makes puts, transactions, range deletes and puts with leases.
func changeAtRandom(t *testing.T, client *clientv3.Client, random *rand.Rand, count int) {
	key := func() string { return fmt.Sprintf("/key/%d/%d", random.IntN(5), random.IntN(10)) }
	value := func() string { return strings.Repeat(fmt.Sprint(random.Int(), "\x00\xff"), random.IntN(300)) }
	for range count {
		ops := []clientv3.Op{clientv3.OpPut(key(), value())}
		switch random.IntN(6) {
		case 0:
			ops = append(ops, clientv3.OpPut("/other"+key(), ""), clientv3.OpDelete("/other/key/9"), clientv3.OpPut("/third", value()))
		case 1:
			ops = []clientv3.Op{clientv3.OpDelete(key()[:len("/key/0")], clientv3.WithPrefix()), clientv3.OpPut("/third", "")}
		case 2:
			lease := must.Have(client.Grant(t.Context(), 1000+random.Int64N(1000)))(t)
			ops = []clientv3.Op{clientv3.OpPut(key(), value(), clientv3.WithLease(lease.ID))}
		}
		must.Have(client.Txn(t.Context()).Then(ops...).Commit())(t)
	}
}

// keysAt describes every key at a revision, with the TTL of its lease. Revision 0 is the latest.
func keysAt(t *testing.T, client *clientv3.Client, revision int64) (keys []string) {
	t.Helper()
	for _, kv := range must.Have(client.Get(t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(revision)))(t).Kvs {
		var ttl int64
		if kv.Lease != 0 {
			ttl = must.Have(client.TimeToLive(t.Context(), clientv3.LeaseID(kv.Lease)))(t).GrantedTTL
		}
		keys = append(keys, fmt.Sprintf("%q=%q created %d, modified %d, version %d, lease %x of %d s", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, ttl))
	}
	return keys
}

// serveExport restores a file as etcdutl does, and starts etcd on it.
func serveExport(t *testing.T, version, file string) *workertest.Cluster {
	t.Helper()
	tool, c := etcdutl.NewV3(zap.NewNop()), workertest.New(t, version, 1, quickElection...)
	m := c.Members[0]
	must.Have(tool.Status(file))(t) // it checks every page
	must.Check(t, tool.Restore(etcdutl.RestoreConfig{
		SnapshotPath: file, OutputDataDir: m.DataDir, Name: m.Name, PeerURLs: []string{m.PeerURL}, InitialCluster: m.Name + "=" + m.PeerURL,
	}))
	return c.Start()
}

var quickElection = []string{"--heartbeat-interval=20", "--election-timeout=200"}

func TestExportEqualsTheSource(t *testing.T) {
	t.Parallel()
	for seed, version := range []string{"3.5.36", "3.6.17", "3.7.4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			random, dir, identity := rand.New(rand.NewPCG(uint64(seed), 0)), t.TempDir(), must.Have(age.GenerateX25519Identity())(t)
			source := workertest.New(t, version, 1, quickElection...).Start()
			tape := startTaping(t, source, store.Dir(dir), identity.Recipient())
			for range 3 {
				changeAtRandom(t, source.Client, random, 40)
				tape.segment()
			}
			early := tape.at.Revision - 17
			wanted := map[int64][]string{early: keysAt(t, source.Client, early)}

			// The second snapshot has free pages, and is in the middle of a segment.
			must.Have(source.Client.Compact(t.Context(), early, clientv3.WithCompactPhysical()))(t)
			changeAtRandom(t, source.Client, random, 20)
			second := tape.snapshot()
			changeAtRandom(t, source.Client, random, 40)
			tape.segment()
			must.Have(source.Client.Compact(t.Context(), tape.at.Revision-5, clientv3.WithCompactPhysical()))(t)
			changeAtRandom(t, source.Client, random, 40)
			tape.segment()
			tape.segment()
			middle, last := tape.at.Revision-9, tape.at.Revision
			wanted[middle], wanted[last] = keysAt(t, source.Client, middle), keysAt(t, source.Client, last)

			opened := openSource(t, dir, identity)
			for revision, point := range map[int64]export.Point{early: {Revision: early}, middle: {Time: tape.seen[middle].Add(9 * time.Millisecond)}, last: {}} {
				file := filepath.Join(t.TempDir(), "export.db")
				result := must.Have(opened.Export(t.Context(), point, file))(t)
				must.Equal(t, result.Revision, revision)
				must.Equal(t, result.Notes, nil)
				must.Equal(t, strings.HasSuffix(result.Snapshot, second.Object.Name), revision > early)
				must.Equal(t, must.Have(os.Stat(file))(t).Mode(), 0o600)

				restored := serveExport(t, version, file)
				must.Equal(t, must.Have(restored.Client.Get(t.Context(), "any"))(t).Header.Revision, revision)
				must.Equal(t, keysAt(t, restored.Client, 0), wanted[revision])
				must.Check(t, worker.CompareHash(t.Context(), restored.TLS, restored.Members[0].ClientURL, *result.Hash))
				must.Equal(t, restored.Put("/after"), revision+1)
				restored.Members[0].Process.Stop(0)
			}
		})
	}
}

func TestExportGivesEveryLeaseATTL(t *testing.T) {
	t.Parallel()
	source, dir := workertest.New(t, "3.7.4", 1, quickElection...).Start(), t.TempDir()
	lease := func(key string, ttl int64) clientv3.LeaseID {
		id := must.Have(source.Client.Grant(t.Context(), ttl))(t).ID
		source.Put(key, clientv3.WithLease(id))
		return id
	}
	inSnapshot := lease("/a", 700)
	tape := startTaping(t, source, store.Dir(dir))
	inSegment := lease("/b", 800)
	tape.segment()
	neverSeen := lease("/c", 900)
	source.Put("/a", clientv3.WithLease(inSnapshot))
	revision := source.Put("/b", clientv3.WithLease(inSegment))
	for _, id := range []clientv3.LeaseID{inSnapshot, inSegment, neverSeen} {
		must.Have(source.Client.Revoke(t.Context(), id))(t)
	}
	tape.segment()

	file := filepath.Join(t.TempDir(), "export.db")
	must.Have(openSource(t, dir).Export(t.Context(), export.Point{Revision: revision}, file))(t)
	restored := serveExport(t, "3.7.4", file).Client
	for id, ttl := range map[clientv3.LeaseID]int64{inSnapshot: 700, inSegment: 800, neverSeen: 60} {
		lease := must.Have(restored.TimeToLive(t.Context(), id, clientv3.WithAttachedKeys()))(t)
		must.Equal(t, []int64{lease.GrantedTTL, int64(len(lease.Keys))}, []int64{ttl, 1})
	}
}

func TestExportFromABucket(t *testing.T) {
	t.Parallel()
	server, ctx := s3server.Start(t, "127.0.0.1"), t.Context()
	options := export.Options{Credentials: store.Credentials{Secret: server.Secret()}}
	bucket := must.Have(store.Open(ctx, server.URL("etcd"), options.Credentials))(t)
	defer bucket.Close()
	f := forge(t, bucket, ourID, "c1", newYear, 10)
	plain := snapshot.Name("c1", newYear.Add(-time.Hour))
	must.Check(t, bucket.Put(ctx, plain, bytes.NewReader(f.database(5))))
	first := f.objects[0].Name
	for range 40 {
		f.segment(2, time.Minute)
	}

	for path, want := range map[string]int64{"": 90, ourID: 90, f.writer.History.Folder + "/": 90, first: 10, plain: 5} {
		opened := must.Have(export.Open(ctx, server.URL("etcd/"+path), options))(t)
		must.Equal(t, exportedRevision(t, opened, export.Point{}), want)
		contents := must.Have(opened.List(ctx))(t)
		must.Equal(t, contents.Snapshots[0].Revision, map[bool]int64{true: 5, false: 10}[path == "" || path == plain])
		opened.Close()
	}
	_, err := export.Open(ctx, server.URL("nothing"), options)
	wantError(t, err, "nothing", "holds no backups")
}

func TestExportFindsEveryPoint(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forge(t, bucket, ourID, "c1", newYear, 3)
	f.segment(3, time.Minute)
	second := *f
	f.segment(0, time.Hour)
	f.segment(4, time.Minute)
	f.snapshot(f.at.Revision + 2) // the watch lags
	f.segment(1, time.Minute)
	f.segment(4, time.Minute)
	// A second worker cuts the same revisions elsewhere, and sees them no earlier.
	second.now = f.now
	second.segment(2, time.Minute)
	second.segment(7, time.Minute)

	opened := openStore(t, bucket)
	contents := must.Have(opened.List(t.Context()))(t)
	must.Equal(t, contents.Ranges, []export.Range{{
		ClusterID: "c1", FromRevision: 3, ToRevision: 15, FromTime: newYear, ToTime: second.now, Location: bucket.URL(f.writer.History.Folder),
	}})
	for revision := int64(3); revision <= 15; revision++ {
		must.Equal(t, exportedRevision(t, opened, export.Point{Revision: revision}), revision)
	}
	for _, revision := range []int64{4, 5, 6, 7, 10, 14, 15} {
		must.Equal(t, exportedRevision(t, opened, export.Point{Time: f.seen[revision]}), revision)
		must.Equal(t, exportedRevision(t, opened, export.Point{Time: f.seen[revision].Add(-time.Nanosecond)}), revision-1)
	}
	must.Equal(t, exportedRevision(t, opened, export.Point{Time: newYear.Add(30 * time.Minute)}), 6)
	must.Equal(t, exportedRevision(t, opened, export.Point{Time: second.now}), 15)
	must.Equal(t, must.Have(opened.CheckDigests(t.Context()))(t).Revision, 15)
}

func TestExportOfAHugeRevision(t *testing.T) {
	t.Parallel()
	const deletes = 100_000
	bucket, file := newMemoryStore(), filepath.Join(t.TempDir(), "export.db")
	f := forge(t, bucket, ourID, "c1", newYear, 2)
	var content bytes.Buffer
	segment := must.Have(f.writer.Segment(&content, f.at))(t)
	for i := range deletes {
		// The events take a while to arrive, and all get the time of the first.
		event := &mvccpb.Event{Type: mvccpb.DELETE, Kv: &mvccpb.KeyValue{Key: fmt.Append(nil, "/key/", i), ModRevision: 3}}
		must.Check(t, segment.Event(event, newYear.Add(time.Second+time.Duration(i)*time.Millisecond)))
	}
	o, _, err := segment.Close(newYear.Add(time.Hour))
	must.Check(t, err)
	must.Check(t, bucket.Put(t.Context(), o.Name, &content))

	must.Have(openStore(t, bucket).Export(t.Context(), export.Point{Time: newYear.Add(2 * time.Second)}, file))(t)
	status := must.Have(etcdutl.NewV3(zap.NewNop()).Status(file))(t)
	must.Equal(t, status.Revision, 3)
	db := must.Have(bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true}))(t)
	defer func() { _ = db.Close() }()
	must.Check(t, db.View(func(tx *bbolt.Tx) error {
		rows := tx.Bucket([]byte("key"))
		last, _ := rows.Cursor().Last()
		must.Equal(t, last, backup.RowName(nil, 3, deletes-1, backup.Delete))
		must.Equal(t, rows.Stats().KeyN, len(f.events(2))+deletes)
		return nil
	}))
}

func TestExportListsOnlyTheHoursThatItNeeds(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forge(t, bucket, ourID, "c1", newYear, 2)
	for hour := 1; hour <= 168; hour++ {
		if f.segment(1, time.Hour); hour%6 == 0 {
			f.snapshot(f.at.Revision)
		}
	}
	for want, point := range map[int64]export.Point{170: {}, 101: {Revision: 101}, 53: {Time: f.seen[53]}} {
		bucket.lists.Store(0)
		must.Equal(t, exportedRevision(t, openStore(t, bucket), point), want)
		if lists := bucket.lists.Load(); lists > 12 {
			t.Errorf("%s took %d listings", point, lists)
		}
	}
}

func TestTimesInAHistoryNeverGoBack(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forge(t, bucket, ourID, "c1", newYear, 2)
	f.segment(2, time.Minute)
	for _, revisions := range []int{2, 0, 0, 1} {
		before := f.at.Time
		f.now = newYear.Add(-time.Hour)
		if f.segment(revisions, time.Second); !f.at.Time.After(before) {
			t.Errorf("the time went from %s to %s", before, f.at.Time)
		}
		must.Equal(t, exportedRevision(t, openStore(t, bucket), export.Point{Time: before}), f.at.Revision-int64(revisions))
	}
}

func TestAWorkerResumesWithNoIdentity(t *testing.T) {
	t.Parallel()
	bucket, ctx := newMemoryStore(), t.Context()
	resume := func(clusterID string) *backup.Tip {
		tip, _, err := must.Have(backup.ReadCatalog(ctx, bucket, ourID))(t).Resume(ctx, bucket, clusterID)
		must.Check(t, err)
		return tip
	}
	markOf := func(f *forged, key string) backup.Mark {
		marker := backup.NewMarker([]byte(key))
		for _, event := range f.events(f.at.Revision) {
			must.Check(t, marker.Add(event))
		}
		return marker.Sum()
	}
	must.Equal(t, resume("c1"), nil)
	f := forge(t, bucket, ourID, "c1", newYear, 4, must.Have(age.GenerateX25519Identity())(t).Recipient())
	must.Equal(t, resume("c1").Position.Mark, markOf(f, "key"))
	f.segment(2, time.Minute)
	middle := f.segment(2, time.Minute)
	last := f.segment(0, time.Minute)
	must.Equal(t, resume("c1").Position, f.at)
	must.Equal(t, f.at.Mark, markOf(f, "key"))
	must.Equal(t, f.at.Mark.Contradicts(markOf(f, "a guess")), true)
	f.salt = "twin"
	must.Equal(t, f.at.Mark.Contradicts(markOf(f, "key")), true)
	must.Equal(t, resume("c2"), nil)

	bucket.objects[last.Name][200]++
	must.Equal(t, resume("c1"), nil)
	bucket.objects[last.Name][200]--
	delete(bucket.objects, middle.Name)
	must.Equal(t, resume("c1"), nil)
}

func TestExportOfPlainSnapshots(t *testing.T) {
	t.Parallel()
	dir, identity := t.TempDir(), must.Have(age.GenerateX25519Identity())(t)
	f := &forged{t: t}
	older, newer := snapshot.Name("c1", newYear), snapshot.Name("c1", newYear.Add(time.Hour))+".age"
	encrypted := must.Have(io.ReadAll(must.Have(age.EncryptReader(bytes.NewReader(f.database(9)), identity.Recipient()))(t)))(t)
	unsealed := f.database(7)
	for name, content := range map[string][]byte{older: f.database(5), newer: encrypted, "notes.txt": nil, "data/member/snap/db": unsealed[:len(unsealed)-32]} {
		must.Check(t, store.Dir(dir).Put(t.Context(), name, bytes.NewReader(content)))
	}

	opened := openSource(t, dir, identity)
	must.Equal(t, must.Have(opened.List(t.Context()))(t).Snapshots, []export.Snapshot{
		{ClusterID: "c1", Name: older, Revision: 5, Time: newYear, Bytes: int64(len(f.database(5))), Location: filepath.Join(dir, older)},
		{ClusterID: "c1", Name: newer, Revision: 9, Time: newYear.Add(time.Hour), Bytes: int64(len(encrypted)), Location: filepath.Join(dir, newer)},
	})
	for point, want := range map[export.Point]int64{{}: 9, {Revision: 5}: 5, {Time: newYear}: 5} {
		must.Equal(t, exportedRevision(t, opened, point), want)
	}
	for name, want := range map[string]int64{older: 5, newer: 9, "data": 7} {
		one := openSource(t, filepath.Join(dir, name), identity)
		must.Equal(t, exportedRevision(t, one, export.Point{}), want)
		must.Equal(t, must.Have(one.List(t.Context()))(t).Snapshots[0].Revision, want)
		wantError(t, exportError(t, one, export.Point{Revision: 3}), "is one snapshot", fmt.Sprint("only revision ", want))
	}
	wantError(t, exportError(t, opened, export.Point{Revision: 7}), "holds no changes", "are revision 5 at", "and revision 9 at")
	wantError(t, exportError(t, openSource(t, dir), export.Point{}), newer+" is encrypted", "is revision 5 at")

	must.Check(t, os.WriteFile(filepath.Join(dir, newer), encrypted[:len(encrypted)-100], 0o600))
	wantError(t, exportError(t, openSource(t, dir, identity), export.Point{}), newer+" is damaged", "is revision 5 at")
	other := snapshot.Name("c2", newYear)
	must.Check(t, os.WriteFile(filepath.Join(dir, other), f.database(5), 0o600))
	wantError(t, exportError(t, openSource(t, dir, identity), export.Point{}), "give one of these", newer, other)
}

func TestExportSaysWhenTheWorkerWasAway(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forge(t, bucket, ourID, "c1", newYear, 2)
	f.segment(1, time.Minute)
	f.now = f.now.Add(4 * time.Hour)
	f.segment(5, time.Minute)
	notesAt := func(after time.Duration) string {
		result := must.Have(openStore(t, bucket).Export(t.Context(), export.Point{Time: newYear.Add(after)}, filepath.Join(t.TempDir(), "export.db")))(t)
		return fmt.Sprint(result.Notes)
	}
	must.Equal(t, notesAt(3*time.Hour), "[the backup worker recorded nothing from 2027-01-01T00:01:00Z until 2027-01-01T03:00:00Z, "+
		"so any write in between is not restored; it may have been away, or its clock may have jumped]")
	for _, after := range []time.Duration{0, 2 * time.Minute, 4*time.Hour + 90*time.Second, 4*time.Hour + 2*time.Minute} {
		must.Equal(t, notesAt(after), "[]")
	}
}
