package snapshot

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/test/must"
)

func roundTrip(w *jobEnv) {
	for taken, versions := range map[string][]string{v35: {v35, v36}, v36: {v36, v37}, v37: {v37}} {
		source := newMember(w.T).start(taken)
		source.fill(50, 100)
		must.Have(source.client.Delete(source.context(), "/key/7"))(w.T)
		want, revision := source.contents()
		location := w.saveInBucket(source).exits(0)
		source.process.Stop(0)

		ids, served := []string{source.clusterID}, revision+1_000_000_000
		for _, version := range versions {
			restored := newMember(w.T)
			restored.peerURL = source.peerURL
			expect(w.T, "the result", w.restore(location, restored, version).exits(0), location)
			expect(w.T, "the volume", files(w.T, restored.volume), []string{"data"})
			w.start("readable", "--data-dir="+restored.dataDir, "--version="+version).exits(0)

			got, bumped := restored.start(version).contents()
			expect(w.T, "keys and values from "+taken+" on "+version, got, want)
			expect(w.T, "the revision is above any served before", bumped > served, true)
			served = bumped + 1000
			expect(w.T, "the cluster's ID has been used", slices.Contains(ids, restored.clusterID), false)
			ids = append(ids, restored.clusterID)
			// A watcher may have seen more than the snapshot holds.
			for _, from := range []int64{revision, revision + 1000} {
				event := <-restored.client.Watch(restored.context(), "", clientv3.WithPrefix(), clientv3.WithRev(from))
				if !errors.Is(event.Err(), rpctypes.ErrCompacted) {
					w.Errorf("a watch from %d got %v, want that it is compacted", from, event.Err())
				}
			}
			restored.process.Stop(0)
		}
	}
}

func laterRestoreIsAhead(w *jobEnv) {
	served := int64(0)
	restoreFrom := func(location string) *member {
		m := newMember(w.T)
		w.restore(location, m, v37).exits(0)
		m.start(v37).fill(3, 10)
		_, revision := m.contents()
		expect(w.T, "the revision is above any served before", revision > served, true)
		served = revision
		return m
	}
	original := w.saveInBucket(newMember(w.T).start(v37)).exits(0)
	restoreFrom(w.saveInBucket(restoreFrom(original)).exits(0))
	restoreFrom(original)
}

func restoreRejectsBadSnapshots(w *jobEnv) {
	from35, from37 := w.saveInBucket(newMember(w.T).start(v35)).exits(0), w.saveInBucket(newMember(w.T).start(v37)).exits(0)
	whole := w.get(must.Have(bucketurl.ParseObject(from37))(w.T).Path)
	corrupt := slices.Clone(whole)
	corrupt[5000] ^= 1

	for _, tc := range []struct{ url, version, want string }{
		{w.stored("truncated", whole[:len(whole)-100]), v37, "cut short"},
		{w.stored("empty", nil), v37, "cut short"},
		{w.stored("corrupt", corrupt), v37, "corrupt"},
		{w.stored("noise", must.Have(os.ReadFile(w.synthetic("noise", 1<<16)))(w.T)), v37, "does not hold a database"},
		{w.server.URL(w.prefix + "/missing"), v37, "does not exist, or holds no backups"},
		{w.server.URL(""), v37, "holds no backups"},
		{from37, v36, "taken by etcd 3.7, which is newer than " + v36},
		{from35, v37, "taken by etcd 3.5, more than one minor version before " + v37},
		{from37, "latest", "--version must be"},
	} {
		m := newMember(w.T)
		w.restore(tc.url, m, tc.version).fails(tc.want)
		expect(w.T, "the volume", files(w.T, m.volume), nil)
	}
}

func restoreNeverChangesData(w *jobEnv) {
	source := newMember(w.T).start(v37)
	location, later := w.saveInBucket(source).exits(0), w.saveInBucket(source).exits(0)
	w.restore(location, source, v37).fails("holds data that is not from this snapshot")

	m := newMember(w.T)
	leftover := filepath.Join(m.volume, ".restoring")
	must.Check(w.T, errors.Join(os.Mkdir(m.dataDir, 0o700), os.MkdirAll(filepath.Join(leftover, "data", "member"), 0o700)))
	must.Check(w.T, os.WriteFile(filepath.Join(leftover, "snapshot.db"), []byte("half"), 0o600))
	w.restore(location, m, v37).exits(0)
	expect(w.T, "the volume", files(w.T, m.volume), []string{"data"})
	m.start(v37).fill(3, 10)
	m.process.Stop(waitTimeout)

	before := must.Have(os.ReadFile(datadir.Database(m.dataDir)))(w.T)
	expect(w.T, "a second run's result", w.restore(location, m, v37).exits(0), location)
	w.restore(later, m, v37).fails("holds data that is not from this snapshot")
	expect(w.T, "the database is unchanged", bytes.Equal(must.Have(os.ReadFile(datadir.Database(m.dataDir)))(w.T), before), true)
}

func readableKnowsTheDataVersion(w *jobEnv) {
	m := newMember(w.T)
	readableBy := func(version string) *job { return w.start("readable", "--data-dir="+m.dataDir, "--version="+version) }
	expect(w.T, "the result with no data", readableBy(v35).exits(0), "")

	m.start(v37)
	readableBy(v37).fails("cannot open the database")
	m.process.Stop(waitTimeout)
	expect(w.T, "the result", readableBy(v37).exits(0), "")
	expect(w.T, "the result for an older etcd", readableBy(v36).exits(3), "3.7")

	must.Check(w.T, os.WriteFile(datadir.Database(m.dataDir), bytes.Repeat([]byte("junk"), 4096), 0o600))
	readableBy(v37).fails("cannot open the database")
}
